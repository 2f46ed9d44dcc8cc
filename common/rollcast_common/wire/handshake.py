"""The plain values that the learner sends to set an actor up."""

from dataclasses import dataclass

from rollcast_common.data.contract import Contract, Inference, OnnxGraph
from rollcast_common.data.limits import MAX_SLOTS
from rollcast_common.envs.spec import EnvSpec

PROTOCOL_VERSION = 1


@dataclass(frozen=True)
class Shipment:
    """Identifies the zip archive of the user's env code and files that `--ship` sends."""

    sha256: str
    size: int


@dataclass(frozen=True)
class Welcome:
    """The learner's answer to an actor's Hello."""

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
    """True if timing may decide how envs are stepped, which it may not under `--sync`."""
    secrets: tuple[str, ...] = ()
    """The texts in `env` that the actor must not print."""
    first_env_index: int = 0
    env_index_step: int = 1

    @property
    def env_indices(self) -> range:
        """The index of each of the actor's envs, which no other env of the fleet has."""
        step = self.env_index_step or 1
        return range(self.first_env_index, self.first_env_index + step * MAX_SLOTS, step)

    def noise_seed(self, group: int) -> tuple[int, ...]:
        """Returns the seed of a group's action noise, which differs from every env's seed."""
        return (self.first_seed, group + 1)


@dataclass(frozen=True)
class Assignment:
    """Says which policy acts for one type of agent, and where it runs."""

    policy: str
    inference: Inference
    unroll_length: int
    contract: Contract
    graph: OnnxGraph | None
    exploration: float = 0.0
    """The policy's `exploration` input during an evaluation."""


@dataclass(frozen=True)
class EvaluationTask:
    episodes: int
    first_seed: int
    max_episode_steps: int
    video: bool = False
