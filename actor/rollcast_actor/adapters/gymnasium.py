"""Ordinary Gymnasium envs, stepped one after another in this process."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast_actor.envs.batch import RAW_RETURN, SingleAgentEnvBatch
from rollcast_actor.envs.masks import ACTION_MASK
from rollcast_actor.envs.restarts import RestartPolicy
from rollcast_actor.envs.seeding import GlobalRandom, seed_spaces
from rollcast_actor.envs.spaces import read_leaf, read_rewards, row_reader
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_common.data.spaces import Array, Arrays
from rollcast_common.data.steps import FIRST, MID, TERMINATED, TRUNCATED, Step
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.errors import BadValueError


class PlainEnvBatch(SingleAgentEnvBatch):
    """Does the job of Gymnasium's `SyncVectorEnv`, whose own work is much beside a cheap env's."""

    def __init__(
        self,
        envs: Sequence[gym.Env[Any, Any]],
        name: str = "the env",
        restarts: RestartPolicy | None = None,
        rebuild: Callable[[gym.Env[Any, Any]], gym.Env[Any, Any]] | None = None,
        curriculum: CurrentLesson | None = None,
    ) -> None:
        """With `restarts`, an env that raises is replaced by `rebuild`, and the others go on."""
        super().__init__(name, len(envs), envs[0].observation_space, envs[0].action_space)
        self.envs = list(envs)
        self._restarts = restarts
        self._rebuild = rebuild
        self._curriculum = curriculum or CurrentLesson()
        self._rng = random.Random()
        self._global_random = GlobalRandom(envs[0])
        self.metadata = envs[0].metadata
        self._read_actions = row_reader(self._action_space)
        self._observation = {leaf.name: leaf.zeros(len(envs)) for leaf, _ in self._leaves}
        self._infos: list[dict[str, Any]] = [{}] * len(envs)
        self._observed_masks: list[Any] = [None] * len(envs)
        self._ended: list[int] = []
        self._scored = False

    def reset(self, first_seed: int) -> Step:
        self._rng.seed(first_seed)
        for index in range(self.slots):
            HEARTBEAT.env = index
            try:
                result = self._reset_one(index, first_seed + index)
            except Exception as error:
                result = self._replace(index, error)
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
                raise BadValueError("reset should return (observation, info), as in Gymnasium")
            self._infos[index] = result[1]
            self._write(index, result[0])
        HEARTBEAT.env = None
        self._look_for_mask(*self._infos)
        self._scored = RAW_RETURN in self._infos[0]
        self._ended = []
        self.episodes.restart()
        return self._report(np.zeros(self.slots), np.full(self.slots, FIRST, np.uint8))

    def step(self, action: Arrays) -> Step:
        actions = self._read_actions(action)
        rewards: list[Any] = [0.0] * self.slots
        kinds, infos = bytearray([MID]) * self.slots, self._infos
        for index in self._ended:
            kinds[index] = FIRST
        self._ended = ended = []
        # An observation that is one array of the right shape, as most are, is copied in line.
        leaf, keys = self._leaves[0]
        rows, ndarray = self._observation[leaf.name], np.ndarray
        shape = None if keys else leaf.shape
        heartbeat, replaced, taught = HEARTBEAT, [], self._curriculum.lesson is not None

        for index, env in enumerate(self.envs):
            heartbeat.env = index
            try:
                if kinds[index] == FIRST:
                    seen, infos[index] = self._reset_one(index, None) if taught else env.reset()
                else:
                    result = env.step(actions[index])
                    seen, rewards[index], terminated, truncated, infos[index] = result
                    if terminated or truncated:
                        kinds[index] = TERMINATED if terminated else TRUNCATED
                        ended.append(index)
            except Exception as error:
                # A FIRST row cuts the life short, and no terminal is learned from that.
                seen, infos[index] = self._replace(index, error)
                kinds[index], rewards[index] = FIRST, 0.0
                replaced.append(index)
            if type(seen) is ndarray and seen.shape == shape:
                rows[index] = seen
            else:
                self._write(index, seen)

        heartbeat.env = None
        if self._expects_no_mask and ACTION_MASK in (infos[0] or ()) and kinds[0] <= MID:
            raise self._late_mask()
        reward = read_rewards(rewards, self.slots)
        returns = [info[RAW_RETURN] for info in infos] if self._scored else None
        self.episodes.add(reward, np.array(ended, np.intp), 1, returns)
        if replaced:
            self.episodes.drop(replaced)
        if ended and self._restarts:
            self._restarts.clear()
        return self._report(reward, np.frombuffer(kinds, np.uint8))

    def info(self, slot: int, last: bool) -> dict[str, Any]:
        return self._infos[slot]

    def env(self, slot: int) -> Any:
        return self.envs[slot]

    def render(self) -> Any:
        return self.envs[0].render()

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _replace(self, index: int, error: Exception) -> Any:
        """Build the env anew until it can be reset, and return what that gave."""
        if isinstance(error, BadValueError) or not (self._restarts and (rebuild := self._rebuild)):
            raise error

        def again() -> Any:
            self.envs[index] = rebuild(self.envs[index])
            return self._reset_one(index, self._rng.getrandbits(31))

        return self._restarts.retry((self, index), self.name, error, again)

    def _reset_one(self, index: int, seed: int | None) -> Any:
        if seed is not None:
            # An env may play an opponent with `self.action_space.sample()`.
            seed_spaces(self.envs[index], seed)
        if not (lesson := self._curriculum.lesson):
            return self.envs[index].reset(seed=seed)
        self.episodes.begin_under(lesson.revision, index)
        return self.envs[index].reset(seed=seed, options=lesson.draw(self._rng))

    def _write(self, index: int, observation: Any) -> None:
        for leaf, keys in self._leaves:
            self._observation[leaf.name][index] = read_leaf(observation, leaf, keys)
        if self._mask_observed:
            self._observed_masks[index] = observation.get(ACTION_MASK)

    def _report(self, reward: Array, kind: Array) -> Step:
        step = Step(self._observation, reward.astype(np.float32), kind)
        if self.spaces.masked:
            from_info = [info.get(ACTION_MASK) for info in self._infos]
            step.mask = self._read_masks(
                self._observed_masks if self._mask_observed else from_info, kind
            )
        return step
