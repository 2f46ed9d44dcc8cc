"""Builds envs that are stepped as a vector by their own package."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registered
from gymnasium.vector import AutoresetMode

from rollcast_actor.adapters.atari import AtariEnvBatch, is_atari, runs_as_vector
from rollcast_actor.adapters.factory import make_env, takes
from rollcast_actor.adapters.registry import find_env
from rollcast_actor.adapters.vector import VectorEnvBatch
from rollcast_actor.envs.batch import EnvBatch
from rollcast_actor.envs.wrappers import FOR_GROUPS, group_wrappers
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.envs.wrappers import parse_wrappers
from rollcast_common.errors import UsageError


@dataclass(frozen=True)
class VectorFactory:
    spec: EnvSpec
    render: bool
    threads: int
    first_seed: int
    curriculum: CurrentLesson | None

    def native(self, sizes: Sequence[int]) -> list[EnvBatch] | None:
        """Groups of the env's own vector form, if it has one that suits the spec."""
        if not self.has_native():
            return None
        spec, source = self.spec, find_env(self.spec.id)
        if not isinstance(source, Registered):
            return self._from_factory(source, sizes)
        if is_atari(source):
            self._check_resets(AutoresetMode.NEXT_STEP)
            wrappers = group_wrappers(spec, "is a vector env")
            return [
                AtariEnvBatch(spec, wrappers, size, self.threads, self.render) for size in sizes
            ]
        limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
        kwargs: dict[str, Any] = spec.kwargs | limit
        vectors = (gym.make_vec(source, size, "vector_entry_point", **kwargs) for size in sizes)
        return list(map(self.adopt, vectors))

    def has_native(self) -> bool:
        """True if `native` would build the groups."""
        if not isinstance(source := find_env(self.spec.id), Registered):
            return takes(source, "num_envs") and "num_envs" not in self.spec.kwargs
        return runs_as_vector(self.spec) if is_atari(source) else self._entry_point_suits(source)

    def adopt(self, env: Any) -> EnvBatch:
        """A vector env that somebody else has built, so its wrappers are still to be applied."""
        spec = self.spec
        if not isinstance(env, gym.vector.VectorEnv):
            raise UsageError(f"{spec.id} takes num_envs, so it should return a vector env.")
        self._check_resets(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        return VectorEnvBatch(
            env, spec.id, group_wrappers(spec, "is a vector env"), self.curriculum
        )

    def _from_factory(self, factory: Callable[..., Any], sizes: Sequence[int]) -> list[EnvBatch]:
        spec = self.spec
        # Some vector envs, such as EnvPool's, take a seed only when they are built.
        seeded = takes(factory, "seed") and "seed" not in spec.kwargs
        seeds = itertools.accumulate(sizes[:-1], initial=self.first_seed)
        batches = []
        for size, seed in zip(sizes, seeds, strict=True):
            more = {"num_envs": size} | ({"seed": seed} if seeded else {})
            batches.append(self.adopt(make_env(spec, self.render, **more)))
        return batches

    def _entry_point_suits(self, source: Registered) -> bool:
        spec, entry = self.spec, source.vector_entry_point
        if not entry or spec.vectorize != "auto" or self.render or self.curriculum:
            return False
        if any(name not in FOR_GROUPS for name, _ in parse_wrappers(spec.wrappers)):
            return False
        # A vector form need not take all the arguments that the plain one does.
        creator = entry if callable(entry) else gym.envs.registration.load_env_creator(entry)
        return all(takes(creator, key, or_any=True) for key in spec.kwargs)

    def _check_resets(self, mode: Any) -> None:
        if self.curriculum and AutoresetMode(mode) is not AutoresetMode.DISABLED:
            raise UsageError(
                f"{self.spec.id} is a vector env that resets its episodes by itself, so a "
                "curriculum's parameters cannot reach them. Build it with AutoresetMode.DISABLED, "
                "or as a plain env."
            )
