from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Envelope(_message.Message):
    __slots__ = ("header", "from_player", "to_player")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    FROM_PLAYER_FIELD_NUMBER: _ClassVar[int]
    TO_PLAYER_FIELD_NUMBER: _ClassVar[int]
    header: Header
    from_player: FromPlayer
    to_player: ToPlayer
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., from_player: _Optional[_Union[FromPlayer, _Mapping]] = ..., to_player: _Optional[_Union[ToPlayer, _Mapping]] = ...) -> None: ...

class Header(_message.Message):
    __slots__ = ("status",)
    STATUS_FIELD_NUMBER: _ClassVar[int]
    status: int
    def __init__(self, status: _Optional[int] = ...) -> None: ...

class FromPlayer(_message.Message):
    __slots__ = ("report", "introduction")
    REPORT_FIELD_NUMBER: _ClassVar[int]
    INTRODUCTION_FIELD_NUMBER: _ClassVar[int]
    report: Report
    introduction: Introduction
    def __init__(self, report: _Optional[_Union[Report, _Mapping]] = ..., introduction: _Optional[_Union[Introduction, _Mapping]] = ...) -> None: ...

class ToPlayer(_message.Message):
    __slots__ = ("orders", "setup")
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    SETUP_FIELD_NUMBER: _ClassVar[int]
    orders: Orders
    setup: Setup
    def __init__(self, orders: _Optional[_Union[Orders, _Mapping]] = ..., setup: _Optional[_Union[Setup, _Mapping]] = ...) -> None: ...

class Introduction(_message.Message):
    __slots__ = ("api_version", "behaviours", "package_version")
    API_VERSION_FIELD_NUMBER: _ClassVar[int]
    BEHAVIOURS_FIELD_NUMBER: _ClassVar[int]
    PACKAGE_VERSION_FIELD_NUMBER: _ClassVar[int]
    api_version: str
    behaviours: _containers.RepeatedCompositeFieldContainer[Behaviour]
    package_version: str
    def __init__(self, api_version: _Optional[str] = ..., behaviours: _Optional[_Iterable[_Union[Behaviour, _Mapping]]] = ..., package_version: _Optional[str] = ...) -> None: ...

class Setup(_message.Message):
    __slots__ = ("seed", "api_version", "package_version", "capabilities", "areas")
    SEED_FIELD_NUMBER: _ClassVar[int]
    API_VERSION_FIELD_NUMBER: _ClassVar[int]
    PACKAGE_VERSION_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    AREAS_FIELD_NUMBER: _ClassVar[int]
    seed: int
    api_version: str
    package_version: str
    capabilities: Capabilities
    areas: int
    def __init__(self, seed: _Optional[int] = ..., api_version: _Optional[str] = ..., package_version: _Optional[str] = ..., capabilities: _Optional[_Union[Capabilities, _Mapping]] = ..., areas: _Optional[int] = ...) -> None: ...

class Capabilities(_message.Message):
    __slots__ = ("base", "concatenated_pngs", "channel_mapping", "hybrid_actions", "variable_length_observations", "agent_groups")
    BASE_FIELD_NUMBER: _ClassVar[int]
    CONCATENATED_PNGS_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_MAPPING_FIELD_NUMBER: _ClassVar[int]
    HYBRID_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    VARIABLE_LENGTH_OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    AGENT_GROUPS_FIELD_NUMBER: _ClassVar[int]
    base: bool
    concatenated_pngs: bool
    channel_mapping: bool
    hybrid_actions: bool
    variable_length_observations: bool
    agent_groups: bool
    def __init__(self, base: bool = ..., concatenated_pngs: bool = ..., channel_mapping: bool = ..., hybrid_actions: bool = ..., variable_length_observations: bool = ..., agent_groups: bool = ...) -> None: ...

class Behaviour(_message.Message):
    __slots__ = ("old_sizes", "old_is_continuous", "name", "actions")
    OLD_SIZES_FIELD_NUMBER: _ClassVar[int]
    OLD_IS_CONTINUOUS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    old_sizes: _containers.RepeatedScalarFieldContainer[int]
    old_is_continuous: bool
    name: str
    actions: ActionSizes
    def __init__(self, old_sizes: _Optional[_Iterable[int]] = ..., old_is_continuous: bool = ..., name: _Optional[str] = ..., actions: _Optional[_Union[ActionSizes, _Mapping]] = ...) -> None: ...

