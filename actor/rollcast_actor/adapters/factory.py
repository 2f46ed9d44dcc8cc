"""Builds envs from a spec: one at a time, or in their own package's vector form."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registered
from gymnasium.vector import AutoresetMode

from rollcast_actor.adapters import atari
from rollcast_actor.adapters.pettingzoo import as_multi_agent_env
from rollcast_actor.adapters.registry import find_env
from rollcast_actor.adapters.vector import VectorEnvBatch, autoreset_mode
from rollcast_actor.envs.batch import EnvBatch
from rollcast_actor.envs.faults import close_envs
from rollcast_actor.envs.masks import with_mask_method
from rollcast_actor.envs.wrappers import (
    batch_wrappers,
    check_normalizers,
    only_batch_wrappers,
    wrap,
)
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.envs.spec import EnvSpec, parse_wrappers
from rollcast_common.errors import UsageError


def make_env(spec: EnvSpec, render: bool = False, **kwargs: Any) -> Any:
    """Returns a Gymnasium env inside its wrappers, a vector env, or a `MultiAgentEnv`."""
    HEARTBEAT.beats += 1
    if spec.id == "flatland" and spec.max_episode_steps and not spec.legacy:
        raise UsageError(
            "env.max_episode_steps would cut Flatland's episodes after a number of decisions, and "
            "lose their metrics. Set env.kwargs.horizon instead, which counts ticks."
        )
    env = _instantiate(spec, render, spec.kwargs | kwargs)
    if plain := isinstance(env, gym.Env) and not isinstance(env, gym.vector.VectorEnv):
        env = _without_mission(wrap(env, parse_wrappers(spec.wrappers), spec.legacy))
    with ExitStack() as on_refusal:
        on_refusal.callback(close_envs, [env], spec.id)
        check_normalizers(env, spec.id, spec.legacy)
        ready = with_mask_method(env, spec.id) if plain and not spec.legacy else env
        on_refusal.pop_all()
    return ready


def only_as_vector(spec: EnvSpec) -> bool:
    """True if training never builds this env by itself, but always as a vector env."""
    if isinstance(source := find_env(spec.id), Registered):
        return atari.is_atari(source) and only_batch_wrappers(spec)
    return _takes(source, "num_envs")


@dataclass(frozen=True)
class VectorFactory:
    """Builds batches that the env's own package steps as a vector."""

    spec: EnvSpec
    render: bool
    threads: int
    first_seed: int
    curriculum: CurrentLesson | None

    def is_available(self) -> bool:
        """True if the env has a vector form that suits the spec."""
        spec, source = self.spec, find_env(self.spec.id)
        if not isinstance(source, Registered):
            return _takes(source, "num_envs") and "num_envs" not in spec.kwargs
        if not only_batch_wrappers(spec):
            return False
        if atari.is_atari(source):
            return True
        entry = source.vector_entry_point
        if not entry or spec.vectorize != "auto" or self.render or self.curriculum:
            return False
        # A vector form need not take all the arguments that the plain one does.
        creator = entry if callable(entry) else gym.envs.registration.load_env_creator(entry)
        return all(_takes(creator, key, or_any=True) for key in spec.kwargs)

    def build(self, sizes: Sequence[int]) -> list[EnvBatch]:
        spec, source = self.spec, find_env(self.spec.id)
        if not isinstance(source, Registered):
            # Some vector envs, such as EnvPool's, take a seed only when they are built.
            seeded = _takes(source, "seed") and "seed" not in spec.kwargs
            seeds = itertools.accumulate(sizes[:-1], initial=self.first_seed)
            vectors = (
                make_env(spec, self.render, num_envs=size, **({"seed": seed} if seeded else {}))
                for size, seed in zip(sizes, seeds, strict=True)
            )
        elif atari.is_atari(source):
            self._check_resets(AutoresetMode.NEXT_STEP)
            return [atari.AtariEnvBatch(source, spec, n, self.threads, self.render) for n in sizes]
        else:
            limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
            kwargs: dict[str, Any] = spec.kwargs | limit
            vectors = (gym.make_vec(source, size, "vector_entry_point", **kwargs) for size in sizes)
        return list(map(self.adapt, vectors))

    def adapt(self, env: Any) -> EnvBatch:
        """Returns the batch for a vector env that is already built."""
        spec = self.spec
        if not isinstance(env, gym.vector.VectorEnv):
            raise UsageError(f"{spec.id} takes num_envs, so it should return a vector env.")
        self._check_resets(autoreset_mode(env))
        wrappers = batch_wrappers(spec, "is a vector env")
        return VectorEnvBatch(env, spec.id, wrappers, self.curriculum, spec.legacy)

    def _check_resets(self, mode: AutoresetMode) -> None:
        if self.curriculum and mode is not AutoresetMode.DISABLED:
            raise UsageError(
                f"{self.spec.id} is a vector env that resets its episodes by itself, so a "
                "curriculum's parameters cannot reach them. Build it with AutoresetMode.DISABLED, "
                "or as a plain env."
            )


def _instantiate(spec: EnvSpec, render: bool, kwargs: dict[str, Any]) -> Any:
    source, limit = find_env(spec.id), spec.max_episode_steps
    if render and (isinstance(source, Registered) or _takes(source, "render_mode", or_any=True)):
        kwargs["render_mode"] = "rgb_array"
    if isinstance(source, Registered):
        if atari.is_atari(source):
            atari.refuse_vector_options(spec)
        # Gymnasium's checker only warns. What matters is checked as each value is read.
        return gym.make(source, limit, disable_env_checker=True, **kwargs)
    env = source(**kwargs)
    if isinstance(env, gym.vector.VectorEnv):
        if limit:
            raise UsageError(
                f"env.max_episode_steps cannot be applied to the vector env of {spec.id}. "
                "Set the limit where that env is built."
            )
        return env
    if isinstance(env, gym.Env):
        return gym.wrappers.TimeLimit(env, limit) if limit else env
    if multi_agent := as_multi_agent_env(env):
        return multi_agent
    raise UsageError(
        f"{spec.id} should return a Gymnasium env, a vector env or a PettingZoo env, "
        f"not {env!r:.80}."
    )


def _without_mission(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """Drops MiniGrid's mission from the observation, since it is text."""
    space = env.observation_space
    if isinstance(space, gym.spaces.Dict) and type(space.get("mission")).__name__ == "MissionSpace":
        return gym.wrappers.FilterObservation(env, [key for key in space if key != "mission"])
    return env


def _takes(function: Callable[..., Any], name: str, or_any: bool = False) -> bool:
    """True if the function has this parameter, or, with `or_any`, takes any keyword."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # Built-in and extension types may have no signature.
        return False
    return name in parameters or (
        or_any and any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    )
