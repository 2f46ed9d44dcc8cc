"""Rollcast: reinforcement learning with one learner and many light actors.

What this module exports is the public API, which docs/api.md describes. Its submodules and the
`rollcast_*` packages are internal.
"""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rollcast.evaluation import Evaluation as Evaluation
    from rollcast.evaluation import evaluate as evaluate
    from rollcast.policy import Policy as Policy
    from rollcast.policy import load_policy as load_policy
    from rollcast.training import train as train
    from rollcast_common.errors import RollcastError as RollcastError
    from rollcast_common.errors import UsageError as UsageError
    from rollcast_common.user_code.callbacks import Callback as Callback
    from rollcast_common.user_code.callbacks import Episode as Episode
    from rollcast_common.user_code.callbacks import RunState as RunState
    from rollcast_learner.algorithms.a3c import A3CConfig as A3CConfig
    from rollcast_learner.algorithms.base import Algorithm as Algorithm
    from rollcast_learner.algorithms.config import AlgoConfig as AlgoConfig
    from rollcast_learner.algorithms.ddpg import DDPGConfig as DDPGConfig
    from rollcast_learner.algorithms.impala import ImpalaConfig as ImpalaConfig
    from rollcast_learner.algorithms.nstep_q import NStepQConfig as NStepQConfig
    from rollcast_learner.algorithms.ppo import PPOConfig as PPOConfig
    from rollcast_learner.algorithms.q import QConfig as QConfig
    from rollcast_learner.algorithms.sarsa import SarsaConfig as SarsaConfig
    from rollcast_learner.app.config.root import Config as Config
    from rollcast_learner.buffers.base import ReplayConfig as ReplayConfig
    from rollcast_learner.buffers.base import WholeEpisodes as WholeEpisodes
    from rollcast_learner.core.batch import Batch as Batch
    from rollcast_learner.core.config.env import EnvConfig as EnvConfig
    from rollcast_learner.core.optimizer import Optimizer as Optimizer
    from rollcast_learner.core.schedule import Schedule as Schedule
    from rollcast_learner.models.actor_critic import actor_critic as actor_critic
    from rollcast_learner.models.config import ModelConfig as ModelConfig
    from rollcast_learner.models.custom import Model as Model
    from rollcast_learner.reporting.summary import Summary as Summary

# Names are imported on first use, so that `rollcast --help` does not wait for torch.
_HOMES = {
    "Evaluation": "rollcast.evaluation",
    "evaluate": "rollcast.evaluation",
    "Policy": "rollcast.policy",
    "load_policy": "rollcast.policy",
    "train": "rollcast.training",
    "Callback": "rollcast_common.user_code.callbacks",
    "Episode": "rollcast_common.user_code.callbacks",
    "RunState": "rollcast_common.user_code.callbacks",
    "RollcastError": "rollcast_common.errors",
    "UsageError": "rollcast_common.errors",
    "A3CConfig": "rollcast_learner.algorithms.a3c",
    "Algorithm": "rollcast_learner.algorithms.base",
    "AlgoConfig": "rollcast_learner.algorithms.config",
    "DDPGConfig": "rollcast_learner.algorithms.ddpg",
    "ImpalaConfig": "rollcast_learner.algorithms.impala",
    "NStepQConfig": "rollcast_learner.algorithms.nstep_q",
    "Optimizer": "rollcast_learner.core.optimizer",
    "PPOConfig": "rollcast_learner.algorithms.ppo",
    "QConfig": "rollcast_learner.algorithms.q",
    "SarsaConfig": "rollcast_learner.algorithms.sarsa",
    "EnvConfig": "rollcast_learner.core.config.env",
    "Config": "rollcast_learner.app.config.root",
    "Schedule": "rollcast_learner.core.schedule",
    "Batch": "rollcast_learner.core.batch",
    "ReplayConfig": "rollcast_learner.buffers.base",
    "WholeEpisodes": "rollcast_learner.buffers.base",
    "actor_critic": "rollcast_learner.models.actor_critic",
    "ModelConfig": "rollcast_learner.models.config",
    "Model": "rollcast_learner.models.custom",
    "Summary": "rollcast_learner.reporting.summary",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    # The slim actor has this file, and nothing else of this package or of the learner.
    if name == "__version__":
        distribution = "rollcast-actor" if _is_slim() else "rollcast"
        return importlib.import_module("importlib.metadata").version(distribution)
    if name not in _HOMES:
        raise AttributeError(f"module 'rollcast' has no attribute {name!r}")
    if not _HOMES[name].startswith("rollcast_common.") and _is_slim():
        raise ImportError(
            f"rollcast.{name} is not part of the slim actor. Keep envs and callbacks in a file "
            "that does not use it, or install all of Rollcast here."
        )
    return getattr(importlib.import_module(_HOMES[name]), name)


def _is_slim() -> bool:
    return importlib.util.find_spec("rollcast_learner") is None


def __dir__() -> list[str]:
    return __all__