class ActionSizes(_message.Message):
    __slots__ = ("continuous", "branches")
    CONTINUOUS_FIELD_NUMBER: _ClassVar[int]
    BRANCHES_FIELD_NUMBER: _ClassVar[int]
    continuous: int
    branches: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, continuous: _Optional[int] = ..., branches: _Optional[_Iterable[int]] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("agents", "side_channels")
    class AgentsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Agents
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Agents, _Mapping]] = ...) -> None: ...
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    SIDE_CHANNELS_FIELD_NUMBER: _ClassVar[int]
    agents: _containers.MessageMap[str, Agents]
    side_channels: bytes
    def __init__(self, agents: _Optional[_Mapping[str, Agents]] = ..., side_channels: _Optional[bytes] = ...) -> None: ...

class Agents(_message.Message):
    __slots__ = ("agents",)
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    agents: _containers.RepeatedCompositeFieldContainer[Agent]
    def __init__(self, agents: _Optional[_Iterable[_Union[Agent, _Mapping]]] = ...) -> None: ...

class Agent(_message.Message):
    __slots__ = ("reward", "done", "interrupted", "id", "forbidden", "observations", "group", "group_reward")
    REWARD_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    INTERRUPTED_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    FORBIDDEN_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    GROUP_REWARD_FIELD_NUMBER: _ClassVar[int]
    reward: float
    done: bool
    interrupted: bool
    id: int
    forbidden: bytes
    observations: _containers.RepeatedCompositeFieldContainer[Observation]
    group: int
    group_reward: float
    def __init__(self, reward: _Optional[float] = ..., done: bool = ..., interrupted: bool = ..., id: _Optional[int] = ..., forbidden: _Optional[bytes] = ..., observations: _Optional[_Iterable[_Union[Observation, _Mapping]]] = ..., group: _Optional[int] = ..., group_reward: _Optional[float] = ...) -> None: ...

class Observation(_message.Message):
    __slots__ = ("shape", "pngs", "floats", "channel_mapping")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    PNGS_FIELD_NUMBER: _ClassVar[int]
    FLOATS_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_MAPPING_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    pngs: bytes
    floats: Floats
    channel_mapping: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., pngs: _Optional[bytes] = ..., floats: _Optional[_Union[Floats, _Mapping]] = ..., channel_mapping: _Optional[_Iterable[int]] = ...) -> None: ...

class Floats(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: bytes
    def __init__(self, values: _Optional[bytes] = ...) -> None: ...

class Orders(_message.Message):
    __slots__ = ("actions", "command", "side_channels")
    class ActionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Actions
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Actions, _Mapping]] = ...) -> None: ...
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    SIDE_CHANNELS_FIELD_NUMBER: _ClassVar[int]
    actions: _containers.MessageMap[str, Actions]
    command: int
    side_channels: bytes
    def __init__(self, actions: _Optional[_Mapping[str, Actions]] = ..., command: _Optional[int] = ..., side_channels: _Optional[bytes] = ...) -> None: ...

class Actions(_message.Message):
    __slots__ = ("actions",)
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    actions: _containers.RepeatedCompositeFieldContainer[Action]
    def __init__(self, actions: _Optional[_Iterable[_Union[Action, _Mapping]]] = ...) -> None: ...

class Action(_message.Message):
    __slots__ = ("old_values", "continuous", "discrete")
    OLD_VALUES_FIELD_NUMBER: _ClassVar[int]
    CONTINUOUS_FIELD_NUMBER: _ClassVar[int]
    DISCRETE_FIELD_NUMBER: _ClassVar[int]
    old_values: _containers.RepeatedScalarFieldContainer[float]
    continuous: _containers.RepeatedScalarFieldContainer[float]
    discrete: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, old_values: _Optional[_Iterable[float]] = ..., continuous: _Optional[_Iterable[float]] = ..., discrete: _Optional[_Iterable[int]] = ...) -> None: ...

class DemoSummary(_message.Message):
    __slots__ = ("api_version", "steps")
    API_VERSION_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    api_version: int
    steps: int
    def __init__(self, api_version: _Optional[int] = ..., steps: _Optional[int] = ...) -> None: ...

class DemoRecord(_message.Message):
    __slots__ = ("agent", "action")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    agent: Agent
    action: Action
    def __init__(self, agent: _Optional[_Union[Agent, _Mapping]] = ..., action: _Optional[_Union[Action, _Mapping]] = ...) -> None: ...
