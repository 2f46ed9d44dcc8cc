"""What learner and actor agree on before any experience flows."""

from dataclasses import dataclass

from rollcast_common.data.contract import Contract, Inference, OnnxGraph
from rollcast_common.envs.spec import EnvSpec

PROTOCOL_VERSION = 1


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
    graph: OnnxGraph | None
    exploration: float = 0.0
    """In an evaluation."""


@dataclass(frozen=True)
class EvaluationTask:
    episodes: int
    first_seed: int
    max_episode_steps: int
    video: bool = False
