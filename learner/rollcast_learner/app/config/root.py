"""The whole config of a run."""

from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    SerializeAsAny,
    TypeAdapter,
    ValidationInfo,
    field_validator,
)

from rollcast_common.data.limits import MAX_POLICIES, MAX_SLOTS
from rollcast_common.envs.policy_mapping import DEFAULT_POLICY
from rollcast_common.envs.stepping import DEFAULT_ENVS
from rollcast_common.errors import UsageError, suggest
from rollcast_common.user_code.callbacks import parse_callback
from rollcast_common.user_code.references import is_reference
from rollcast_learner.algorithms import find_algorithm
from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.core.config.env import (
    CheckpointConfig,
    EnvConfig,
    EvalConfig,
    StorageConfig,
    SupervisionConfig,
    TlsConfig,
    WireConfig,
)
from rollcast_learner.core.config.policies import CurriculumConfig, Name, PolicyConfig
from rollcast_learner.core.config.section import (
    Count,
    LocalPath,
    Place,
    Positive,
    Section,
    Text,
    as_plain_data,
)
from rollcast_learner.cuda.config import CudaConfig
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.serving.flow.flow import FlowConfig

DEFAULT_ALGORITHM = "ppo"
DEFAULT_STEPS = 1_000_000

Port = Annotated[int, Field(ge=0, le=65535)]


