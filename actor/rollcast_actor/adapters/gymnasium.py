"""Steps ordinary Gymnasium envs, and holds what all single-agent batches share."""

import random
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast_actor.envs.batch import AgentGroup, EnvBatch, EnvEpisode, SingleAgentEpisodeLog, Steps
from rollcast_actor.envs.faults import RestartPolicy
from rollcast_actor.envs.masks import late_mask_error
from rollcast_actor.envs.seeding import GlobalRandom, seed_spaces
from rollcast_actor.envs.spaces import GymSpaces, read_leaf, read_rewards, row_reader
from rollcast_actor.envs.wrappers import RAW_RETURN
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_common.data.gym_spaces import ACTION_MASK
from rollcast_common.data.spaces import Array, Arrays
from rollcast_common.data.steps import FIRST, MID, TERMINATED, TRUNCATED, Step
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.envs.spec import DEFAULT_POLICY
from rollcast_common.errors import BadValueError, UsageError


class SingleAgentEnvBatch(AgentGroup, EnvBatch):
    """A batch that is its own only group, with one slot for each env."""

    episodes: SingleAgentEpisodeLog

    def __init__(
        self,
        name: str,
        slots: int,
        spaces: GymSpaces,
        curriculum: CurrentLesson | None,
        legacy: bool,
    ) -> None:
        super().__init__(name, slots, spaces, legacy)
        self.count = slots
        self.groups = [self]
        self.episodes = SingleAgentEpisodeLog(slots)
        self._curriculum = curriculum or CurrentLesson()
        self._rng = random.Random()
        self._global_random = GlobalRandom()

    @abstractmethod
    def reset(self, first_seed: int) -> Step: ...

    @abstractmethod
    def step(self, action: Arrays) -> Step: ...

    def reset_groups(self, first_seed: int) -> Steps:
        self._global_random.seed(first_seed)
        return {0: self.reset(first_seed)}

    def step_groups(self, actions: dict[int, Arrays]) -> Steps:
        self._global_random.use()
        return {0: self.step(actions[0])}

    def take_env_episodes(self, max_steps: int) -> list[EnvEpisode]:
        taken = self.episodes.take()
        ended = zip(taken.slots, taken.returns, taken.lengths, strict=True)
        cut = ((slot, *so_far) for slot, so_far in self.episodes.running(max_steps).items())
        return [EnvEpisode(slot, {"": total}, length) for slot, total, length in (*ended, *cut)]

    def episode_length(self, env: int) -> int:
        return self.episodes.length(env)

    def check_policies(self, names: Collection[str]) -> None:
        if others := set(names) - {DEFAULT_POLICY}:
            raise UsageError(
                f"{self.name} has one agent, whose policy is {DEFAULT_POLICY}, so nobody would "
                f"use policies.{min(others)}."
            )


