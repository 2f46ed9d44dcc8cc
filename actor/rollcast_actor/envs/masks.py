"""Reads action masks, in each of the forms in which envs give them."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from rollcast_actor.envs.wrappers import layers
from rollcast_common.data.gym_spaces import ACTION_MASK, find_leaves
from rollcast_common.data.spaces import Array
from rollcast_common.data.steps import MID, TRUNCATED
from rollcast_common.errors import BadValueError, UsageError, suggest

MASK_METHOD = "action_masks"
"""The method by which an env may give its mask instead, as in sb3-contrib."""


class MaskReader:
    """Turns one env's mask into one row of flags. The mask is flat, or nested like the action."""

    def __init__(self, action_space: gym.Space[Any], legacy: bool = False) -> None:
        self._space = action_space
        self._strict = not legacy
        self._choices = _choices(action_space)
        self._size = sum(self._choices)
        self._takes_flat = not (self._strict and _sorted_keys(action_space))

    def read(self, mask: Any) -> Array:
        """Returns one mask as flags. None, or a part that is missing, allows everything."""
        # Most masks are a plain array of flags, and this runs for each env at each step.
        plain = type(mask) is np.ndarray and mask.dtype.kind in "biu"
        if plain and self._takes_flat and mask.size == self._size:
            return mask.astype(bool).ravel()  # type: ignore[no-any-return]
        return np.concatenate(list(self._parts(mask, self._space, ACTION_MASK)))

    def read_rows(self, masks: Sequence[Any], kind: Array) -> Array:
        """Returns the flags for a whole step, given each row's mask and kind."""
        allowed, read = np.ones((len(kind), self._size), bool), self.read
        for row, (mask, row_kind) in enumerate(zip(masks, kind.tolist(), strict=True)):
            if mask is None:
                continue
            if row_kind <= MID:
                allowed[row] = read(mask)
            elif row_kind == TRUNCATED:
                # Q-learning bootstraps from the best action that is allowed here. But nobody acts
                # on a last row, so many envs leave its mask empty or malformed.
                with contextlib.suppress(BadValueError):
                    flags = read(mask)
                    empty = ~np.logical_or.reduceat(flags, np.cumsum([0, *self._choices[:-1]]))
                    allowed[row] = flags | np.repeat(empty, self._choices)
        return allowed

    def _parts(self, mask: Any, space: gym.Space[Any], name: str) -> Iterator[Array]:
        if mask is None:
            yield np.ones(count_choices(space), bool)
        elif isinstance(mask, Mapping) and isinstance(space, gym.spaces.Dict):
            if self._strict and (unknown := [key for key in mask if key not in space.spaces]):
                hint = suggest(str(unknown[0]), map(str, space.spaces))
                raise BadValueError(
                    f"{name} has the key {unknown[0]!r}, which the action lacks.{hint}"
                )
            for key, child in space.spaces.items():
                yield from self._parts(mask.get(key), child, f"{name}/{key}")
        elif isinstance(space, gym.spaces.Tuple) and _is_nested(mask) and len(mask) == len(space):
            for index, child in enumerate(space.spaces):
                yield from self._parts(mask[index], child, f"{name}/[{index}]")
        else:
            yield self._flat(mask, space, name)

    def _flat(self, mask: Any, space: gym.Space[Any], name: str) -> Array:
        if self._strict and (keys := _sorted_keys(space)):
            example = ", ".join(f'"{key}": [...]' for key in keys)
            raise BadValueError(
                f"{name} is flat, and the action is a Dict, whose keys Gymnasium sorts. The mask "
                "may follow that order or the one in which you wrote the keys. Nest it like the "
                f"action: {{{example}}}"
            )
        try:
            flags = np.concatenate([np.empty(0), *_arrays(mask)])
        except (TypeError, ValueError, RuntimeError):
            raise BadValueError(f"{name} should be flags, but is {mask!r:.80}") from None
        if flags.size != (size := count_choices(space)):
            raise BadValueError(f"{name} should have {size} flags, but has {flags.size}")
        # A mask that is meant to be added to logits, with 0 for allowed, would be read inverted.
        if not (flags >= 0).all():
            raise BadValueError(f"{name} should be 1 for allowed and 0 for forbidden, not {flags}")
        return flags > 0


def late_mask_error() -> BadValueError:
    return BadValueError(
        f"info has an {ACTION_MASK} now, but had none at the first reset, so the policy was "
        "built without masks. Return one from reset too"
    )


def count_choices(space: gym.Space[Any]) -> int:
    """Returns the number of flags in a mask for this action space."""
    return sum(_choices(space))


def _choices(space: gym.Space[Any]) -> list[int]:
    return [count for leaf, _ in find_leaves(space, "action") for count in leaf.choices()]


def _sorted_keys(space: gym.Space[Any]) -> list[Any]:
    """Returns the keys of a Dict's discrete parts, if Gymnasium may have changed their order."""
    if isinstance(space, gym.spaces.Dict):
        keys = [key for key, child in space.spaces.items() if count_choices(child)]
        comparable = len({isinstance(key, str) for key in space.spaces}) == 1
        if len(keys) > 1 and comparable and list(space.spaces) == sorted(space.spaces):
            return keys
        return next(filter(None, map(_sorted_keys, space.spaces.values())), [])
    children = space.spaces if isinstance(space, gym.spaces.Tuple) else ()
    return next(filter(None, map(_sorted_keys, children)), [])


def _is_nested(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))


def _arrays(mask: Any) -> Iterator[Array]:
    if _is_nested(mask):
        for part in mask:
            yield from _arrays(part)
    elif mask is not None:
        yield np.asarray(mask, np.float64).ravel()


class _MaskInInfo(gym.Wrapper[Any, Any, Any, Any]):
    """Calls `action_masks()` whenever an action is due, and puts the result into `info`."""

    def __init__(self, env: gym.Env[Any, Any], owner: Any) -> None:
        super().__init__(env)
        self._owner = owner

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        return observation, self._with_mask(info)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not (terminated or truncated):
            info = self._with_mask(info)
        return observation, reward, terminated, truncated, info

    def _with_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        if ACTION_MASK in info:
            return info
        return {**info, ACTION_MASK: getattr(self._owner, MASK_METHOD)()}


def with_mask_method(env: gym.Env[Any, Any], name: str) -> gym.Env[Any, Any]:
    """Returns the env, wrapped so that `info` has the result of any `action_masks()` method."""
    owner = mask_method_owner(env)
    space = env.observation_space
    observed = isinstance(space, gym.spaces.Dict) and ACTION_MASK in space.spaces
    if owner is None or observed or not count_choices(env.action_space):
        return env
    if owner.action_space != env.action_space:
        raise UsageError(
            f"{name} has {MASK_METHOD}() for the actions {owner.action_space}, and a wrapper "
            f"changes those to {env.action_space}. Give that wrapper its own {MASK_METHOD}()."
        )
    return _MaskInInfo(env, owner)


def mask_method_owner(env: Any) -> Any:
    """Returns the outermost layer of a plain or vector env that has `action_masks()`, or None."""
    return next((x for x in layers(env) if callable(getattr(x, MASK_METHOD, None))), None)
