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
    from rollcast_learner.algorithms.impala import ImpalaConfig
    from rollcast_learner.algorithms.ppo import PPOConfig
    from rollcast_learner.config.policies import CurriculumConfig, PolicyConfig
    from rollcast_learner.config.run import (
        CheckpointConfig,
        Config,
        EnvConfig,
        EvalConfig,
        StorageConfig,
        SupervisionConfig,
        TlsConfig,
        WireConfig,
    )
    from rollcast_learner.config.section import Schedule
    from rollcast_learner.cuda.config import CudaConfig
    from rollcast_learner.experience.flow import FlowConfig
    from rollcast_learner.networks.config import ModelConfig
    from rollcast_learner.networks.custom import Model
    from rollcast_learner.reporting.summary import Summary

__all__ = [
    "Callback",
    "CheckpointConfig",
    "Config",
    "CudaConfig",
    "CurriculumConfig",
    "EnvConfig",
    "Episode",
    "EvalConfig",
    "Evaluation",
    "FlowConfig",
    "ImpalaConfig",
    "Model",
    "ModelConfig",
    "PPOConfig",
    "Policy",
    "PolicyConfig",
    "RollcastError",
    "RunState",
    "Schedule",
    "StorageConfig",
    "Summary",
    "SupervisionConfig",
    "TlsConfig",
    "UsageError",
    "WireConfig",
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
    "rollcast_learner.algorithms.impala": ["ImpalaConfig"],
    "rollcast_learner.algorithms.ppo": ["PPOConfig"],
    "rollcast_learner.config.policies": ["CurriculumConfig", "PolicyConfig"],
    "rollcast_learner.config.run": [
        "CheckpointConfig",
        "Config",
        "EnvConfig",
        "EvalConfig",
        "StorageConfig",
        "SupervisionConfig",
        "TlsConfig",
        "WireConfig",
    ],
    "rollcast_learner.config.section": ["Schedule"],
    "rollcast_learner.cuda.config": ["CudaConfig"],
    "rollcast_learner.experience.flow": ["FlowConfig"],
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
