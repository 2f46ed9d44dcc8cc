"""Steps Gymnasium vector envs, under any of their autoreset modes."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv, VectorWrapper

from rollcast_actor.adapters.foreign.vectors import NumpyVector, array_converter, to_numpy
from rollcast_actor.adapters.gymnasium import SingleAgentEnvBatch
from rollcast_actor.envs.masks import MASK_METHOD, late_mask_error, mask_method_owner
from rollcast_actor.envs.seeding import GlobalRandom
from rollcast_actor.envs.spaces import batch_reader, read_leaf, read_rewards
from rollcast_actor.envs.wrappers import (
    GYMNASIUM_VECTORS,
    RAW_RETURN,
    any_member_has,
    layers,
    reward_normalizer,
    transform_reward,
)
from rollcast_common.data.gym_spaces import ACTION_MASK
from rollcast_common.data.spaces import Array, Arrays
from rollcast_common.data.steps import FIRST, MID, TERMINATED, TRUNCATED, Step
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.envs.spec import Wrapper

Info: TypeAlias = dict[str, Any]


class VectorEnvBatch(SingleAgentEnvBatch):
    """Steps one vector env. With a `curriculum`, that env must leave its resets to the caller.

    Next-step autoreset matches Rollcast's step format. Under the other modes, an env that ends has
    two rows to report at once: its last, and its next episode's first. The last rows then go ahead,
    as a step of their own slots alone.
    """

    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        name: str = "the env",
        wrappers: Sequence[Wrapper] = (),
        curriculum: CurrentLesson | None = None,
        legacy: bool = False,
    ) -> None:
        spaces = env.single_observation_space, env.single_action_space
        super().__init__(name, env.num_envs, spaces, curriculum, legacy)
        self._env = env
        self.metadata = env.metadata
        self._wrappers = list(wrappers)
        self._mode = autoreset_mode(env)
        self._read_action = batch_reader(env.single_action_space)
        self._all_mid = np.full(self.slots, MID, np.uint8)
        self._ended = np.zeros(0, np.intp)
        self._pending_step: Step | None = None
        self._stepping = False
        self._info: dict[str, Any] = {}
        self._reset_infos: dict[int, dict[str, Any]] = {}
        self._global_random = GlobalRandom(env)
        self._call_mask_method = None if legacy else _mask_method(env)
        self._raw: _RawRewards | None = None
        if not legacy and (normalizer := reward_normalizer(env)):
            self._raw = normalizer.env = _RawRewards(normalizer.env)
        if isinstance(env.unwrapped, GYMNASIUM_VECTORS):
            _keep_fractions_in_info(env.unwrapped)

    def reset(self, first_seed: int) -> Step:
        self._rng.seed(first_seed)
        options = self._lesson_options(slice(None)) or None
        seed: int | None = first_seed
        if _is_envpool(self._env.unwrapped):
            self._env, seed = _reseed_envpool(self._env, first_seed), None
        observation, info = self._env.reset(seed=seed, options=options)
        if convert := array_converter(observation):
            self._env = NumpyVector(self._env, convert)
            observation, info = to_numpy((observation, info))
        if self.mask_in_observation or ACTION_MASK in info:
            self._call_mask_method = None
        self.declare_masks(bool(self._call_mask_method) or ACTION_MASK in info)
        self._info, self._reset_infos = info, {}
        self._ended, self._pending_step = self._ended[:0], None
        self.episodes.restart(slice(None))
        reward, kind = np.zeros(self.slots), np.full(self.slots, FIRST, np.uint8)
        return self._make_step(observation, reward, kind, info)

    def step(self, action: Arrays) -> Step:
        if self._pending_step:
            step, self._pending_step = self._pending_step, None
            return step
        self._stepping = True
        result = self._env.step(self._read_action(action))
        observation, rewards, terminated, truncated, info = result
        self._stepping, self._info, self._reset_infos = False, info, {}
        reward = read_rewards(rewards, self.slots)
        kind = self._all_mid.copy()
        kind[np.asarray(truncated, bool)] = TRUNCATED
        kind[np.asarray(terminated, bool)] = TERMINATED
        if len(self._ended):
            kind[self._ended], reward[self._ended] = FIRST, 0
        (ended,) = (kind > MID).nonzero()
        if self._refuses_masks and ACTION_MASK in info and not len(ended):
            raise late_mask_error()
        unscaled = np.where(kind == FIRST, 0, self._raw.latest) if self._raw else reward
        self._count_episodes(unscaled, kind, ended, info)
        if self._wrappers:
            reward = np.where(kind == FIRST, 0, transform_reward(reward, self._wrappers))

        if self._mode is AutoresetMode.NEXT_STEP:
            self._ended = ended
        elif len(ended):
            return self._last_rows_first(observation, reward, kind, info)
        return self._make_step(observation, reward, kind, info)

    def info(self, slot: int, last: bool) -> dict[str, Any]:
        if last:
            return _info_row(self._info.get("final_info", self._info), slot)
        return _info_row(self._reset_infos.get(slot, self._info), slot)

    def member_seeds(self) -> tuple[int, ...]:
        """Returns the seed of each env's `np_random`, if this is one of Gymnasium's own vectors."""
        inner = self._env.unwrapped
        return inner.np_random_seed if isinstance(inner, GYMNASIUM_VECTORS) else ()

    def render(self) -> Any:
        frames = self._env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        # After an interrupted step, an orderly close would wait for replies that were already read.
        if self._stepping and isinstance(self._env, AsyncVectorEnv):
            with warnings.catch_warnings(action="ignore"):
                self._env.close(terminate=True)
        self._env.close()

    def _lesson_options(self, slots: slice | Array) -> dict[str, Any]:
        """Draws the options for a reset. A vector env takes one set for all that it resets."""
        if not (lesson := self._curriculum.lesson):
            return {}
        self.episodes.set_lesson(lesson.revision, slots)
        return lesson.draw(self._rng)

    def _count_episodes(self, reward: Array, kind: Array, ended: Array, info: Info) -> None:
        reset_ticks = int(self._mode is AutoresetMode.NEXT_STEP)
        self.episodes.add(reward, ended, reset_ticks, info.get(RAW_RETURN))

    def _last_rows_first(self, observation: Any, reward: Array, kind: Array, info: Info) -> Step:
        ended = np.flatnonzero(kind > MID).astype(np.int32)
        if self._mode is AutoresetMode.SAME_STEP:
            final = info["final_obs"]
            last = {
                leaf.name: np.stack([read_leaf(final[index], leaf, keys) for index in ended])
                for leaf, keys in self._leaves
            }
            if self.mask_in_observation:
                masks = [final[i].get(ACTION_MASK) for i in ended.tolist()]
            else:
                masks = [_mask_in(info.get("final_info", {}), i) for i in ended.tolist()]
        else:
            masks = copy.deepcopy([self._mask_of(observation, info, i) for i in ended.tolist()])
            last = {name: rows[ended] for name, rows in self._read_observation(observation).items()}
            options = self._lesson_options(ended) | {"reset_mask": kind > MID}
            observation, reset_info = self._env.reset(options=options)
            self._reset_infos = dict.fromkeys(ended.tolist(), reset_info)
        mask = self._mask_reader.read_rows(masks, kind[ended]) if self.spaces.masked else None
        last_rows = Step(last, reward[ended].astype(np.float32), kind[ended], mask, ended)
        kind[ended], reward[ended] = FIRST, 0
        self._pending_step = self._make_step(observation, reward, kind, info)
        return last_rows

    def _make_step(self, observation: Any, reward: Array, kind: Array, info: Info) -> Step:
        step = Step(self._read_observation(observation), reward.astype(np.float32), kind)
        if self.spaces.masked:
            if self._call_mask_method:
                masks = list(self._call_mask_method())
            else:
                infos = (self._reset_infos.get(i, info) for i in range(self.slots))
                masks = [self._mask_of(observation, own, i) for i, own in enumerate(infos)]
            step.mask = self._mask_reader.read_rows(masks, kind)
        return step

    def _mask_of(self, observation: Any, info: Info, index: int) -> Any:
        if self.mask_in_observation:
            return row_of(observation.get(ACTION_MASK), index)
        return _mask_in(info, index)

    def _read_observation(self, observation: Any) -> Arrays:
        slots = self.slots
        return {leaf.name: read_leaf(observation, leaf, keys, slots) for leaf, keys in self._leaves}


def autoreset_mode(env: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


class _RawRewards(VectorWrapper):
    """Goes inside a NormalizeReward, and keeps the latest rewards as they were before it."""

    latest: Array

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self.latest = read_rewards(result[1], self.num_envs)
        return result


def _mask_method(env: Any) -> Callable[[], Any] | None:
    """Returns a function that gives each env's mask, if the envs have `action_masks()`."""
    if owner := mask_method_owner(env):
        method: Callable[[], Any] = getattr(owner, MASK_METHOD)
        return method
    in_members = any_member_has(env, MASK_METHOD)
    return partial(env.unwrapped.call, MASK_METHOD) if in_members else None


