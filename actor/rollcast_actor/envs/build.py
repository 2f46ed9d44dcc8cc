"""Builds groups of envs from a spec."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registered

from rollcast_actor.envs.atari import AtariEnvs, is_atari
from rollcast_actor.envs.group import EnvGroup
from rollcast_actor.envs.plain import PlainEnvs
from rollcast_actor.envs.registry import find_env
from rollcast_actor.envs.spaces import BadValueError
from rollcast_actor.envs.vector import VectorEnvs
from rollcast_common.errors import RollcastError, UsageError, user_traceback
from rollcast_common.handshake import EnvSpec


class EnvPool:
    """An actor's envs. They outlive its connections, and can be regrouped for another mode."""

    def __init__(self, spec: EnvSpec, count: int, threads: int) -> None:
        self.spec = spec
        self.count = count
        """How many envs there are: as asked, unless a factory's vector env has its own size."""
        self._threads = threads
        self._plain: list[gym.Env[Any, Any]] = []
        self._groups: list[EnvGroup] = []
        self._fixed_size = False

    def groups(self, parts: int) -> list[EnvGroup]:
        """The envs in this many groups, or in fewer if they cannot be split so."""
        parts = 1 if self._fixed_size else min(parts, self.count)
        if len(self._groups) != parts:
            if not self._plain:
                self.close()
            sizes = [(self.count + part) // parts for part in range(parts)]
            with blamed_on_env(f"{self.spec.id} could not be built", UsageError):
                self._groups = self._build(sizes)
        return self._groups

    def close(self) -> None:
        for part in self._plain or self._groups:
            part.close()
        self._plain, self._groups = [], []

    def _build(self, sizes: Sequence[int]) -> list[EnvGroup]:
        spec = self.spec
        source = find_env(spec.id)
        if native := self._native_form(source):
            return [native(size) for size in sizes]

        make = partial(_make_one, source, spec)
        if not self._plain:
            first = make()
            if isinstance(first, gym.vector.VectorEnv):
                self._fixed_size, self.count = True, first.num_envs
                return [VectorEnvs(first)]
            self._plain.append(first)
        if spec.vectorize == "subprocess":
            self.close()
            # Forking is unsafe once gRPC has started.
            return [
                VectorEnvs(gym.vector.AsyncVectorEnv([make] * n, context="spawn")) for n in sizes
            ]
        while len(self._plain) < self.count:
            self._plain.append(make())
        envs = iter(self._plain)
        return [PlainEnvs([next(envs) for _ in range(size)]) for size in sizes]

    def _native_form(
        self, source: Registered | Callable[..., Any]
    ) -> Callable[[int], EnvGroup] | None:
        spec = self.spec
        if not isinstance(source, Registered):
            if not _takes(source, "num_envs") or "num_envs" in spec.kwargs:
                return None
            return lambda size: VectorEnvs(_make_one(partial(source, num_envs=size), spec))
        if is_atari(source):
            return partial(AtariEnvs, spec, threads=self._threads)
        if spec.vectorize != "auto" or not source.vector_entry_point:
            return None
        limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
        kwargs: dict[str, Any] = spec.kwargs | limit
        return lambda size: VectorEnvs(gym.make_vec(source, size, "vector_entry_point", **kwargs))


def check_env(spec: EnvSpec) -> None:
    """Raise `UsageError` unless one env can be built and reset."""
    pool = EnvPool(spec, count=1, threads=1)
    try:
        (group,) = pool.groups(1)
        with blamed_on_env(f"{spec.id} could not be reset", UsageError):
            group.reset(0)
    finally:
        pool.close()


@contextmanager
def blamed_on_env(summary: str, kind: type[RollcastError]) -> Iterator[None]:
    """Report an exception from the user's env as `kind`, with the env's own traceback."""
    try:
        yield
    except BadValueError as error:
        raise kind(f"{summary}: {error}.") from None
    except RollcastError:
        raise
    except Exception as error:
        raise kind(f"{summary}:\n{user_traceback(error)}") from None


def _make_one(source: Registered | Callable[..., Any], spec: EnvSpec) -> Any:
    if isinstance(source, Registered):
        # Gymnasium's checker only warns; what matters is checked as each value is read.
        return gym.make(source, spec.max_episode_steps, disable_env_checker=True, **spec.kwargs)
    env = source(**spec.kwargs)
    if not isinstance(env, gym.Env | gym.vector.VectorEnv):
        raise UsageError(f"{spec.id} should return a Gymnasium env or vector env, not {env!r:.80}.")
    if not spec.max_episode_steps:
        return env
    if not isinstance(env, gym.Env):
        raise UsageError(
            f"env.max_episode_steps cannot be applied to the vector env of {spec.id}. "
            "Set the limit where that env is built."
        )
    return gym.wrappers.TimeLimit(env, spec.max_episode_steps)


def _takes(function: Callable[..., Any], parameter: str) -> bool:
    try:
        return parameter in inspect.signature(function).parameters
    except ValueError:  # Built-in and extension types may have no signature.
        return False
