"""Steps Atari games through ale-py's native vector env, with the standard preprocessing."""

import dataclasses
import inspect
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec as Registered

from rollcast_actor.adapters.vector import Info, VectorEnvBatch
from rollcast_actor.envs.wrappers import BATCH_WRAPPERS
from rollcast_common.data.spaces import Array, Arrays
from rollcast_common.data.steps import FIRST, MID, TERMINATED, Step
from rollcast_common.envs.spec import EnvSpec, Wrapper, parse_wrappers
from rollcast_common.errors import UsageError
from rollcast_common.user_code.values import decode

_FULL_SCREEN: dict[str, Any] = {"img_height": 210, "img_width": 160, "grayscale": False}


def is_atari(registered: Registered) -> bool:
    return str(registered.entry_point).startswith("ale_py")


def refuse_vector_options(spec: EnvSpec) -> None:
    """Raises if `env.kwargs` has an option that only Atari's vector env takes."""
    from ale_py.env import AtariEnv
    from ale_py.vector_env import AtariVectorEnv

    vector, plain = (inspect.signature(kind).parameters for kind in (AtariVectorEnv, AtariEnv))
    if options := [key for key in spec.kwargs if key in vector and key not in plain]:
        raise UsageError(
            f"env.kwargs.{options[0]} is an option of Atari's vector env, but with these wrappers "
            f"{spec.id} runs as plain envs. Drop the option, or keep only the wrappers "
            f"{', '.join(BATCH_WRAPPERS)}."
        )


class AtariEnvBatch(VectorEnvBatch):
    """Steps Atari games. By default it skips and stacks 4 grey 84x84 frames, and clips rewards.

    The emulator could stack and clip by itself. It is done here so that each frame is sent once and
    reported returns are the game's own.
    """

    def __init__(
        self, source: Registered, spec: EnvSpec, count: int, threads: int, render: bool
    ) -> None:
        from ale_py.vector_env import AtariVectorEnv

        options: dict[str, Any] = {
            "game": source.kwargs["game"],
            "repeat_action_probability": source.kwargs["repeat_action_probability"],
            "num_threads": min(threads, count),
            **decode(spec.kwargs),
        }
        if spec.max_episode_steps:
            frames = spec.max_episode_steps * options.get("frameskip", 4)
            options["max_num_frames_per_episode"] = frames
        # The emulator's own options would end, or seem to end, the game at each lost life.
        lives = [options.pop(key, False) for key in ("episodic_life", "life_loss_info")]
        self._lives_are_episodes = any(lives)
        # This only changes how the emulator reports the end of a game.
        options.pop("autoreset_mode", None)
        stack = options.pop("stack_num", 4)
        clip = [Wrapper("clip_reward", [-1, 1])] if options.pop("reward_clipping", True) else []
        options |= {"num_envs": count, "stack_num": 1, "reward_clipping": False}
        super().__init__(AtariVectorEnv(**options), spec.id, clip + parse_wrappers(spec.wrappers))
        (screen,) = self.spaces.observation
        stacked = dataclasses.replace(screen, shape=screen.shape[1:], stack=stack)
        self.spaces = dataclasses.replace(self.spaces, observation=(stacked,))
        self._lives = self._lives_before = np.zeros(count, np.int32)
        # The vector env cannot render, so a second one plays the same game in full size and colour.
        self._render_env = AtariVectorEnv(**options | _FULL_SCREEN) if render else None
        self._frame: Any = None
        self.metadata = {"render_fps": 60 / options.get("frameskip", 4)}

    def reset(self, first_seed: int) -> Step:
        if self._render_env:
            self._frame = self._render_env.reset(seed=first_seed)[0][0, 0]
        self._lives[:] = 0
        return super().reset(first_seed)

    def step(self, action: Arrays) -> Step:
        if self._pending_step:
            return super().step(action)
        if self._render_env:
            self._frame = self._render_env.step(action["action"].copy())[0][0, 0]
        step = super().step(action)
        lost = np.flatnonzero((self._lives < self._lives_before) & (step.kind == MID))
        if not (self._lives_are_episodes and len(lost)):
            return step
        # For training, one episode ends on this frame and the next begins on it. The game goes on.
        frames = {"observation": step.observation["observation"][lost]}
        kind = np.full(len(lost), TERMINATED, np.uint8)
        last_rows = Step(frames, step.reward[lost], kind, slots=lost.astype(np.int32))
        step.kind[lost], step.reward[lost] = FIRST, 0
        self._pending_step = step
        return last_rows

    def render(self) -> Any:
        return self._frame

    def _count_episodes(self, reward: Array, kind: Array, ended: Array, info: Info) -> None:
        self._lives_before, self._lives = self._lives, info["lives"].copy()
        super()._count_episodes(reward, kind, ended, info)

    def _read_observation(self, observation: Any) -> Arrays:
        return {"observation": observation[:, 0]}