class PlainEnvBatch(SingleAgentEnvBatch):
    """Steps envs one after another, as `SyncVectorEnv` does, but with much less overhead.

    With `restarts`, an env that raises is replaced by `rebuild`, and the others go on.
    """

    def __init__(
        self,
        envs: Sequence[gym.Env[Any, Any]],
        name: str = "the env",
        restarts: RestartPolicy | None = None,
        rebuild: Callable[[gym.Env[Any, Any]], gym.Env[Any, Any]] | None = None,
        curriculum: CurrentLesson | None = None,
        legacy: bool = False,
    ) -> None:
        spaces = envs[0].observation_space, envs[0].action_space
        super().__init__(name, len(envs), spaces, curriculum, legacy)
        self.envs: list[gym.Env[Any, Any]] = list(envs)
        self.metadata = envs[0].metadata
        self._restarts = restarts
        self._rebuild = rebuild
        self._global_random = GlobalRandom(envs[0])
        self._read_actions = row_reader(envs[0].action_space)
        self._observation = {leaf.name: leaf.zeros(len(envs)) for leaf, _ in self._leaves}
        self._infos: list[dict[str, Any]] = [{}] * len(envs)
        self._observed_masks: list[Any] = [None] * len(envs)
        self._ended: list[int] = []
        self._return_in_info = False

    def reset(self, first_seed: int) -> Step:
        self._rng.seed(first_seed)
        for index in range(self.slots):
            HEARTBEAT.env = index
            try:
                result = self._reset_env(index, first_seed + index)
            except Exception as error:
                result = self._restart_env(index, error)
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
                raise BadValueError("reset should return (observation, info), as in Gymnasium")
            self._infos[index] = result[1]
            self._write_observation(index, result[0])
        HEARTBEAT.env = None
        self.declare_masks(any(ACTION_MASK in info for info in self._infos))
        self._return_in_info = RAW_RETURN in self._infos[0]
        self._ended = []
        self.episodes.restart(slice(None))
        return self._make_step(np.zeros(self.slots), np.full(self.slots, FIRST, np.uint8))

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
        heartbeat, restarted, lesson = HEARTBEAT, [], self._curriculum.lesson

        for index, env in enumerate(self.envs):
            heartbeat.env = index
            try:
                if kinds[index] == FIRST:
                    obs, infos[index] = self._reset_env(index, None) if lesson else env.reset()
                else:
                    result = env.step(actions[index])
                    obs, rewards[index], terminated, truncated, infos[index] = result
                    if terminated or truncated:
                        kinds[index] = TERMINATED if terminated else TRUNCATED
                        ended.append(index)
            except Exception as error:
                # A FIRST row cuts the episode short, and no terminal is learned from that.
                obs, infos[index] = self._restart_env(index, error)
                kinds[index], rewards[index] = FIRST, 0.0
                restarted.append(index)
            if type(obs) is ndarray and obs.shape == shape:
                rows[index] = obs
            else:
                self._write_observation(index, obs)

        heartbeat.env = None
        if self._refuses_masks and ACTION_MASK in (infos[0] or ()) and kinds[0] <= MID:
            raise late_mask_error()
        reward = read_rewards(rewards, self.slots)
        returns = [info[RAW_RETURN] for info in infos] if self._return_in_info else None
        self.episodes.add(reward, np.array(ended, np.intp), 1, returns)
        if restarted:
            self.episodes.restart(restarted)
        if ended and self._restarts:
            self._restarts.clear()
        return self._make_step(reward, np.frombuffer(kinds, np.uint8))

    def info(self, slot: int, last: bool) -> dict[str, Any]:
        return self._infos[slot]

    def env(self, slot: int) -> Any:
        return self.envs[slot]

    def _restart_env(self, index: int, error: Exception) -> Any:
        """Builds the env anew until it can be reset, and returns the result of that reset."""
        if isinstance(error, BadValueError) or not (self._restarts and (rebuild := self._rebuild)):
            raise error

        def restart() -> Any:
            self.envs[index] = rebuild(self.envs[index])
            return self._reset_env(index, self._rng.getrandbits(31))

        return self._restarts.retry((self, index), self.name, error, restart)

    def _reset_env(self, index: int, seed: int | None) -> Any:
        if seed is not None:
            # An env may play an opponent with `self.action_space.sample()`.
            seed_spaces(self.envs[index], seed)
        if not (lesson := self._curriculum.lesson):
            return self.envs[index].reset(seed=seed)
        self.episodes.set_lesson(lesson.revision, index)
        return self.envs[index].reset(seed=seed, options=lesson.draw(self._rng))

    def _write_observation(self, index: int, observation: Any) -> None:
        for leaf, keys in self._leaves:
            self._observation[leaf.name][index] = read_leaf(observation, leaf, keys)
        if self.mask_in_observation:
            self._observed_masks[index] = observation.get(ACTION_MASK)

    def _make_step(self, reward: Array, kind: Array) -> Step:
        step = Step(self._observation, reward.astype(np.float32), kind)
        if self.spaces.masked:
            in_info = [info.get(ACTION_MASK) for info in self._infos]
            masks = self._observed_masks if self.mask_in_observation else in_info
            step.mask = self._mask_reader.read_rows(masks, kind)
        return step
