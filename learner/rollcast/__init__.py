"""Rollcast: reinforcement learning with one learner and many light actors.

What this module exports is the public API. The `rollcast_*` packages are internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rollcast.evaluation import Evaluation, evaluate
    from rollcast.policy import Policy, load_policy
    from rollcast.training import train
    from rollcast_common.callbacks import Callback, Episode, RunState
    from rollcast_common.errors import RollcastError, UsageError
    from rollcast_learner.algorithms.a3c import A3CConfig
    from rollcast_learner.algorithms.base import Algorithm
    from rollcast_learner.algorithms.config import AlgoConfig
    from rollcast_learner.algorithms.ddpg import DDPGConfig
    from rollcast_learner.algorithms.impala import ImpalaConfig
    from rollcast_learner.algorithms.nstep_q import NStepQConfig
    from rollcast_learner.algorithms.optimizer import Optimizer
    from rollcast_learner.algorithms.ppo import PPOConfig
    from rollcast_learner.algorithms.q import QConfig
    from rollcast_learner.algorithms.rudder import RudderConfig
    from rollcast_learner.algorithms.sarsa import SarsaConfig
    from rollcast_learner.config.parts import (
        CheckpointConfig,
        EnvConfig,
        EvalConfig,
        StorageConfig,
        SupervisionConfig,
        TlsConfig,
        WireConfig,
    )
    from rollcast_learner.config.policies import CurriculumConfig, PolicyConfig
    from rollcast_learner.config.run import Config
    from rollcast_learner.config.schedule import Schedule
    from rollcast_learner.cuda.config import CudaConfig
    from rollcast_learner.experience.batch import Batch
    from rollcast_learner.experience.flow import FlowConfig
    from rollcast_learner.experience.needs import ReplayConfig, WholeEpisodes
    from rollcast_learner.networks.actor_critic import actor_critic
    from rollcast_learner.networks.config import ModelConfig
    from rollcast_learner.networks.custom import Model
    from rollcast_learner.reporting.summary import Summary

__all__ = [
    "A3CConfig",
    "AlgoConfig",
    "Algorithm",
    "Batch",
    "Callback",
    "CheckpointConfig",
    "Config",
    "CudaConfig",
    "CurriculumConfig",
    "DDPGConfig",
    "EnvConfig",
    "Episode",
    "EvalConfig",
    "Evaluation",
    "FlowConfig",
    "ImpalaConfig",
    "Model",
    "ModelConfig",
    "NStepQConfig",
    "Optimizer",
    "PPOConfig",
    "Policy",
    "PolicyConfig",
    "QConfig",
    "ReplayConfig",
    "RollcastError",
    "RudderConfig",
    "RunState",
    "SarsaConfig",
    "Schedule",
    "StorageConfig",
    "Summary",
    "SupervisionConfig",
    "TlsConfig",
    "UsageError",
    "WholeEpisodes",
    "WireConfig",
    "actor_critic",
    "evaluate",
    "load_policy",
    "train",
]

# Names are imported on first use, so that `rollcast --help` does not wait for torch.
_HOMES = {
    "rollcast.evaluation": ["Evaluation", "evaluate"],
    "rollcast.policy": ["Policy", "load_policy"],
    "rollcast.training": ["train"],
    "rollcast_common.callbacks": ["Callback", "Episode", "RunState"],
    "rollcast_common.errors": ["RollcastError", "UsageError"],
    "rollcast_learner.algorithms.a3c": ["A3CConfig"],
    "rollcast_learner.algorithms.base": ["Algorithm"],
    "rollcast_learner.algorithms.config": ["AlgoConfig"],
    "rollcast_learner.algorithms.ddpg": ["DDPGConfig"],
    "rollcast_learner.algorithms.impala": ["ImpalaConfig"],
    "rollcast_learner.algorithms.nstep_q": ["NStepQConfig"],
    "rollcast_learner.algorithms.optimizer": ["Optimizer"],
    "rollcast_learner.algorithms.ppo": ["PPOConfig"],
    "rollcast_learner.algorithms.q": ["QConfig"],
    "rollcast_learner.algorithms.rudder": ["RudderConfig"],
    "rollcast_learner.algorithms.sarsa": ["SarsaConfig"],
    "rollcast_learner.config.policies": ["CurriculumConfig", "PolicyConfig"],
    "rollcast_learner.config.run": ["Config"],
    "rollcast_learner.config.parts": [
        "CheckpointConfig",
        "EnvConfig",
        "EvalConfig",
        "StorageConfig",
        "SupervisionConfig",
        "TlsConfig",
        "WireConfig",
    ],
    "rollcast_learner.config.schedule": ["Schedule"],
    "rollcast_learner.cuda.config": ["CudaConfig"],
    "rollcast_learner.experience.batch": ["Batch"],
    "rollcast_learner.experience.flow": ["FlowConfig"],
    "rollcast_learner.experience.needs": ["ReplayConfig", "WholeEpisodes"],
    "rollcast_learner.networks.actor_critic": ["actor_critic"],
    "rollcast_learner.networks.config": ["ModelConfig"],
    "rollcast_learner.networks.custom": ["Model"],
    "rollcast_learner.reporting.summary": ["Summary"],
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("rollcast")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'rollcast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
