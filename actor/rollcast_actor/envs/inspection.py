"""Looks inside the wrappers of an env that the user has built."""

import functools
import logging
from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from rollcast_common.errors import UsageError

log = logging.getLogger("rollcast.actor")

GYMNASIUM_VECTORS = (gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv)
_OBSERVATIONS = (gym.wrappers.NormalizeObservation, gym.wrappers.vector.NormalizeObservation)
_REWARDS = (gym.wrappers.NormalizeReward, gym.wrappers.vector.NormalizeReward)


def layers(env: Any) -> Iterator[Any]:
    """Yields each wrapper of a plain or vector env, outermost first, and then the env itself."""
    yield env
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        env = env.env
        yield env


def any_member_has(vector: Any, attribute: str) -> bool:
    """True if one of Gymnasium's own vector envs holds an env or wrapper with this attribute."""
    inner = vector.unwrapped
    return isinstance(inner, GYMNASIUM_VECTORS) and any(inner.call("has_wrapper_attr", attribute))


def reward_normalizer(env: Any) -> Any:
    """Returns the innermost NormalizeReward of a plain or vector env, or None."""
    return next((x for x in reversed(list(layers(env))) if isinstance(x, _REWARDS)), None)


def check_normalizers(env: Any, name: str, legacy: bool) -> None:
    """Raises if a wrapper keeps running statistics, which no checkpoint would hold.

    Statistics that are frozen with `update_running_mean = False` are the same everywhere. A run
    that was trained with such wrappers cannot do without them, so it only gets a warning.
    """
    vector = isinstance(env, gym.vector.VectorEnv)
    running = any(isinstance(x, _OBSERVATIONS) and x.update_running_mean for x in layers(env))
    if vector and any_member_has(env, "obs_rms"):
        running = running or any(env.unwrapped.call("update_running_mean"))
    if legacy:
        if running:
            _warn_once(name)
    elif running:
        raise UsageError(
            f"{name} uses Gymnasium's NormalizeObservation. Each env would keep its own "
            "statistics, and evaluation and exports would start without them, so the policy would "
            "score far worse there than in training. Remove that wrapper, and any clipping of its "
            "output: Rollcast normalises observations itself (model.normalize_observations), and "
            "saves the statistics with the weights."
        )
    elif vector and any_member_has(env, "return_rms"):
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