def _is_envpool(env: Any) -> bool:
    return any(kind.__module__.startswith("envpool.") for kind in type(env).__mro__)


def _reseed_envpool(vector: Any, seed: int) -> Any:
    """Builds EnvPool anew inside its wrappers, since it takes a seed only when it is built."""
    *wrappers, old = layers(vector)
    config = old.spec.config._replace(seed=seed)
    if getattr(config, "env_seed", None):
        config = config._replace(env_seed=[])
    new = type(old)(type(old.spec)(config))
    vars(new).update({key: value for key, value in vars(old).items() if key.startswith("_render")})
    old.close()
    if not wrappers:
        return new
    wrappers[-1].env = new
    return vector


def _keep_fractions_in_info(env: Any) -> None:
    """Makes a vector env widen the type of a key of `info` when a later env needs that.

    Gymnasium gives each key the first env's type, so 0 and 0.75 would become 0 and 0, and has no
    public way to change that.
    """
    add = env._add_info

    def add_info(infos: dict[str, Any], own: dict[str, Any], index: int) -> Any:
        for key in own.keys() & infos.keys():
            so_far, value = infos[key], own[key]
            numeric = isinstance(value, int | float | np.number | np.ndarray)
            if numeric and isinstance(so_far, np.ndarray):
                wider = np.promote_types(so_far.dtype, np.asarray(value).dtype)
                infos[key] = so_far.astype(wider, copy=False)
        return add(infos, own, index)

    env._add_info = add_info


def _mask_in(info: Mapping[str, Any], index: int) -> Any:
    """Returns one env's mask from a vector env's `info`, or None if that env gave none."""
    if ACTION_MASK not in info:
        return None
    wanted = {key: info.get(key) for key in (ACTION_MASK, f"_{ACTION_MASK}")}
    return _info_row(wanted, index).get(ACTION_MASK)


def _info_row(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Returns one env's `info`. Gymnasium marks the envs that have a `key` under `_key`."""
    row = {}
    for key, values in info.items():
        marks = info.get(f"_{key}")
        if str(key).startswith("_") or (marks is not None and not marks[index]):
            continue
        if isinstance(values, Mapping):
            row[key] = _info_row(values, index)
        elif isinstance(values, tuple) and key == ACTION_MASK:
            row[key] = row_of(values, index)
        else:
            row[key] = values[index] if np.ndim(values) else values
    return row


def row_of(batch: Any, index: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: row_of(part, index) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(row_of(part, index) for part in batch)
    return None if batch is None else batch[index]
