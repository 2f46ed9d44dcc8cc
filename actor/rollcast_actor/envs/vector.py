"""Gymnasium vector envs, under any of their autoreset modes."""

import random
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv

from rollcast_actor.envs.group import ACTION_MASK, RAW_RETURN, EnvGroup
from rollcast_actor.envs.spaces import batch_reader, read_leaf
from rollcast_common.lessons import Syllabus
from rollcast_common.spaces import Array, Arrays
from rollcast_common.steps import FIRST, MID, TERMINATED, TRUNCATED, Step
from rollcast_common.wrappers import Wrapper


class VectorEnvs(EnvGroup):
    """Next-step autoreset is Rollcast's own step format.

    Under the other modes an ended env has two rows to report at once: its last and its next
    episode's first. The last rows then go ahead, as a step of their own slots alone.
    """

    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        name: str = "the env",
        wrappers: Sequence[Wrapper] = (),
        syllabus: Syllabus | None = None,
    ) -> None:
        """With a `syllabus`, the env must leave its resets to the caller."""
        super().__init__(name, env.num_envs, env.single_observation_space, env.single_action_space)
        self._env = env
        self.metadata = env.metadata
        self._wrappers = list(wrappers)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._read_action = batch_reader(env.single_action_space)
        self._all_mid = np.full(self.slots, MID, np.uint8)
        self._ended = np.zeros(0, np.intp)
        self._held_back: Step | None = None
        self._syllabus = syllabus or Syllabus()
        self._chance = random.Random()
        self._stepping = False
        self._info: dict[str, Any] = {}
        self._reset_infos: dict[int, dict[str, Any]] = {}

    def reset(self, first_seed: int) -> Step:
        self._chance.seed(first_seed)
        options = self._options(slice(None)) or None
        observation, info = self._env.reset(seed=first_seed, options=options)
        self._look_for_mask(info)
        self._info, self._reset_infos = info, {}
        self._ended, self._held_back = self._ended[:0], None
        self.tally.restart()
        reward, kind = np.zeros(self.slots), np.full(self.slots, FIRST, np.uint8)
        return self._report(observation, reward, kind, info)

    def step(self, action: Arrays) -> Step:
        if self._held_back:
            step, self._held_back = self._held_back, None
            return step
        self._stepping = True
        observation, earned, terminated, truncated, info = self._env.step(self._read_action(action))
        self._stepping, self._info, self._reset_infos = False, info, {}
        reward = np.array(earned, np.float64).reshape(self.slots)
        kind = self._all_mid.copy()
        kind[np.asarray(truncated, bool)] = TRUNCATED
        kind[np.asarray(terminated, bool)] = TERMINATED
        if len(self._ended):
            kind[self._ended], reward[self._ended] = FIRST, 0
        (ended,) = (kind > MID).nonzero()
        self._count(reward, kind, ended, info)
        for name, argument in self._wrappers:
            if name == "scale_reward":
                reward *= argument
            elif name == "clip_reward":
                reward = np.where(kind == FIRST, 0, reward.clip(*argument))

        if self._mode is AutoresetMode.NEXT_STEP:
            self._ended = ended
        elif len(ended):
            return self._last_rows_first(observation, reward, kind, info)
        return self._report(observation, reward, kind, info)

    def info(self, slot: int, last: bool) -> dict[str, Any]:
        if last:
            return _info_row(self._info.get("final_info", self._info), slot)
        return _info_row(self._reset_infos.get(slot, self._info), slot)

    def render(self) -> Any:
        pictures = self._env.render()
        return None if pictures is None else pictures[0]

    def close(self) -> None:
        # After an interrupted step, an orderly close would wait for replies that were already read.
        if self._stepping and isinstance(self._env, AsyncVectorEnv):
            with warnings.catch_warnings(action="ignore"):
                self._env.close(terminate=True)
        self._env.close()

    def _options(self, slots: slice | Array) -> dict[str, Any]:
        """Envs that are reset together share one draw, since a vector env takes no more."""
        if not (lesson := self._syllabus.lesson):
            return {}
        self.tally.begin_under(lesson.revision, slots)
        return lesson.draw(self._chance)

    def _count(self, reward: Array, kind: Array, ended: Array, info: dict[str, Any]) -> None:
        reset_ticks = int(self._mode is AutoresetMode.NEXT_STEP)
        self.tally.add(reward, ended, reset_ticks, info.get(RAW_RETURN))

    def _last_rows_first(
        self, observation: Any, reward: Array, kind: Array, info: dict[str, Any]
    ) -> Step:
        ended = np.flatnonzero(kind > MID).astype(np.int32)
        if self._mode is AutoresetMode.SAME_STEP:
            final = info["final_obs"]
            last = {
                leaf.name: np.stack([read_leaf(final[index], leaf, keys) for index in ended])
                for leaf, keys in self._leaves
            }
        else:
            last = {name: rows[ended] for name, rows in self._read(observation).items()}
            observation, reset_info = self._env.reset(
                options=self._options(ended) | {"reset_mask": kind > MID}
            )
            self._reset_infos = dict.fromkeys(ended.tolist(), reset_info)
            if ACTION_MASK in info:
                info[ACTION_MASK][ended] = reset_info[ACTION_MASK][ended]
        mask = self._read_masks([], kind[ended]) if self.spaces.masked else None
        last_rows = Step(last, reward[ended].astype(np.float32), kind[ended], mask, ended)
        kind[ended], reward[ended] = FIRST, 0
        self._held_back = self._report(observation, reward, kind, info)
        return last_rows

    def _report(self, observation: Any, reward: Array, kind: Array, info: dict[str, Any]) -> Step:
        step = Step(self._read(observation), reward.astype(np.float32), kind)
        if self.spaces.masked:
            masks = (observation if self._mask_observed else info).get(ACTION_MASK)
            # Gymnasium marks, under this key, the envs whose info had a mask.
            given = info.get(f"_{ACTION_MASK}") if not self._mask_observed else None
            rows = [
                None if given is not None and not given[i] else _row(masks, i)
                for i in range(self.slots)
            ]
            step.mask = self._read_masks(rows, kind)
        return step

    def _read(self, observation: Any) -> Arrays:
        slots = self.slots
        return {leaf.name: read_leaf(observation, leaf, keys, slots) for leaf, keys in self._leaves}


def _info_row(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Gymnasium marks the envs that have a key under the same key with an underscore."""
    row = {}
    for key, values in info.items():
        marks = info.get(f"_{key}")
        if str(key).startswith("_") or (marks is not None and not marks[index]):
            continue
        if isinstance(values, Mapping):
            row[key] = _info_row(values, index)
        else:
            row[key] = values[index] if np.ndim(values) else values
    return row


def _row(batch: Any, index: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _row(part, index) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_row(part, index) for part in batch)
    return None if batch is None else batch[index]
