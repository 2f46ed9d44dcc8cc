from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    D_TYPE_UNSPECIFIED: _ClassVar[DType]
    D_TYPE_BOOL: _ClassVar[DType]
    D_TYPE_UINT8: _ClassVar[DType]
    D_TYPE_UINT16: _ClassVar[DType]
    D_TYPE_UINT32: _ClassVar[DType]
    D_TYPE_UINT64: _ClassVar[DType]
    D_TYPE_INT8: _ClassVar[DType]
    D_TYPE_INT16: _ClassVar[DType]
    D_TYPE_INT32: _ClassVar[DType]
    D_TYPE_INT64: _ClassVar[DType]
    D_TYPE_FLOAT16: _ClassVar[DType]
    D_TYPE_FLOAT32: _ClassVar[DType]
    D_TYPE_FLOAT64: _ClassVar[DType]

class Compression(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    COMPRESSION_UNSPECIFIED: _ClassVar[Compression]
    COMPRESSION_LZ4: _ClassVar[Compression]

class LeafKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LEAF_KIND_UNSPECIFIED: _ClassVar[LeafKind]
    LEAF_KIND_BOX: _ClassVar[LeafKind]
    LEAF_KIND_DISCRETE: _ClassVar[LeafKind]
    LEAF_KIND_BINARY: _ClassVar[LeafKind]

class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ROLE_UNSPECIFIED: _ClassVar[Role]
    ROLE_TRAIN: _ClassVar[Role]
    ROLE_EVALUATE: _ClassVar[Role]

class Inference(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    INFERENCE_UNSPECIFIED: _ClassVar[Inference]
    INFERENCE_CENTRAL: _ClassVar[Inference]
    INFERENCE_LOCAL: _ClassVar[Inference]

class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    KIND_UNSPECIFIED: _ClassVar[Kind]
    KIND_FIRST: _ClassVar[Kind]
    KIND_MID: _ClassVar[Kind]
    KIND_TERMINATED: _ClassVar[Kind]
    KIND_TRUNCATED: _ClassVar[Kind]
D_TYPE_UNSPECIFIED: DType
D_TYPE_BOOL: DType
D_TYPE_UINT8: DType
D_TYPE_UINT16: DType
D_TYPE_UINT32: DType
D_TYPE_UINT64: DType
D_TYPE_INT8: DType
D_TYPE_INT16: DType
D_TYPE_INT32: DType
D_TYPE_INT64: DType
D_TYPE_FLOAT16: DType
D_TYPE_FLOAT32: DType
D_TYPE_FLOAT64: DType
COMPRESSION_UNSPECIFIED: Compression
COMPRESSION_LZ4: Compression
LEAF_KIND_UNSPECIFIED: LeafKind
LEAF_KIND_BOX: LeafKind
LEAF_KIND_DISCRETE: LeafKind
LEAF_KIND_BINARY: LeafKind
ROLE_UNSPECIFIED: Role
ROLE_TRAIN: Role
ROLE_EVALUATE: Role
INFERENCE_UNSPECIFIED: Inference
INFERENCE_CENTRAL: Inference
INFERENCE_LOCAL: Inference
KIND_UNSPECIFIED: Kind
KIND_FIRST: Kind
KIND_MID: Kind
KIND_TERMINATED: Kind
KIND_TRUNCATED: Kind

class ConnectRequest(_message.Message):
    __slots__ = ("hello", "declarations", "groups", "episodes", "steps", "unrolls", "failure", "fetch", "timing", "ping", "stepping", "results")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    DECLARATIONS_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    UNROLLS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    FETCH_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    STEPPING_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    declarations: _containers.RepeatedCompositeFieldContainer[Declaration]
    groups: _containers.RepeatedCompositeFieldContainer[Group]
    episodes: _containers.RepeatedCompositeFieldContainer[Episodes]
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    unrolls: _containers.RepeatedCompositeFieldContainer[Unroll]
    failure: Failure
    fetch: Fetch
    timing: Timing
    ping: bool
    stepping: Stepping
    results: _containers.RepeatedCompositeFieldContainer[Results]
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., declarations: _Optional[_Iterable[_Union[Declaration, _Mapping]]] = ..., groups: _Optional[_Iterable[_Union[Group, _Mapping]]] = ..., episodes: _Optional[_Iterable[_Union[Episodes, _Mapping]]] = ..., steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., unrolls: _Optional[_Iterable[_Union[Unroll, _Mapping]]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., fetch: _Optional[_Union[Fetch, _Mapping]] = ..., timing: _Optional[_Union[Timing, _Mapping]] = ..., ping: bool = ..., stepping: _Optional[_Union[Stepping, _Mapping]] = ..., results: _Optional[_Iterable[_Union[Results, _Mapping]]] = ...) -> None: ...

class ConnectResponse(_message.Message):
    __slots__ = ("welcome", "redirect", "assignments", "weights", "credits", "actions", "evaluation", "goodbye", "chunk", "pong", "lesson", "unroll_lengths", "pool", "opponents")
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    REDIRECT_FIELD_NUMBER: _ClassVar[int]
    ASSIGNMENTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    CREDITS_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    EVALUATION_FIELD_NUMBER: _ClassVar[int]
    GOODBYE_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    PONG_FIELD_NUMBER: _ClassVar[int]
    LESSON_FIELD_NUMBER: _ClassVar[int]
    UNROLL_LENGTHS_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    OPPONENTS_FIELD_NUMBER: _ClassVar[int]
    welcome: Welcome
    redirect: Redirect
    assignments: _containers.RepeatedCompositeFieldContainer[Assignment]
    weights: _containers.RepeatedCompositeFieldContainer[Weights]
    credits: _containers.RepeatedCompositeFieldContainer[Credit]
    actions: _containers.RepeatedCompositeFieldContainer[Actions]
    evaluation: Evaluation
    goodbye: Goodbye
    chunk: Chunk
    pong: bool
    lesson: Lesson
    unroll_lengths: _containers.RepeatedCompositeFieldContainer[UnrollLength]
    pool: OpponentPool
    opponents: _containers.RepeatedCompositeFieldContainer[Opponent]
    def __init__(self, welcome: _Optional[_Union[Welcome, _Mapping]] = ..., redirect: _Optional[_Union[Redirect, _Mapping]] = ..., assignments: _Optional[_Iterable[_Union[Assignment, _Mapping]]] = ..., weights: _Optional[_Iterable[_Union[Weights, _Mapping]]] = ..., credits: _Optional[_Iterable[_Union[Credit, _Mapping]]] = ..., actions: _Optional[_Iterable[_Union[Actions, _Mapping]]] = ..., evaluation: _Optional[_Union[Evaluation, _Mapping]] = ..., goodbye: _Optional[_Union[Goodbye, _Mapping]] = ..., chunk: _Optional[_Union[Chunk, _Mapping]] = ..., pong: bool = ..., lesson: _Optional[_Union[Lesson, _Mapping]] = ..., unroll_lengths: _Optional[_Iterable[_Union[UnrollLength, _Mapping]]] = ..., pool: _Optional[_Union[OpponentPool, _Mapping]] = ..., opponents: _Optional[_Iterable[_Union[Opponent, _Mapping]]] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ("dtype", "shape", "data", "compression")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    COMPRESSION_FIELD_NUMBER: _ClassVar[int]
    dtype: DType
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    compression: Compression
    def __init__(self, dtype: _Optional[_Union[DType, str]] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ..., compression: _Optional[_Union[Compression, str]] = ...) -> None: ...

class TensorSpec(_message.Message):
    __slots__ = ("name", "dtype", "shape")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: DType
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[DType, str]] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...

class Leaf(_message.Message):
    __slots__ = ("spec", "kind", "low", "high", "stack")
    SPEC_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    spec: TensorSpec
    kind: LeafKind
    low: _containers.RepeatedScalarFieldContainer[float]
    high: _containers.RepeatedScalarFieldContainer[float]
    stack: int
    def __init__(self, spec: _Optional[_Union[TensorSpec, _Mapping]] = ..., kind: _Optional[_Union[LeafKind, str]] = ..., low: _Optional[_Iterable[float]] = ..., high: _Optional[_Iterable[float]] = ..., stack: _Optional[int] = ...) -> None: ...

class Env(_message.Message):
    __slots__ = ("id", "options_json", "legacy")
    ID_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_JSON_FIELD_NUMBER: _ClassVar[int]
    LEGACY_FIELD_NUMBER: _ClassVar[int]
    id: str
    options_json: str
    legacy: bool
    def __init__(self, id: _Optional[str] = ..., options_json: _Optional[str] = ..., legacy: bool = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("protocol_version", "name", "env", "envs", "can_evaluate", "can_choose_envs", "identity", "first_env_index")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    ENVS_FIELD_NUMBER: _ClassVar[int]
    CAN_EVALUATE_FIELD_NUMBER: _ClassVar[int]
    CAN_CHOOSE_ENVS_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    FIRST_ENV_INDEX_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    name: str
    env: str
    envs: int
    can_evaluate: bool
    can_choose_envs: bool
    identity: str
    first_env_index: int
    def __init__(self, protocol_version: _Optional[int] = ..., name: _Optional[str] = ..., env: _Optional[str] = ..., envs: _Optional[int] = ..., can_evaluate: bool = ..., can_choose_envs: bool = ..., identity: _Optional[str] = ..., first_env_index: _Optional[int] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("actor_id", "incarnation", "role", "env", "envs", "first_seed", "likely_inference", "run_id", "shipment", "renders", "group_size", "compress", "most_envs", "free_running", "first_env_index", "env_index_step", "secrets")
    ACTOR_ID_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    ENVS_FIELD_NUMBER: _ClassVar[int]
    FIRST_SEED_FIELD_NUMBER: _ClassVar[int]
    LIKELY_INFERENCE_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SHIPMENT_FIELD_NUMBER: _ClassVar[int]
    RENDERS_FIELD_NUMBER: _ClassVar[int]
    GROUP_SIZE_FIELD_NUMBER: _ClassVar[int]
    COMPRESS_FIELD_NUMBER: _ClassVar[int]
    MOST_ENVS_FIELD_NUMBER: _ClassVar[int]
    FREE_RUNNING_FIELD_NUMBER: _ClassVar[int]
    FIRST_ENV_INDEX_FIELD_NUMBER: _ClassVar[int]
    ENV_INDEX_STEP_FIELD_NUMBER: _ClassVar[int]
    SECRETS_FIELD_NUMBER: _ClassVar[int]
    actor_id: int
    incarnation: int
    role: Role
    env: Env
    envs: int
    first_seed: int
    likely_inference: Inference
    run_id: str
    shipment: Shipment
    renders: bool
    group_size: int
    compress: bool
    most_envs: int
    free_running: bool
    first_env_index: int
    env_index_step: int
    secrets: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, actor_id: _Optional[int] = ..., incarnation: _Optional[int] = ..., role: _Optional[_Union[Role, str]] = ..., env: _Optional[_Union[Env, _Mapping]] = ..., envs: _Optional[int] = ..., first_seed: _Optional[int] = ..., likely_inference: _Optional[_Union[Inference, str]] = ..., run_id: _Optional[str] = ..., shipment: _Optional[_Union[Shipment, _Mapping]] = ..., renders: bool = ..., group_size: _Optional[int] = ..., compress: bool = ..., most_envs: _Optional[int] = ..., free_running: bool = ..., first_env_index: _Optional[int] = ..., env_index_step: _Optional[int] = ..., secrets: _Optional[_Iterable[str]] = ...) -> None: ...

class Stepping(_message.Message):
    __slots__ = ("envs", "description")
    ENVS_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    envs: int
    description: str
    def __init__(self, envs: _Optional[int] = ..., description: _Optional[str] = ...) -> None: ...

class Shipment(_message.Message):
    __slots__ = ("sha256", "size")
    SHA256_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    sha256: str
    size: int
    def __init__(self, sha256: _Optional[str] = ..., size: _Optional[int] = ...) -> None: ...

class Fetch(_message.Message):
    __slots__ = ("offset",)
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    offset: int
    def __init__(self, offset: _Optional[int] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class Redirect(_message.Message):
    __slots__ = ("address",)
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    address: str
    def __init__(self, address: _Optional[str] = ...) -> None: ...

class Declaration(_message.Message):
    __slots__ = ("agent_type", "observation", "action", "masked", "can_run_onnx", "round_trip_seconds", "code")
    AGENT_TYPE_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    MASKED_FIELD_NUMBER: _ClassVar[int]
    CAN_RUN_ONNX_FIELD_NUMBER: _ClassVar[int]
    ROUND_TRIP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    agent_type: str
    observation: _containers.RepeatedCompositeFieldContainer[Leaf]
    action: _containers.RepeatedCompositeFieldContainer[Leaf]
    masked: bool
    can_run_onnx: bool
    round_trip_seconds: float
    code: EnvCode
    def __init__(self, agent_type: _Optional[str] = ..., observation: _Optional[_Iterable[_Union[Leaf, _Mapping]]] = ..., action: _Optional[_Iterable[_Union[Leaf, _Mapping]]] = ..., masked: bool = ..., can_run_onnx: bool = ..., round_trip_seconds: _Optional[float] = ..., code: _Optional[_Union[EnvCode, _Mapping]] = ...) -> None: ...

class EnvCode(_message.Message):
    __slots__ = ("main", "files")
    MAIN_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    main: str
    files: _containers.RepeatedCompositeFieldContainer[CodeFile]
    def __init__(self, main: _Optional[str] = ..., files: _Optional[_Iterable[_Union[CodeFile, _Mapping]]] = ...) -> None: ...

class CodeFile(_message.Message):
    __slots__ = ("name", "checksum")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    name: str
    checksum: str
    def __init__(self, name: _Optional[str] = ..., checksum: _Optional[str] = ...) -> None: ...

class Graph(_message.Message):
    __slots__ = ("onnx", "weights", "constant_weights")
    ONNX_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    onnx: bytes
    weights: _containers.RepeatedCompositeFieldContainer[TensorSpec]
    constant_weights: bool
    def __init__(self, onnx: _Optional[bytes] = ..., weights: _Optional[_Iterable[_Union[TensorSpec, _Mapping]]] = ..., constant_weights: bool = ...) -> None: ...

class Assignment(_message.Message):
    __slots__ = ("agent_type", "policy", "inference", "unroll_length", "state", "extras", "uniform_noise", "normal_noise", "graph", "evaluation_exploration", "slow_noise")
    AGENT_TYPE_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    INFERENCE_FIELD_NUMBER: _ClassVar[int]
    UNROLL_LENGTH_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    EXTRAS_FIELD_NUMBER: _ClassVar[int]
    UNIFORM_NOISE_FIELD_NUMBER: _ClassVar[int]
    NORMAL_NOISE_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    EVALUATION_EXPLORATION_FIELD_NUMBER: _ClassVar[int]
    SLOW_NOISE_FIELD_NUMBER: _ClassVar[int]
    agent_type: str
    policy: str
    inference: Inference
    unroll_length: int
    state: _containers.RepeatedCompositeFieldContainer[TensorSpec]
    extras: _containers.RepeatedCompositeFieldContainer[TensorSpec]
    uniform_noise: int
    normal_noise: int
    graph: Graph
    evaluation_exploration: float
    slow_noise: float
    def __init__(self, agent_type: _Optional[str] = ..., policy: _Optional[str] = ..., inference: _Optional[_Union[Inference, str]] = ..., unroll_length: _Optional[int] = ..., state: _Optional[_Iterable[_Union[TensorSpec, _Mapping]]] = ..., extras: _Optional[_Iterable[_Union[TensorSpec, _Mapping]]] = ..., uniform_noise: _Optional[int] = ..., normal_noise: _Optional[int] = ..., graph: _Optional[_Union[Graph, _Mapping]] = ..., evaluation_exploration: _Optional[float] = ..., slow_noise: _Optional[float] = ...) -> None: ...

class Group(_message.Message):
    __slots__ = ("id", "agent_type", "slots", "party", "any_length")
    ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_TYPE_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    PARTY_FIELD_NUMBER: _ClassVar[int]
    ANY_LENGTH_FIELD_NUMBER: _ClassVar[int]
    id: int
    agent_type: str
    slots: int
    party: int
    any_length: bool
    def __init__(self, id: _Optional[int] = ..., agent_type: _Optional[str] = ..., slots: _Optional[int] = ..., party: _Optional[int] = ..., any_length: bool = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("group", "observation", "reward", "kind", "mask", "slots")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    group: int
    observation: _containers.RepeatedCompositeFieldContainer[Tensor]
    reward: Tensor
    kind: Tensor
    mask: Tensor
    slots: Tensor
    def __init__(self, group: _Optional[int] = ..., observation: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., reward: _Optional[_Union[Tensor, _Mapping]] = ..., kind: _Optional[_Union[Tensor, _Mapping]] = ..., mask: _Optional[_Union[Tensor, _Mapping]] = ..., slots: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class Actions(_message.Message):
    __slots__ = ("group", "action")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    group: int
    action: _containers.RepeatedCompositeFieldContainer[Tensor]
    def __init__(self, group: _Optional[int] = ..., action: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ...) -> None: ...

class Weights(_message.Message):
    __slots__ = ("policy", "version", "tensors")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    policy: str
    version: int
    tensors: _containers.RepeatedCompositeFieldContainer[Tensor]
    def __init__(self, policy: _Optional[str] = ..., version: _Optional[int] = ..., tensors: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ...) -> None: ...

class Credit(_message.Message):
    __slots__ = ("group", "exploration")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    EXPLORATION_FIELD_NUMBER: _ClassVar[int]
    group: int
    exploration: Tensor
    def __init__(self, group: _Optional[int] = ..., exploration: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class UnrollLength(_message.Message):
    __slots__ = ("group", "length")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    group: int
    length: int
    def __init__(self, group: _Optional[int] = ..., length: _Optional[int] = ...) -> None: ...

class Unroll(_message.Message):
    __slots__ = ("group", "slots", "observation", "reward", "kind", "mask", "action", "extras", "version", "state", "continues")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    EXTRAS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    CONTINUES_FIELD_NUMBER: _ClassVar[int]
    group: int
    slots: Tensor
    observation: _containers.RepeatedCompositeFieldContainer[Tensor]
    reward: Tensor
    kind: Tensor
    mask: Tensor
    action: _containers.RepeatedCompositeFieldContainer[Tensor]
    extras: _containers.RepeatedCompositeFieldContainer[Tensor]
    version: Tensor
    state: _containers.RepeatedCompositeFieldContainer[Tensor]
    continues: bool
    def __init__(self, group: _Optional[int] = ..., slots: _Optional[_Union[Tensor, _Mapping]] = ..., observation: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., reward: _Optional[_Union[Tensor, _Mapping]] = ..., kind: _Optional[_Union[Tensor, _Mapping]] = ..., mask: _Optional[_Union[Tensor, _Mapping]] = ..., action: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., extras: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., version: _Optional[_Union[Tensor, _Mapping]] = ..., state: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., continues: bool = ...) -> None: ...

class Lesson(_message.Message):
    __slots__ = ("revision", "parameters_json")
    REVISION_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_JSON_FIELD_NUMBER: _ClassVar[int]
    revision: int
    parameters_json: str
    def __init__(self, revision: _Optional[int] = ..., parameters_json: _Optional[str] = ...) -> None: ...

class Evaluation(_message.Message):
    __slots__ = ("episodes", "first_seed", "max_episode_steps", "video")
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    FIRST_SEED_FIELD_NUMBER: _ClassVar[int]
    MAX_EPISODE_STEPS_FIELD_NUMBER: _ClassVar[int]
    VIDEO_FIELD_NUMBER: _ClassVar[int]
    episodes: int
    first_seed: int
    max_episode_steps: int
    video: bool
    def __init__(self, episodes: _Optional[int] = ..., first_seed: _Optional[int] = ..., max_episode_steps: _Optional[int] = ..., video: bool = ...) -> None: ...

class Episodes(_message.Message):
    __slots__ = ("group", "returns", "lengths", "measures", "video", "video_problem", "lessons", "agent_types")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    RETURNS_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    MEASURES_FIELD_NUMBER: _ClassVar[int]
    VIDEO_FIELD_NUMBER: _ClassVar[int]
    VIDEO_PROBLEM_FIELD_NUMBER: _ClassVar[int]
    LESSONS_FIELD_NUMBER: _ClassVar[int]
    AGENT_TYPES_FIELD_NUMBER: _ClassVar[int]
    group: int
    returns: _containers.RepeatedScalarFieldContainer[float]
    lengths: _containers.RepeatedScalarFieldContainer[int]
    measures: _containers.RepeatedCompositeFieldContainer[Measure]
    video: bytes
    video_problem: str
    lessons: _containers.RepeatedScalarFieldContainer[int]
    agent_types: _containers.RepeatedCompositeFieldContainer[Measure]
    def __init__(self, group: _Optional[int] = ..., returns: _Optional[_Iterable[float]] = ..., lengths: _Optional[_Iterable[int]] = ..., measures: _Optional[_Iterable[_Union[Measure, _Mapping]]] = ..., video: _Optional[bytes] = ..., video_problem: _Optional[str] = ..., lessons: _Optional[_Iterable[int]] = ..., agent_types: _Optional[_Iterable[_Union[Measure, _Mapping]]] = ...) -> None: ...

class Measure(_message.Message):
    __slots__ = ("name", "values")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    name: str
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, name: _Optional[str] = ..., values: _Optional[_Iterable[float]] = ...) -> None: ...

class Timing(_message.Message):
    __slots__ = ("env_seconds", "inference_seconds", "message_seconds", "waiting_seconds", "round_trip_seconds")
    ENV_SECONDS_FIELD_NUMBER: _ClassVar[int]
    INFERENCE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    WAITING_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ROUND_TRIP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    env_seconds: float
    inference_seconds: float
    message_seconds: float
    waiting_seconds: float
    round_trip_seconds: float
    def __init__(self, env_seconds: _Optional[float] = ..., inference_seconds: _Optional[float] = ..., message_seconds: _Optional[float] = ..., waiting_seconds: _Optional[float] = ..., round_trip_seconds: _Optional[float] = ...) -> None: ...

class OpponentPool(_message.Message):
    __slots__ = ("shares",)
    class SharesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    SHARES_FIELD_NUMBER: _ClassVar[int]
    shares: _containers.ScalarMap[str, float]
    def __init__(self, shares: _Optional[_Mapping[str, float]] = ...) -> None: ...

class Opponent(_message.Message):
    __slots__ = ("name", "policies", "past_self")
    NAME_FIELD_NUMBER: _ClassVar[int]
    POLICIES_FIELD_NUMBER: _ClassVar[int]
    PAST_SELF_FIELD_NUMBER: _ClassVar[int]
    name: str
    policies: _containers.RepeatedCompositeFieldContainer[OpponentPolicy]
    past_self: bool
    def __init__(self, name: _Optional[str] = ..., policies: _Optional[_Iterable[_Union[OpponentPolicy, _Mapping]]] = ..., past_self: bool = ...) -> None: ...

class OpponentPolicy(_message.Message):
    __slots__ = ("declaration", "assignment", "weights")
    DECLARATION_FIELD_NUMBER: _ClassVar[int]
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    declaration: Declaration
    assignment: Assignment
    weights: _containers.RepeatedCompositeFieldContainer[Tensor]
    def __init__(self, declaration: _Optional[_Union[Declaration, _Mapping]] = ..., assignment: _Optional[_Union[Assignment, _Mapping]] = ..., weights: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ...) -> None: ...

class Results(_message.Message):
    __slots__ = ("opponent", "seat", "wins", "draws", "losses", "leads", "squared_leads")
    OPPONENT_FIELD_NUMBER: _ClassVar[int]
    SEAT_FIELD_NUMBER: _ClassVar[int]
    WINS_FIELD_NUMBER: _ClassVar[int]
    DRAWS_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    LEADS_FIELD_NUMBER: _ClassVar[int]
    SQUARED_LEADS_FIELD_NUMBER: _ClassVar[int]
    opponent: str
    seat: str
    wins: int
    draws: int
    losses: int
    leads: float
    squared_leads: float
    def __init__(self, opponent: _Optional[str] = ..., seat: _Optional[str] = ..., wins: _Optional[int] = ..., draws: _Optional[int] = ..., losses: _Optional[int] = ..., leads: _Optional[float] = ..., squared_leads: _Optional[float] = ...) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StatusResponse(_message.Message):
    __slots__ = ("json",)
    JSON_FIELD_NUMBER: _ClassVar[int]
    json: str
    def __init__(self, json: _Optional[str] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("message", "recovered")
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    RECOVERED_FIELD_NUMBER: _ClassVar[int]
    message: str
    recovered: bool
    def __init__(self, message: _Optional[str] = ..., recovered: bool = ...) -> None: ...

class ReportRequest(_message.Message):
    __slots__ = ("name", "message", "restarted")
    NAME_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    RESTARTED_FIELD_NUMBER: _ClassVar[int]
    name: str
    message: str
    restarted: bool
    def __init__(self, name: _Optional[str] = ..., message: _Optional[str] = ..., restarted: bool = ...) -> None: ...

class ReportResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Goodbye(_message.Message):
    __slots__ = ("finished", "reason")
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    finished: bool
    reason: str
    def __init__(self, finished: bool = ..., reason: _Optional[str] = ...) -> None: ...
