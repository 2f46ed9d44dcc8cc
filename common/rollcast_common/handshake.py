"""What learner and actor agree on before any experience flows."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rollcast_common.acting import Contract, Inference
from rollcast_common.spaces import Arrays

if TYPE_CHECKING:
    from rollcast_common.onnx_policy import Graph

PROTOCOL_VERSION = 1


@dataclass(frozen=True)
class EnvSpec:
    """How to build an env: the `env` section of a config."""

    id: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[Any] = field(default_factory=list)
    max_episode_steps: int | None = None
    vectorize: str = "auto"
    metrics: dict[str, str] = field(default_factory=dict)
    callbacks: list[Any] = field(default_factory=list)
    """Those of the config's own list that have work to do on an actor."""
    policies: dict[str, list[str]] = field(default_factory=dict)
    """Each policy's patterns for the names of its agents."""
    policy_of: str | None = None
    """A function from an agent's name to its policy's, which beats the patterns."""
    legacy: bool = False
    """True for a run that 0.1.0 began, whose masks and wrappers must be read as they were then."""


@dataclass(frozen=True)
class Shipment:
    """A zip archive of one folder with the user's env code and files."""

    sha256: str
    size: int


@dataclass(frozen=True)
class Welcome:
    actor_id: int
    incarnation: int
    env: EnvSpec
    envs: int
    first_seed: int
    likely_inference: Inference | None
    evaluates: bool = False
    run_id: str = ""
    shipment: Shipment | None = None
    renders: bool = False
    group_size: int = 0
    compress: bool = False
    most_envs: int = 0
    """If not 0, the actor may choose up to this many envs in place of `envs`."""
    free_running: bool = False
    """Whether timing may decide how envs are stepped, which it may not under `--sync`."""
    secrets: tuple[str, ...] = ()
    """Texts in `env` that the actor must not print."""

    def noise_seed(self, group: int) -> tuple[int, ...]:
        """The seed of a group's action noise, distinct from every env's."""
        return (self.first_seed, group + 1)


@dataclass(frozen=True)
class Assignment:
    """Which policy acts for one type of agent, and where."""

    policy: str
    inference: Inference
    unroll_length: int
    contract: Contract
    graph: "Graph | None"
    exploration: float = 0.0
    """In an evaluation."""


@dataclass(frozen=True)
class EvaluationTask:
    episodes: int
    first_seed: int
    max_episode_steps: int
    video: bool = False


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A policy's weights at one version. Nobody writes to the arrays."""

    version: int
    weights: Arrays
