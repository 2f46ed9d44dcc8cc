"""Makes one env from a spec."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registered

from rollcast_actor.adapters.atari import is_atari, refuse_vector_options, runs_as_vector
from rollcast_actor.adapters.pettingzoo import as_multi_agent_env
from rollcast_actor.adapters.registry import find_env
from rollcast_actor.envs.closing import close_envs
from rollcast_actor.envs.masks import with_mask_method
from rollcast_actor.envs.normalizing import check_running_statistics
from rollcast_actor.envs.wrappers import wrap
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.envs.wrappers import parse_wrappers
from rollcast_common.errors import UsageError


def make_env(spec: EnvSpec, render: bool = False, **more: Any) -> Any:
    """One env with its wrappers, the vector env that a factory returns, or a `MultiAgentEnv`."""
    HEARTBEAT.beats += 1
    if spec.id == "flatland" and spec.max_episode_steps and not spec.legacy:
        raise UsageError(
            "env.max_episode_steps would cut Flatland's episodes after a number of decisions, and "
            "lose their metrics. Set env.kwargs.horizon instead, which counts ticks."
        )
    env = _make_wrapped(spec, render, more)
    with ExitStack() as on_refusal:
        on_refusal.callback(close_envs, [env], spec.id)
        check_running_statistics(env, spec)
        plain = isinstance(env, gym.Env) and not isinstance(env, gym.vector.VectorEnv)
        ready = with_mask_method(env, spec.id) if plain and not spec.legacy else env
        on_refusal.pop_all()
    return ready


def _make_wrapped(spec: EnvSpec, render: bool, more: dict[str, Any]) -> Any:
    source, kwargs = find_env(spec.id), spec.kwargs | more
    if render and (isinstance(source, Registered) or takes(source, "render_mode", or_any=True)):
        kwargs["render_mode"] = "rgb_array"
    if isinstance(source, Registered):
        if is_atari(source):
            refuse_vector_options(spec)
        # Gymnasium's checker only warns; what matters is checked as each value is read.
        env = gym.make(source, spec.max_episode_steps, disable_env_checker=True, **kwargs)
    else:
        env = source(**kwargs)
        if isinstance(env, gym.vector.VectorEnv) and spec.max_episode_steps:
            raise UsageError(
                f"env.max_episode_steps cannot be applied to the vector env of {spec.id}. "
                "Set the limit where that env is built."
            )
        if isinstance(env, gym.vector.VectorEnv):
            return env
        if world := as_multi_agent_env(env):
            return world
        if not isinstance(env, gym.Env):
            raise UsageError(
                f"{spec.id} should return a Gymnasium env, a vector env or a PettingZoo env, "
                f"not {env!r:.80}."
            )
        if spec.max_episode_steps:
            env = gym.wrappers.TimeLimit(env, spec.max_episode_steps)
    env = wrap(env, parse_wrappers(spec.wrappers), spec.legacy)
    # MiniGrid's mission is text.
    space = env.observation_space
    if isinstance(space, gym.spaces.Dict) and type(space.get("mission")).__name__ == "MissionSpace":
        env = gym.wrappers.FilterObservation(env, [key for key in space if key != "mission"])
    return env


def only_as_vector(spec: EnvSpec) -> bool:
    source = find_env(spec.id)
    if isinstance(source, Registered):
        return is_atari(source) and runs_as_vector(spec)
    return takes(source, "num_envs")


def takes(function: Callable[..., Any], name: str, or_any: bool = False) -> bool:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # Built-in and extension types may have no signature.
        return False
    return name in parameters or (
        or_any and any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    )
