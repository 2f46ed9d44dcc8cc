"""Builds groups of envs from a spec."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registered
from gymnasium.vector import AutoresetMode

from rollcast_actor.agents.envs import AgentEnvs
from rollcast_actor.agents.world import World
from rollcast_actor.envs import vector
from rollcast_actor.envs.atari import AtariEnvs, is_atari
from rollcast_actor.envs.group import EnvGroup, Party
from rollcast_actor.envs.making import make_env, make_in_child, takes
from rollcast_actor.envs.plain import PlainEnvs
from rollcast_actor.envs.registry import find_env
from rollcast_actor.envs.repairs import EnvError, Repairs
from rollcast_actor.envs.vector import VectorEnvs
from rollcast_common import references
from rollcast_common.errors import UsageError, blamed_on
from rollcast_common.handshake import EnvSpec
from rollcast_common.lessons import Syllabus
from rollcast_common.spaces import Spaces
from rollcast_common.wrappers import Wrapper, parse_wrappers

log = logging.getLogger("rollcast.actor")


class EnvPool:
    """An actor's envs. They outlive its connections, and can be regrouped for another mode."""

    def __init__(
        self,
        spec: EnvSpec,
        count: int,
        threads: int = 1,
        *,
        spawn: bool = True,
        render: bool = False,
        repairs: Repairs | None = None,
        known_good: bool = False,
        first_seed: int = 0,
        syllabus: Syllabus | None = None,
    ) -> None:
        """Without `spawn`, as in a user's own process, an env that needs a process runs alone."""
        self.known_good = known_good
        """Whether the env has ever been built. If not, a failure to is the user's mistake."""
        self.syllabus = syllabus
        """Given only if the run has a curriculum."""
        self._repairs = repairs
        self._next_seed = first_seed
        self._first_seed = first_seed
        self.spec = spec
        self.count = count
        """How many envs there are: as asked, unless the env decides that itself."""
        self._threads = threads
        self._spawn = spawn
        self.render = render
        self._wrappers = parse_wrappers(spec.wrappers)
        self._own_processes = spec.vectorize == "subprocess"
        self._plain: list[Any] = []
        self._groups: list[Party] = []
        self._fixed_size = False

    def groups(self, parts: int) -> list[Party]:
        """The envs in this many groups, or in fewer if they cannot be split so."""
        parts = 1 if self._fixed_size else min(parts, self.count)
        if len(self._groups) != parts:
            if not self._plain:
                self.close()
            sizes = [(self.count + part) // parts for part in range(parts)]
            kind = EnvError if self.known_good else UsageError
            with blamed_on(f"{self.spec.id} could not be built", kind):
                self._groups = self._build(sizes)
            self.known_good = True
            for name, frames in self._wrappers:
                for group in self._groups if name == "frame_stack" else ():
                    group.stack_frames(int(frames))
        return self._groups

    def close(self) -> None:
        for part in self._plain or self._groups:
            _close(part)
        self._plain, self._groups = [], []

    def _build(self, sizes: Sequence[int]) -> list[Party]:
        spec = self.spec
        if native := self._native_form(find_env(spec.id)):
            self._next_seed = self._first_seed
            return [native(size) for size in sizes]

        if not self._plain:
            first = make_env(spec, self.render)
            if isinstance(first, gym.vector.VectorEnv):
                self._fixed_size, self.count = True, first.num_envs
                return [self._vector(first)]
            self._plain.append(first)
        if isinstance(self._plain[0], World):
            return self._agent_envs(sizes)
        if not self._own_processes:
            self._make_the_rest()
        if self._own_processes and self._spawn:
            self.close()
            make = partial(make_in_child, spec, self.render, references.provided)
            # Forking is unsafe once gRPC has started, and a daemon may not have children.
            start = partial(gym.vector.AsyncVectorEnv, context="spawn", daemon=False)
            mode = AutoresetMode.DISABLED if self.syllabus else AutoresetMode.NEXT_STEP
            vectors = [start([make] * size, autoreset_mode=mode) for size in sizes]
            return [VectorEnvs(env, spec.id, syllabus=self.syllabus) for env in vectors]
        if self._own_processes:
            self._fixed_size, self.count, sizes = True, 1, [1]
        return [
            PlainEnvs(envs, spec.id, self._repairs, self._rebuild, self.syllabus)
            for envs in self._shares(sizes)
        ]

    def _agent_envs(self, sizes: Sequence[int]) -> list[Party]:
        if self.spec.vectorize == "subprocess":
            raise UsageError(
                f"{self.spec.id} has several agents, and cannot take env.vectorize: subprocess. "
                "Run more actors, each with --envs 1."
            )
        wrappers = self._limited_wrappers("has several agents")
        if self._plain[0].single:
            self._fixed_size, self.count, sizes = True, 1, [1]
        while len(self._plain) < self.count:
            self._plain.append(make_env(self.spec, self.render))
        return [
            AgentEnvs(worlds, self.spec, wrappers, self.syllabus, self._repairs, self._rebuild)
            for worlds in self._shares(sizes)
        ]

    def _shares(self, sizes: Sequence[int]) -> list[list[Any]]:
        envs = iter(self._plain)
        return [[next(envs) for _ in range(size)] for size in sizes]

    def _rebuild(self, broken: Any) -> Any:
        _close(broken)
        fresh = make_env(self.spec, self.render)
        self._plain = [fresh if env is broken else env for env in self._plain]
        return fresh

    def _make_the_rest(self) -> None:
        try:
            while len(self._plain) < self.count:
                self._plain.append(make_env(self.spec, self.render))
        except Exception as error:
            if len(self._plain) > 1 or self.spec.vectorize != "auto":
                raise
            log.info("A process holds only one %s (%s), so each gets its own.", self.spec.id, error)
            self._own_processes = True

    def _native_form(
        self, source: Registered | Callable[..., Any]
    ) -> Callable[[int], EnvGroup] | None:
        spec = self.spec
        if not isinstance(source, Registered):
            if not takes(source, "num_envs") or "num_envs" in spec.kwargs:
                return None
            seeded = takes(source, "seed") and "seed" not in spec.kwargs
            return partial(self._from_factory, seeded)
        if is_atari(source):
            self._check_resets(AutoresetMode.NEXT_STEP)
            wrappers = self._limited_wrappers("is a vector env")
            return partial(AtariEnvs, spec, wrappers, threads=self._threads, render=self.render)
        fits = all(name in vector.WRAPPERS for name, _ in self._wrappers) and not self.render
        if self.syllabus or spec.vectorize != "auto" or not source.vector_entry_point or not fits:
            return None
        # A vector form need not take all the arguments that the plain one does.
        entry = source.vector_entry_point
        creator = entry if callable(entry) else gym.envs.registration.load_env_creator(entry)
        if not all(takes(creator, key, or_any=True) for key in spec.kwargs):
            return None
        limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
        kwargs: dict[str, Any] = spec.kwargs | limit
        return lambda size: self._vector(gym.make_vec(source, size, "vector_entry_point", **kwargs))

    def _from_factory(self, seeded: bool, size: int) -> EnvGroup:
        """Some vector envs, such as EnvPool's, take a seed only when they are built."""
        seed = {"seed": self._next_seed} if seeded else {}
        self._next_seed += size
        return self._vector(make_env(self.spec, self.render, num_envs=size, **seed))

    def _vector(self, env: Any) -> EnvGroup:
        if not isinstance(env, gym.vector.VectorEnv):
            raise UsageError(f"{self.spec.id} takes num_envs, so it should return a vector env.")
        self._check_resets(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        wrappers = self._limited_wrappers("is a vector env")
        return VectorEnvs(env, self.spec.id, wrappers, self.syllabus)

    def _check_resets(self, mode: Any) -> None:
        if self.syllabus and AutoresetMode(mode) is not AutoresetMode.DISABLED:
            raise UsageError(
                f"{self.spec.id} is a vector env that resets its episodes by itself, so a "
                "curriculum's parameters cannot reach them. Build it with AutoresetMode.DISABLED, "
                "or as a plain env."
            )

    def _limited_wrappers(self, why: str) -> list[Wrapper]:
        for name, _ in self._wrappers:
            if name not in vector.WRAPPERS:
                raise UsageError(
                    f"{self.spec.id} {why}, so it cannot take the wrapper {name}. It can "
                    f"take {', '.join(vector.WRAPPERS)}; for the rest, use its own kwargs."
                )
        return self._wrappers


def check_env(
    spec: EnvSpec, retries: int = 0, syllabus: Syllabus | None = None
) -> dict[str, Spaces]:
    """Raises unless one env can be built, and reset at one of the attempts.

    Returns the spaces of each type of agent that is there from the start.
    """
    repairs = Repairs(retries)
    repairs.tell = log.debug
    while True:
        with closing(EnvPool(spec, count=1, spawn=False, syllabus=syllabus)) as pool:
            (envs,) = pool.groups(1)
            try:
                with blamed_on(f"{spec.id} could not be reset", EnvError, bad_value=UsageError):
                    envs.begin(0)
                    envs.check_policies(spec.policies)
                return {squad.agent_type: squad.spaces for squad in envs.squads}
            except EnvError as error:
                repairs.count(spec.id, error)


def _close(part: gym.Env[Any, Any] | World | Party) -> None:
    """An env that has failed may fail to close, too."""
    try:
        part.close()
    except Exception as error:
        log.debug("An env could not be closed: %r", error)
