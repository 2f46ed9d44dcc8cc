"""Algorithms, one to a file, found by name."""

import importlib
import inspect
from typing import TYPE_CHECKING

from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import UsageError, suggest
from rollcast_common.user_code import references

if TYPE_CHECKING:
    import torch

    from rollcast_learner.algorithms.base import Algorithm
    from rollcast_learner.algorithms.config import AlgoConfig
    from rollcast_learner.models.config import ModelConfig

BUILT_IN = {
    "ppo": ("ppo", "PPO"),
    "impala": ("impala", "Impala"),
    "a3c": ("a3c", "A3C"),
    "poca": ("poca", "POCA"),
    "q": ("q", "Q"),
    "nstep-q": ("nstep_q", "NStepQ"),
    "sarsa": ("sarsa", "Sarsa"),
    "dqn": ("dqn", "DQN"),
    "r2d2": ("r2d2", "R2D2"),
    "ddpg": ("ddpg", "DDPG"),
    "td3": ("td3", "TD3"),
    "sac": ("sac", "SAC"),
    "bc": ("bc", "BC"),
}


def find_algorithm(name: str) -> "type[Algorithm]":
    """Returns a built-in algorithm by its name, or the user's own by `module:Class`."""
    if references.is_reference(name):
        return _import_algorithm(name)
    if name not in BUILT_IN:
        raise UsageError(
            f"there is no algorithm {name!r}; there are {', '.join(BUILT_IN)}, or your own "
            f"module:Class.{suggest(name, BUILT_IN)}"
        )
    module, class_name = BUILT_IN[name]
    found: type[Algorithm] = getattr(importlib.import_module(f"{__name__}.{module}"), class_name)
    return found


def build_algorithm(
    config: "AlgoConfig", model: "ModelConfig", spaces: Spaces, device: "torch.device"
) -> "Algorithm":
    kind = find_algorithm(config.name)
    if not kind.supports(spaces):
        kinds = {name: find_algorithm(name) for name in BUILT_IN}
        fitting = [name for name, k in kinds.items() if k.supports(spaces) and not k.Config.offline]
        raise UsageError(
            f"{config.name} needs {kind.supported_actions}, and the env has "
            f"{'; '.join(map(str, spaces.action))}. These algorithms fit: {', '.join(fitting)}."
        )
    algorithm = kind(config, model, spaces, device)
    if not hasattr(getattr(algorithm, "policy", None), "contract"):
        raise UsageError(
            f"{config.name} should set self.policy to a policy, such as rollcast.actor_critic's."
        )
    if not set(model.critic_only) <= set(algorithm.policy.critic_only):
        raise UsageError(f"{config.name} does not take model.critic_only. ppo, impala and a3c do.")
    return algorithm


def _import_algorithm(reference: str) -> "type[Algorithm]":
    from rollcast_learner.algorithms.base import Algorithm
    from rollcast_learner.algorithms.config import AlgoConfig

    found = references.resolve(reference)
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise UsageError(f"{reference} should be a subclass of rollcast.Algorithm.")
    if inspect.isabstract(found):
        missing = " and ".join(sorted(found.__abstractmethods__))
        raise UsageError(f"{reference} should define {missing}.")
    if not (isinstance(found.Config, type) and issubclass(found.Config, AlgoConfig)):
        raise UsageError(f"{reference}.Config should be a subclass of rollcast.AlgoConfig.")
    return found
