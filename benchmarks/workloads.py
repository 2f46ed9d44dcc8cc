"""The workloads of the speed benchmarks, which every contestant runs alike."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

GPU_PONG, GPU_CARTPOLE = "atari-gpu", "cartpole-gpu"
GPU_PEER_SECONDS = 6


def preset_config(name: str, **settings: Any) -> Any:
    """The `Config` of a preset, with these keys changed."""
    # Not at the top, where it would add to the time that the peer takes to start.
    from rollcast_learner.app.config.launch import prepare_launch
    from rollcast_learner.app.config.layers import ConfigLayer

    layers = [
        ConfigLayer.from_setting(key, value, "the benchmark") for key, value in settings.items()
    ]
    return prepare_launch(Path(name), layers).config


@dataclass(frozen=True)
class Workload:
    title: str
    env: str
    native: bool
    """Whether the env is stepped through its native vector form."""
    envs: int
    batch: int
    inference: str
    actors: tuple[int, ...]
    """The numbers of actors over which the envs are spread. Each is timed."""
    seconds: float
    """How long each run is timed for."""
    peer: str | None = None
    """The workload whose Stable-Baselines3 figure this one is held against, if not its own."""

    @property
    def atari(self) -> bool:
        return self.env.startswith("ALE/")

    def settings(self, actors: int | None = None) -> dict[str, Any]:
        """Rollcast's config keys, by default for the first number of actors."""
        actors = actors or self.actors[0]
        return {
            "env.id": self.env,
            "env.vectorize": "auto" if self.native else "sync",
            "actors": actors,
            "envs": self.envs // actors,
            "inference": self.inference,
            "device": "cpu",
            "max_seconds": self.seconds + 2,
            "algo.batch_size": self.batch,
            "algo.unroll_length": self.batch // self.envs,
            "algo.epochs": 1,
            "algo.minibatches": 1,
            # As Stable-Baselines3 has them.
            "algo.lr": 3e-4,
            "algo.optimizer": "adam",
            "algo.gamma": 0.99,
            "algo.advantage_floor": 0,
            "model.activation": "tanh",
            "model.value_layer_norm": False,
            "algo.entropy": 0,
            "algo.normalize_rewards": False,
            "model.normalize_observations": False,
        }


WORKLOADS = {
    "plain": Workload("CartPole, 64 plain envs", "CartPole-v1", False, 64, 2048, "local", (2,), 10),
    "central": Workload(
        "CartPole, 256 plain envs, central", "CartPole-v1", False, 256, 2048, "central", (1, 2), 10
    ),
    "native": Workload(
        "CartPole, 256 native vector envs",
        "CartPole-v1",
        True,
        256,
        2048,
        "local",
        (1,),
        10,
        "plain",
    ),
    "native-32": Workload(
        "CartPole, 256 native vector envs, batch 8192",
        "CartPole-v1",
        True,
        256,
        8192,
        "local",
        (1,),
        10,
        "plain",
    ),
    "pong": Workload(
        "Pong, 16 envs, Nature CNN", "ALE/Pong-v5", True, 16, 512, "local", (2, 1), 20
    ),
}
