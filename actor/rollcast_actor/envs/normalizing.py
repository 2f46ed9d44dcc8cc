"""Gymnasium's wrappers that keep running statistics, which no checkpoint would hold."""

import functools
import logging
from typing import Any

import gymnasium as gym

from rollcast_actor.envs.inspection import any_member_has, layers
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError

log = logging.getLogger("rollcast.actor")

_OBSERVATIONS = (gym.wrappers.NormalizeObservation, gym.wrappers.vector.NormalizeObservation)
_REWARDS = (gym.wrappers.NormalizeReward, gym.wrappers.vector.NormalizeReward)


def check_running_statistics(env: Any, spec: EnvSpec) -> None:
    """Raises if evaluation, an export or the reported returns could not match training.

    Statistics that are frozen with `update_running_mean = False` are the same everywhere. A run
    that was trained with such wrappers cannot do without them, so it only gets a warning.
    """
    name, vector = spec.id, isinstance(env, gym.vector.VectorEnv)
    running = any(isinstance(x, _OBSERVATIONS) and x.update_running_mean for x in layers(env))
    if vector and any_member_has(env, "obs_rms"):
        running = running or any(env.unwrapped.call("update_running_mean"))
    if spec.legacy:
        if running:
            _warn_once(name)
        return
    if running:
        raise UsageError(
            f"{name} uses Gymnasium's NormalizeObservation. Each env would keep its own "
            "statistics, and evaluation and exports would start without them, so the policy would "
            "score far worse there than in training. Remove that wrapper, and any clipping of its "
            "output: Rollcast normalises observations itself (model.normalize_observations), and "
            "saves the statistics with the weights."
        )
    if vector and any_member_has(env, "return_rms"):
        raise UsageError(
            f"{name} is a vector of envs that each use Gymnasium's NormalizeReward, which hides "
            "their true returns. Remove that wrapper, since Rollcast scales returns itself, or "
            "put gymnasium.wrappers.vector.NormalizeReward around the vector env."
        )


@functools.cache
def _warn_once(name: str) -> None:
    log.warning(
        "%s uses Gymnasium's NormalizeObservation, whose statistics are not saved. The policy may "
        "score far worse than in training until they have settled. Train a new run without it.",
        name,
    )


def reward_normalizer(env: Any) -> Any:
    """Returns the innermost NormalizeReward of a plain or vector env, or None."""
    return next((x for x in reversed(list(layers(env))) if isinstance(x, _REWARDS)), None)
