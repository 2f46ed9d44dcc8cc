"""Builds envs from a spec: one at a time, or in their own package's vector form."""

import itertools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registered
from gymnasium.vector import AutoresetMode

from rollcast_actor.adapters import atari
from rollcast_actor.adapters.calling import arguments_for, takes
from rollcast_actor.adapters.foreign import agents, dm, old_gym, vectors
from rollcast_actor.adapters.pettingzoo import ParallelAdapter, as_multi_agent_env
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
from rollcast_common.user_code.values import decode


def make_env(spec: EnvSpec, render: bool = False, index: int = 0, **kwargs: Any) -> Any:
    """Returns a Gymnasium env inside its wrappers, a vector env, or a `MultiAgentEnv`.

    `index` is the env's in the fleet, or that of a vector env's first.
    """
    HEARTBEAT.beats += 1
    if spec.id == "flatland" and spec.max_episode_steps and not spec.legacy:
        raise UsageError(
            "env.max_episode_steps would cut Flatland's episodes after a number of decisions, and "
            "lose their metrics. Set env.kwargs.horizon instead, which counts ticks."
        )
    env = _as_agents(_instantiate(spec, render, index, decode(spec.kwargs) | kwargs), spec)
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
    return takes(source, "num_envs")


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
            return takes(source, "num_envs") and "num_envs" not in spec.kwargs
        if not only_batch_wrappers(spec):
            return False
        if atari.is_atari(source):
            return True
        entry = source.vector_entry_point
        if not entry or spec.vectorize != "auto" or self.render or self.curriculum:
            return False
        # A vector form need not take all the arguments that the plain one does.
        creator = entry if callable(entry) else gym.envs.registration.load_env_creator(entry)
        return all(takes(creator, key, or_any=True) for key in spec.kwargs)

    def build(self, sizes: Sequence[int], indices: range) -> list[EnvBatch]:
        spec, source = self.spec, find_env(self.spec.id)
        if not isinstance(source, Registered):
            # Some vector envs, such as EnvPool's, take a seed only when they are built.
            seeded = takes(source, "seed") and "seed" not in spec.kwargs
            built = (
                make_env(
                    spec,
                    self.render,
                    indices[start],
                    num_envs=size,
                    **({"seed": self.first_seed + start} if seeded else {}),
                )
                for start, size in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
            )
        elif atari.is_atari(source):
            self._check_resets(AutoresetMode.NEXT_STEP)
            return [atari.AtariEnvBatch(source, spec, n, self.threads, self.render) for n in sizes]
        else:
            limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
            kwargs: dict[str, Any] = decode(spec.kwargs) | limit
            built = (gym.make_vec(source, size, "vector_entry_point", **kwargs) for size in sizes)
        return list(map(self.adapt, built))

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


def _instantiate(spec: EnvSpec, render: bool, index: int, kwargs: dict[str, Any]) -> Any:
    source, limit = find_env(spec.id), spec.max_episode_steps
    kwargs, mode = arguments_for(source, kwargs, index), "rgb_array" if render else None
    if render and (isinstance(source, Registered) or takes(source, "render_mode", or_any=True)):
        kwargs["render_mode"] = mode
    if isinstance(source, Registered):
        if atari.is_atari(source):
            atari.refuse_vector_options(spec)
        # Gymnasium's checker only warns. What matters is checked as each value is read.
        return gym.make(source, limit, disable_env_checker=True, **kwargs)
    env = source(**kwargs)
    if vectors.is_sb3_vector(env):
        env = vectors.SB3Vector(env)
    elif dm.is_dm_env(env) and not isinstance(env, gym.Env | gym.vector.VectorEnv):
        seeded = takes(source, "seed") and "seed" not in kwargs
        env = dm.from_dm_env(env, mode, (lambda s: source(**kwargs, seed=s)) if seeded else None)
    elif old_gym.is_old_gym(env):
        env = old_gym.from_old_gym(env, mode)
    if isinstance(env, gym.vector.VectorEnv):
        if limit:
            raise UsageError(
                f"env.max_episode_steps cannot be applied to the vector env of {spec.id}. "
                "Set the limit where that env is built."
            )
        return env
    if isinstance(env, gym.Env):
        if limit and not agents.is_rllib_multi_agent(env):
            return gym.wrappers.TimeLimit(env, limit)
        return env
    if multi_agent := as_multi_agent_env(env):
        return multi_agent
    raise UsageError(
        f"{spec.id} should return a Gymnasium env, a vector env or a PettingZoo env, "
        f"not {env!r:.80}."
    )


def _as_agents(env: Any, spec: EnvSpec) -> Any:
    """Returns a Gymnasium env that holds several agents as a `MultiAgentEnv`, and others as is."""
    if agents.is_rllib_multi_agent(env):
        return ParallelAdapter(agents.RllibAgents(env.unwrapped if env.spec else env))
    # A wrapper of the user's may make one number of the agents' rewards.
    as_it_is = isinstance(env, gym.Env) and only_batch_wrappers(spec) and not spec.legacy
    if as_it_is and agents.has_tuple_of_agents(env):
        return ParallelAdapter(agents.TupleOfAgents(env))
    return env


def _without_mission(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """Drops MiniGrid's mission from the observation, since it is text."""
    space = env.observation_space
    if isinstance(space, gym.spaces.Dict) and type(space.get("mission")).__name__ == "MissionSpace":
        return gym.wrappers.FilterObservation(env, [key for key in space if key != "mission"])
    return env
