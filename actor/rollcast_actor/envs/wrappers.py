"""Applies `env.wrappers` to one env, and looks inside the wrappers that the user has applied."""

import functools
import importlib.util
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, SupportsFloat, TypeAlias

import gymnasium as gym
import numpy as np

from rollcast_actor.envs.spaces import read_reward
from rollcast_common.envs.spec import EnvSpec, Wrapper, parse_wrappers
from rollcast_common.errors import BadValueError, UsageError, missing_extra, suggest
from rollcast_common.logs import log
from rollcast_common.user_code import references
from rollcast_common.user_code.values import decode

GYMNASIUM_VECTORS = (gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv)
_OBSERVATIONS = (gym.wrappers.NormalizeObservation, gym.wrappers.vector.NormalizeObservation)
_REWARDS = (gym.wrappers.NormalizeReward, gym.wrappers.vector.NormalizeReward)

Env: TypeAlias = gym.Env[Any, Any]
StepResult: TypeAlias = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]

RAW_RETURN = "rollcast_return"
"""The key in `info` of the episode's return so far, where wrappers have changed the rewards."""
BATCH_WRAPPERS = ("frame_stack", "scale_reward", "clip_reward")
"""The wrappers that a vector env or a multi-agent env can take. Its batch applies them."""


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


class _RawReturn(gym.Wrapper[Any, Any, Any, Any]):
    """Adds up the rewards of the env inside it, before the wrappers outside change them."""

    total: float | None = 0.0
    """The sum, or None if a reward of this episode was not one number."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self.total = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> StepResult:
        result = self.env.step(action)
        if self.total is not None:
            try:
                self.total += read_reward(result[1])
            except BadValueError:
                self.total = None
        return result


class _ReturnInInfo(gym.Wrapper[Any, Any, Any, Any]):
    """Puts the innermost sum into `info`. It is outermost, so that no wrapper can drop that."""

    def __init__(self, env: Env, sums: Sequence[_RawReturn]) -> None:
        super().__init__(env)
        self._sums = sums

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        return observation, {**info, RAW_RETURN: self._total()}

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = {**info, RAW_RETURN: self._total()}
        return observation, read_reward(reward), terminated, truncated, info

    def _total(self) -> float:
        for each in self._sums:
            if each.total is not None:
                return each.total
        return math.nan


class _FrameSkip(gym.Wrapper[Any, Any, Any, Any]):
    """Repeats each action, and sums the rewards."""

    def __init__(self, env: Env, frames: float) -> None:
        super().__init__(env)
        self._frames = int(frames)

    def step(self, action: Any) -> StepResult:
        total = 0.0
        for _ in range(self._frames):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += read_reward(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


class _AllowBacktracking(gym.Wrapper[Any, Any, Any, Any]):
    """Pays only for a new maximum of the summed reward, so that going back costs nothing."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._total = self._best = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._total += read_reward(reward)
        gain, self._best = max(0.0, self._total - self._best), max(self._best, self._total)
        return observation, gain, terminated, truncated, info


def _buttons(env: Env, combinations: list[list[str | int]]) -> Env:
    space = env.action_space
    if not isinstance(space, gym.spaces.MultiBinary) or len(space.shape) != 1:
        raise UsageError(f"The wrapper buttons needs a MultiBinary action, and this is {space}.")
    names = list(getattr(env.unwrapped, "buttons", None) or range(space.shape[0]))
    pressed = np.zeros((len(combinations), *space.shape), space.dtype)
    for row, combination in zip(pressed, combinations, strict=True):
        for button in combination:
            if button not in names:
                raise UsageError(f"The env has no button {button!r}. It has {names}.")
            row[names.index(button)] = 1
    choices: gym.Space[Any] = gym.spaces.Discrete(len(pressed))
    return gym.wrappers.TransformAction(env, lambda choice: pressed[choice].copy(), choices)


def _filter(env: Env, keys: list[Any], keep: bool) -> Env:
    """Keeps or drops keys of a Dict, paths like `sensors/name`, or positions in a Tuple or Box."""

    def narrow(space: Any, paths: list[list[str]]) -> tuple[Any, Callable[[Any], Any]]:
        children: dict[Any, Any]
        if isinstance(space, gym.spaces.Dict):
            children = dict(space.spaces)
        elif isinstance(space, gym.spaces.Tuple):
            children = dict(enumerate(space.spaces))
        elif isinstance(space, gym.spaces.Box) and len(space.shape) == 1:
            children = dict.fromkeys(range(space.shape[0]))
        else:
            children = {}
        known = [str(key) for key in children]
        for first, *_ in paths:
            if first not in known:
                raise UsageError(f"The observation has no part {first!r}.{suggest(first, known)}")
        parts = {}
        for key, child in children.items():
            below = [rest for first, *rest in paths if first == str(key)]
            if below and all(below):
                parts[key] = narrow(child, below)
            elif bool(below) == keep:
                parts[key] = child, lambda value: value
        if isinstance(space, gym.spaces.Box):
            index: list[Any] = list(parts)
            box = gym.spaces.Box(space.low[index], space.high[index], dtype=space.dtype.type)
            return box, lambda value: np.asarray(value)[index]
        if isinstance(space, gym.spaces.Tuple):
            narrowed = gym.spaces.Tuple([child for child, _ in parts.values()])
            return narrowed, lambda value: tuple(f(value[key]) for key, (_, f) in parts.items())
        named = gym.spaces.Dict([(key, child) for key, (child, _) in parts.items()])
        return named, lambda value: {key: read(value[key]) for key, (_, read) in parts.items()}

    paths = [[part.strip("[]") for part in str(key).split("/")] for key in keys]
    space, read = narrow(env.observation_space, paths)
    return gym.wrappers.TransformObservation(env, read, space)


