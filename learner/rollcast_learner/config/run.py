"""The whole config of a run."""

from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializeAsAny,
    StringConstraints,
    field_validator,
    model_validator,
)

from rollcast_common import patience
from rollcast_common.bounds import MAX_SLOTS
from rollcast_common.callbacks import ACTOR_HOOKS, hooks_of, parse_callback
from rollcast_common.errors import UsageError, suggest
from rollcast_common.handshake import EnvSpec
from rollcast_common.wrappers import parse_wrappers
from rollcast_learner.algorithms import BUILT_IN, find_algorithm
from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.config.section import Count, NonNegative, Positive, Section, as_plain_data
from rollcast_learner.cuda.config import CudaConfig
from rollcast_learner.experience.flow import FlowConfig
from rollcast_learner.networks.config import ModelConfig

DEFAULT_ALGORITHM = "ppo"
DEFAULT_POLICY = "default"
DEFAULT_STEPS = 1_000_000

Port = Annotated[int, Field(ge=0, le=65535)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
LocalPath = Annotated[Path, AfterValidator(Path.expanduser)]
Place = Annotated[
    str, Field(min_length=1), BeforeValidator(lambda p: str(p) if isinstance(p, PurePath) else p)
]


class EnvConfig(Section):
    """What the actors step. `env: NAME` is short for `env: {id: NAME}`."""

    id: Text | None = None
    """A Gymnasium id, `package.module:factory` or `path/to/file.py:factory`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Arguments for the env or its factory."""
    wrappers: list[Any] = Field(default_factory=list)
    """Innermost first, such as `[grey, {resize: [84, 84]}, {frame_stack: 4}]`."""
    max_episode_steps: Count | None = None
    """Truncate episodes at this length. Default: the env's own limit."""
    vectorize: Literal["auto", "sync", "subprocess"] = "auto"
    """`auto` takes the env's native vector form if it has one; `subprocess`, a process each."""
    metrics: dict[Text, Literal["last", "sum", "mean", "min", "max"]] = Field(default_factory=dict)
    """Numeric `info` keys to record: `[key]` takes the last step's, `{key: sum}` all steps'."""

    def spec(self) -> EnvSpec | None:
        return EnvSpec(**self.model_dump(mode="json")) if self.id else None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value

    @field_validator("metrics", mode="before")
    @classmethod
    def _from_keys(cls, value: Any) -> Any:
        keys = [value] if isinstance(value, str) else value
        plain = isinstance(keys, list) and all(isinstance(key, str) for key in keys)
        return dict.fromkeys(keys, "last") if plain else value

    @field_validator("wrappers")
    @classmethod
    def _check_wrappers(cls, wrappers: list[Any]) -> list[Any]:
        try:
            parse_wrappers(wrappers)
        except UsageError as error:
            raise ValueError(error) from None
        return wrappers

    @field_validator("kwargs", "wrappers", mode="before")
    @classmethod
    def _check_plain(cls, value: Any) -> Any:
        return as_plain_data(value)


class CheckpointConfig(Section):
    """When to save, besides at the end. Each interval that is set applies."""

    every_steps: Count | None = None
    """Steps between checkpoints."""
    every_updates: Count | None = None
    """Updates between checkpoints."""
    every_seconds: Positive | None = 300
    """Seconds between checkpoints."""
    keep: Count = 5
    """How many of the newest checkpoints to keep."""


class EvalConfig(Section):
    """Evaluation during training, on an actor of its own. It is on if an interval is set."""

    every_steps: Count | None = None
    """Steps between evaluations."""
    every_seconds: Positive | None = None
    """Seconds between evaluations."""
    episodes: Annotated[int, Field(ge=1, le=MAX_SLOTS)] = 16
    """Episodes in each."""
    max_episode_steps: Count = 100_000
    """Cut off an episode that is still going after this many steps."""
    video_every_steps: Count | None = None
    """Film an episode of the first evaluation after each multiple of this many steps."""

    @model_validator(mode="after")
    def _check_video(self) -> Self:
        if self.video_every_steps and not self.enabled:
            raise ValueError("video_every_steps needs every_steps or every_seconds")
        return self

    @property
    def enabled(self) -> bool:
        return bool(self.every_steps or self.every_seconds)


class WireConfig(Section):
    """What actors are told about their messages."""

    envs_per_message: Annotated[int, Field(ge=1, le=MAX_SLOTS)] | None = None
    """Default: all of an actor's; half under central inference, until the fleet is large."""
    compress: bool | None = None
    """Whether images travel under LZ4. Default: for actors on other machines."""


class StorageConfig(Section):
    """For a run directory in a bucket."""

    lease_seconds: Annotated[float, Field(ge=1, le=3600)] = 20
    """How long a learner that has died keeps the next one out."""
    retry_seconds: NonNegative = 600
    """How long a learner that is stopping tries to save, while the store is out."""


class SupervisionConfig(Section):
    """For the actors that `rollcast train` starts. `actor` has flags of the same names."""

    hang_seconds: Positive | None = patience.HANG_SECONDS
    """How long one call of an env may take before its actor is restarted; null for no limit."""
    restarts: Annotated[int, Field(ge=0)] = patience.RESTARTS
    """How many times in a row an env is rebuilt, and a process restarted."""


class TlsConfig(Section):
    """PEM files. Only their paths are kept with the run."""

    cert: LocalPath | None = None
    """The learner's certificate, with its chain."""
    key: LocalPath | None = None
    """Its private key."""
    ca: LocalPath | None = None
    """For mutual TLS: only actors with a certificate from this authority get in."""

    @model_validator(mode="after")
    def _check_pair(self) -> Self:
        if (self.cert or self.key or self.ca) and not (self.cert and self.key):
            raise ValueError("needs both cert and key (--tls-cert and --tls-key)")
        return self


class Config(Section):
    """Everything that defines a run."""

    env: EnvConfig = EnvConfig()
    algo: SerializeAsAny[AlgoConfig] = Field(
        default_factory=lambda: find_algorithm(DEFAULT_ALGORITHM).Config.model_validate({})
    )
    model: ModelConfig = ModelConfig()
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

    envs: Annotated[int, Field(ge=1, le=MAX_SLOTS)] = 16
    """Envs for each actor that does not choose for itself."""
    actors: Count | None = None
    """Training actors to start, or to wait for with `sync`. Default: as cores and batch allow."""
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

    def actor_callbacks(self) -> list[Any]:
        """It imports them all, to see which have work to do on an actor."""
        return [entry for entry in self.callbacks if hooks_of(entry) & set(ACTOR_HOOKS)]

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
        if name not in BUILT_IN:
            raise ValueError(
                f"there is no algorithm {name!r}; there are {', '.join(BUILT_IN)}."
                + suggest(name, BUILT_IN)
            )
        return find_algorithm(name).Config.model_validate({**value, "name": name})

    @model_validator(mode="after")
    def _check_sync(self) -> Self:
        if self.sync and not self.actors:
            raise ValueError("sync needs actors (--actors N), to know whom a round waits for")
        return self

    @field_validator("device")
    @classmethod
    def _check_device(cls, device: str) -> str:
        kind, colon, index = device.lower().partition(":")
        if not (kind == "cuda" and index.isdecimal() if colon else kind in ("auto", "cpu", "cuda")):
            raise ValueError("should be auto, cpu, cuda or cuda:N")
        return device.lower()


def algorithm_name(section: dict[str, Any]) -> str:
    return str(section.get("name", DEFAULT_ALGORITHM)).strip().lower()
