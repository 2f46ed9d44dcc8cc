"""Gymnasium vector envs, under any of their autoreset modes."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from rollcast_actor.envs.group import EnvGroup
from rollcast_actor.envs.spaces import batch_reader, read_leaf
from rollcast_common.spaces import Array, Arrays
from rollcast_common.steps import FIRST, MID, TERMINATED, TRUNCATED, Step


class VectorEnvs(EnvGroup):
    """Next-step autoreset is Rollcast's own step format.

    Under the other modes an ended env has two rows to report at once: its last and its next
    episode's first. The last rows then go ahead, as a step of their own slots alone.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        self._env = env
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._read_action = batch_reader(env.single_action_space)
        self._ended = np.zeros(0, np.intp)
        self._held_back: Step | None = None

    def reset(self, first_seed: int) -> Step:
        observation, _ = self._env.reset(seed=first_seed)
        self._ended, self._held_back = self._ended[:0], None
        self.tally.restart()
        reward, kind = np.zeros(self.slots, np.float32), np.full(self.slots, FIRST, np.uint8)
        return Step(self._read(observation), reward, kind)

    def step(self, action: Arrays) -> Step:
        if self._held_back:
            step, self._held_back = self._held_back, None
            return step
        observation, earned, terminated, truncated, info = self._env.step(self._read_action(action))
        reward = np.array(earned, np.float64).reshape(self.slots)
        kind = np.full(self.slots, MID, np.uint8)
        kind[np.asarray(truncated, bool)] = TRUNCATED
        kind[np.asarray(terminated, bool)] = TERMINATED
        if len(self._ended):
            kind[self._ended], reward[self._ended] = FIRST, 0
        (ended,) = (kind > MID).nonzero()
        step = Step(self._read(observation), reward.astype(np.float32), kind)

        if self._mode is AutoresetMode.NEXT_STEP:
            self.tally.add(reward, ended, reset_ticks=1)
            self._ended = ended
            return step
        self.tally.add(reward, ended, reset_ticks=0)
        return self._last_rows_first(step, ended, info) if len(ended) else step

    def close(self) -> None:
        self._env.close()

    def _last_rows_first(self, step: Step, ended: Array, info: dict[str, Any]) -> Step:
        if self._mode is AutoresetMode.SAME_STEP:
            final = info["final_obs"]
            last = {
                leaf.name: np.stack([read_leaf(final[index], leaf, keys) for index in ended])
                for leaf, keys in self._leaves
            }
        else:
            last = {name: rows[ended] for name, rows in step.observation.items()}
            observation, _ = self._env.reset(options={"reset_mask": step.kind > MID})
            step = dataclasses.replace(step, observation=self._read(observation))
        last_rows = Step(last, step.reward[ended], step.kind[ended], slots=ended.astype(np.int32))
        step.kind[ended], step.reward[ended] = FIRST, 0
        self._held_back = step
        return last_rows

    def _read(self, observation: Any) -> Arrays:
        slots = self.slots
        return {leaf.name: read_leaf(observation, leaf, keys, slots) for leaf, keys in self._leaves}