class Config(Section):
    """Everything that defines a run."""

    env: EnvConfig = EnvConfig()
    algo: SerializeAsAny[AlgoConfig] = Field(
        default_factory=lambda: find_algorithm(DEFAULT_ALGORITHM).Config.model_validate({})
    )
    model: ModelConfig = ModelConfig()
    policies: Annotated[dict[Name, PolicyConfig], Field(max_length=MAX_POLICIES)] = Field(
        default_factory=dict
    )
    """By name. Agents that none of them is for share one called `default`."""
    policy_of: Text | None = None
    """`module:function`, from an agent's name to its policy's, or to None for the patterns."""
    curricula: dict[Name, CurriculumConfig] = Field(default_factory=dict)
    """By name. They advance side by side."""
    lesson: Annotated[int, Field(ge=0)] | None = None
    """The lesson that each curriculum starts from, or its last if it has fewer. Default: 0."""
    checkpoint: CheckpointConfig = CheckpointConfig()
    eval: EvalConfig = EvalConfig()
    flow: FlowConfig = FlowConfig()
    wire: WireConfig = WireConfig()
    cuda: CudaConfig = CudaConfig()
    storage: StorageConfig = StorageConfig()
    supervision: SupervisionConfig = SupervisionConfig()
    tls: TlsConfig = TlsConfig()

    steps: Count | None = None
    """Stop after this many steps. Default: a million, unless `updates` or `max_seconds` is set."""
    updates: Count | None = None
    """Stop after this many updates."""
    max_seconds: Positive | None = None
    """Stop after this long. Like the other limits, it counts across resumes."""
    stop_at: float | None = None
    """Stop at this mean return: of an evaluation if that is on, else of the last 100 episodes."""
    seed: Annotated[int, Field(ge=0, lt=1 << 63)] | None = None
    """Default: drawn, and recorded in the run's config."""

    envs: Annotated[int, Field(ge=1, le=MAX_SLOTS)] | None = None
    """Envs for each actor. Default: each chooses by the cost of a step, or 16 with `sync`."""
    mixed_envs: bool = False
    """Train on actors with another env, or other code for it, too. Their returns are kept apart."""
    actors: Count | None = None
    """Training actors to start, or to wait for with `sync`. Default: as cores and batch allow."""
    auto_size: bool = True
    """Let the sizes in `algo` that you leave unset, or set to `auto`, follow the fleet. If false,
    they keep their defaults."""
    inference: Literal["auto", "central", "local"] = "auto"
    """Where the policy runs: on the learner, on the actors, or wherever it should be faster."""
    sync: bool = False
    """Collect and train in lockstep, so that a seed gives the same weights. It needs `actors`."""
    device: Text = "auto"
    """`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one."""
    threads: Count | None = None
    """The learner's threads for torch. Default: one for a small model, else the cores left free."""
    actor_threads: Count | None = None
    """Threads of each actor that `rollcast train` starts. Default: a share of the cores."""

    run_dir: Place | None = None
    """A folder, or `s3://bucket/prefix`. Default: `runs/<env>-<timestamp>`."""
    init_from: Place | None = None
    """Start from the weights of this run or checkpoint, and by default from its model and env."""
    ship: LocalPath | None = None
    """A folder of env code and files, for actors that were started with `--trust-learner`."""
    ship_also: list[Text] = Field(default_factory=list)
    """Paths or patterns in that folder to send even if they are private, hidden or git-ignored."""
    host: Text = "127.0.0.1"
    """The address to listen on. Off loopback, actors need the token."""
    port: Port | None = None
    """For actors; 0 is any free port. Default: 50051 for `learner`, any for `rollcast train`."""
    advertise: Text | None = None
    """The `host` or `host:port` to publish in the run directory. Default: where it listens."""
    metrics_port: Port | None = None
    """For Prometheus; 0 is any free port. Default: 9464, or any if that is taken."""
    report_seconds: Positive = 5.0
    """Seconds between lines of `metrics.jsonl`, TensorBoard and the log."""
    debug: bool = False
    """Log every episode."""
    callbacks: list[Any] = Field(default_factory=list)
    """Your own `rollcast.Callback`s: `module:Class`, or a mapping from that to its arguments."""

    @property
    def envs_per_actor(self) -> int:
        """The number of envs of an actor that does not choose its own."""
        return self.envs or DEFAULT_ENVS

    @field_validator("callbacks")
    @classmethod
    def _check_callbacks(cls, entries: list[Any]) -> Any:
        try:
            for entry in entries:
                parse_callback(entry)
        except UsageError as error:
            raise ValueError(error) from None
        return as_plain_data(entries)

    @field_validator("algo", mode="before")
    @classmethod
    def _choose_algorithm(cls, value: Any) -> Any:
        value = {"name": value} if isinstance(value, str) else value
        if not isinstance(value, dict):
            return value
        name = algorithm_name(value)
        try:
            kind = find_algorithm(name)
        except UsageError as error:
            raise ValueError(error) from None
        return kind.Config.model_validate({**value, "name": name})

    @field_validator("policies", "curricula", mode="before")
    @classmethod
    def _from_nothing(cls, value: Any) -> Any:
        return {} if value is None else value

    @field_validator("policies")
    @classmethod
    def _check_policies(cls, policies: dict[str, PolicyConfig], info: ValidationInfo) -> Any:
        if policies and {"algo", "model"} <= info.data.keys():
            common = info.data["algo"], info.data["model"]
            whole = {name: own_sections(*common, policy) for name, policy in policies.items()}
            TypeAdapter(dict[str, Config]).validate_python(whole)
        return policies

    @field_validator("policy_of")
    @classmethod
    def _check_function(cls, reference: str | None) -> str | None:
        if reference is not None and not is_reference(reference):
            raise ValueError("should be package.module:function or path/to/file.py:function")
        return reference

    @field_validator("curricula")
    @classmethod
    def _check_curricula(cls, curricula: dict[str, CurriculumConfig], info: ValidationInfo) -> Any:
        known = [*info.data.get("policies", {}), DEFAULT_POLICY]
        owners: dict[str, str] = {}
        for name, curriculum in curricula.items():
            for policy in curriculum.policy if "policies" in info.data else ():
                if policy and policy not in known:
                    hint = suggest(policy, known) or f" There are {', '.join(known)}."
                    raise ValueError(f"{name} names the policy {policy!r}, which is unknown.{hint}")
            for parameter in curriculum.parameters:
                if (owner := owners.setdefault(parameter, name)) != name:
                    raise ValueError(f"both {owner} and {name} set {parameter}")
        return curricula

    @field_validator("lesson")
    @classmethod
    def _check_lesson(cls, lesson: int | None, info: ValidationInfo) -> int | None:
        if lesson is not None and info.data.get("curricula") == {}:
            raise ValueError("needs a curriculum, and there is none under curricula")
        return lesson

    @field_validator("sync")
    @classmethod
    def _check_sync(cls, sync: bool, info: ValidationInfo) -> bool:
        if sync and info.data.get("policies"):
            raise ValueError("sync is for single-agent envs, so it cannot go with policies")
        if sync and info.data.get("actors", 1) is None:
            raise ValueError("sync needs actors (--actors N), to know whom a round waits for")
        return sync

    @field_validator("device")
    @classmethod
    def _check_device(cls, device: str) -> str:
        kind, colon, index = device.lower().partition(":")
        if not (kind == "cuda" and index.isdecimal() if colon else kind in ("auto", "cpu", "cuda")):
            raise ValueError("should be auto, cpu, cuda or cuda:N")
        return device.lower()


def own_sections(algo: AlgoConfig, model: ModelConfig, policy: PolicyConfig) -> dict[str, Any]:
    """A policy's own keys, over those that the user gave for the whole run."""
    common = algo.model_dump(exclude_unset=True) | {"name": algo.name}
    same = algorithm_name(common | policy.algo) == algo.name
    return {
        "algo": (common if same else {}) | policy.algo,
        "model": model.model_dump(exclude_unset=True) | policy.model,
    }


def algorithm_name(section: dict[str, Any]) -> str:
    name = str(section.get("name") or DEFAULT_ALGORITHM).strip()
    return name if is_reference(name) else name.lower()