def _require_image(env: Env, name: str, dimensions: tuple[int, ...]) -> None:
    space = env.observation_space
    if not (
        isinstance(space, gym.spaces.Box)
        and space.dtype == np.uint8
        and len(space.shape) in dimensions
    ):
        raise UsageError(f"The wrapper {name} needs one uint8 picture, channels last, not {space}.")


def _resize(env: Env, size: list[float]) -> Env:
    _require_image(env, "resize", (2, 3))
    if not importlib.util.find_spec("cv2"):
        raise missing_extra("The wrapper resize", "OpenCV", "images")
    return gym.wrappers.ResizeObservation(env, (int(size[0]), int(size[1])))


def _grey(env: Env, _: None) -> Env:
    _require_image(env, "grey", (3,))
    return gym.wrappers.GrayscaleObservation(env)


def _map_reward(env: Env, change: Callable[[float], float]) -> Env:
    return gym.wrappers.TransformReward(env, lambda reward: change(read_reward(reward)))


_BUILT_IN: dict[str, Callable[[Env, Any], Env]] = {
    "resize": _resize,
    "grey": _grey,
    "keep": lambda env, keys: _filter(env, keys, keep=True),
    "drop": lambda env, keys: _filter(env, keys, keep=False),
    "frame_skip": _FrameSkip,
    # Frames are stacked where the policy runs, so this is only declared in the spaces.
    "frame_stack": lambda env, _: env,
    "scale_reward": lambda env, by: _map_reward(env, lambda reward: reward * by),
    "clip_reward": lambda env, to: _map_reward(env, lambda r: min(max(r, to[0]), to[1])),
    "buttons": _buttons,
    "allow_backtracking": lambda env, _: _AllowBacktracking(env),
    "horizon": lambda env, steps: gym.wrappers.TimeLimit(env, int(steps)),
}


def transform_reward(reward: Any, wrappers: Sequence[Wrapper]) -> Any:
    """Returns a reward, or an array of rewards, as these `BATCH_WRAPPERS` change it."""
    for name, argument in wrappers:
        if name == "scale_reward":
            reward = reward * argument
        elif name == "clip_reward":
            low, high = argument
            many = isinstance(reward, np.ndarray)  # numpy would be slow for a single number.
            reward = reward.clip(low, high) if many else min(max(reward, low), high)
    return reward


def only_batch_wrappers(spec: EnvSpec) -> bool:
    return all(name in BATCH_WRAPPERS for name, _ in parse_wrappers(spec.wrappers))


def batch_wrappers(spec: EnvSpec, why: str) -> list[Wrapper]:
    """Returns the spec's wrappers, or raises, saying `why`, if they are not `BATCH_WRAPPERS`."""
    wrappers = parse_wrappers(spec.wrappers)
    for name, _ in wrappers:
        if name not in BATCH_WRAPPERS:
            raise UsageError(
                f"{spec.id} {why}, so it cannot take the wrapper {name}. It can "
                f"take {', '.join(BATCH_WRAPPERS)}; for the rest, use its own kwargs."
            )
    return wrappers


def wrap(env: Env, wrappers: Sequence[Wrapper], legacy: bool = False) -> Env:
    """Returns the env inside its wrappers, of which the first is the innermost.

    The reported return is the env's own. If its rewards are not numbers, it is that of the first of
    the user's wrappers that makes numbers of them.
    """
    sums = []
    if not legacy and (normalizer := reward_normalizer(env)):
        normalizer.env = _RawReturn(normalizer.env)
        sums.append(normalizer.env)
    elif wrappers:
        sums.append(env := _RawReturn(env))
    for name, argument in wrappers:
        if name in _BUILT_IN:
            env = _BUILT_IN[name](env, argument)
        else:
            sums.append(env := _RawReturn(references.resolve(name)(env, **decode(argument))))
    return _ReturnInInfo(env, sums) if sums else env
