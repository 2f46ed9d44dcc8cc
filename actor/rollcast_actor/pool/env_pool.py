"""Builds groups of envs from a spec."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from typing import Any

import gymnasium as gym

from rollcast_actor.adapters.factory import make_env
from rollcast_actor.adapters.gymnasium import PlainEnvBatch
from rollcast_actor.adapters.vectorizing import VectorFactory
from rollcast_actor.envs.batch import EnvBatch
from rollcast_actor.envs.closing import close_envs
from rollcast_actor.envs.multi_agent.batch import MultiAgentEnvBatch
from rollcast_actor.envs.multi_agent.env import MultiAgentEnv
from rollcast_actor.envs.restarts import EnvError, RestartPolicy
from rollcast_actor.envs.seeding import save_global_random, seed_global_random
from rollcast_actor.envs.wrappers import group_wrappers
from rollcast_actor.pool.process_batch import ProcessEnvBatch, ProcessOptions
from rollcast_common.data.spaces import Spaces
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.envs.wrappers import parse_wrappers
from rollcast_common.errors import RollcastError, UsageError, wrap_user_errors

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
        restarts: RestartPolicy | None = None,
        known_good: bool = False,
        first_seed: int = 0,
        curriculum: CurrentLesson | None = None,
        process_options: ProcessOptions | None = None,
    ) -> None:
        """Without `spawn`, as in a user's own process, an env that needs a process runs alone."""
        self.spec = spec
        self.count = count
        """How many envs there are: as asked, unless the env decides that itself."""
        self.render = render
        self.known_good = known_good
        """Whether the env has ever been built. If not, a failure to is the user's mistake."""
        self.curriculum = curriculum
        """Given only if the run has a curriculum."""
        self.fixed_size = False
        """Whether the env has turned out to decide the count itself."""
        self._known_before = known_good
        self._process_options = process_options or ProcessOptions()
        self._spawn = spawn
        self._first_seed = first_seed
        self._restore_random: Callable[[], None] | None = None
        self._restarts = restarts
        self._vectorizer = VectorFactory(spec, render, threads, first_seed, curriculum)
        self._frames = dict(parse_wrappers(spec.wrappers)).get("frame_stack")
        self._own_processes = spec.vectorize == "subprocess"
        self._spread_over = 0
        self._is_vector = False
        self._singles: list[Any] = []
        """The envs that were made one by one in this process. Regrouping keeps only these."""
        self._batches: list[EnvBatch] = []

    @property
    def processes(self) -> int:
        """How many processes of their own plain envs run in; 0 if they run in this one."""
        if not self._spawn or self.fixed_size or self._is_vector:
            return 0
        return self.count if self._own_processes else self._spread_over

    def has_vector_form(self) -> bool:
        return self._vectorizer.has_native()

    def resize(self, count: int, processes: int) -> None:
        """The next groups have this many envs in all, in this many processes of their own."""
        if (count, processes) == (self.count, self._spread_over):
            return
        self.count, self._spread_over, self.known_good = count, processes, self._known_before
        if self._singles:
            self._singles, spare, self._batches = self._singles[:count], self._singles[count:], []
            close_envs(spare, self.spec.id)
        else:
            self.close()

    def add_env(self) -> bool:
        """Builds a second env beside the first. Returns False if a process holds only one."""
        self.resize(2, 0)
        with self._building():
            if isinstance(self._singles[0], MultiAgentEnv):
                self._make_the_rest()
            else:
                self._own_processes = not self._fit_in_one_process()
        return not self._own_processes

    def batches(self, parts: int) -> list[EnvBatch]:
        """The envs in this many groups, or in fewer if they cannot be split so."""
        parts = 1 if self.fixed_size else min(parts, self.count)
        if len(self._batches) != parts:
            if not self._singles:
                self.close()
                # A user's own process gets its global generators back when the envs are closed.
                self._restore_random = None if self._spawn else save_global_random()
                seed_global_random(self._first_seed, "build")
            sizes = [(self.count + part) // parts for part in range(parts)]
            with self._building():
                self._batches = self._build(sizes)
            self.known_good = True
            for batch in self._batches if self.spec.legacy else ():
                for group in batch.groups:
                    group.read_masks_as_before()
            if self._frames:
                for batch in self._batches:
                    batch.stack_frames(int(self._frames))
        return self._batches

    def close(self) -> None:
        parts, self._singles, self._batches = self._singles or self._batches, [], []
        close_envs(parts, self.spec.id)
        if restore := self._restore_random:
            self._restore_random = None
            restore()

    def _building(self) -> AbstractContextManager[None]:
        return wrap_user_errors(f"{self.spec.id} could not be built", self._build_error())

    def _build_error(self) -> type[RollcastError]:
        return EnvError if self.known_good else UsageError

    def _build(self, sizes: Sequence[int]) -> list[EnvBatch]:
        if self._spread_over:
            return self._plain_envs(sizes)
        if not self._singles:
            if native := self._vectorizer.native(sizes):
                self._is_vector = True
                return native
            # Only the first env shows which kind a factory makes.
            first = make_env(self.spec, self.render)
            if isinstance(first, gym.vector.VectorEnv):
                self._fix_size(first.num_envs)
                return [self._vectorizer.adopt(first)]
            self._singles = [first]
        if isinstance(self._singles[0], MultiAgentEnv):
            return self._agent_envs(sizes)
        return self._plain_envs(sizes)

    def _plain_envs(self, sizes: Sequence[int]) -> list[EnvBatch]:
        if not (self._own_processes or self._spread_over):
            self._own_processes = not self._fit_in_one_process()
        if self.processes:
            self.close()
            return self._in_processes(sizes)
        return [
            PlainEnvBatch(envs, self.spec.id, self._restarts, self._rebuild, self.curriculum)
            for envs in self._shares(self._fix_size(1) if self._own_processes else sizes)
        ]

    def _in_processes(self, sizes: Sequence[int]) -> list[EnvBatch]:
        batches: list[EnvBatch] = []
        with ExitStack() as on_failure:
            for size in sizes:
                envs = ProcessEnvBatch(
                    self.spec,
                    size,
                    max(1, size * self.processes // self.count),
                    dataclasses.replace(self._process_options, alone=len(sizes) == 1),
                    first_seed=self._first_seed + sum(batch.count for batch in batches),
                    render=self.render,
                    restarts=self._restarts,
                    curriculum=self.curriculum,
                    build_error=self._build_error(),
                )
                batches.append(on_failure.enter_context(closing(envs)))
            on_failure.pop_all()
        return batches

    def _agent_envs(self, sizes: Sequence[int]) -> list[EnvBatch]:
        if self._own_processes:
            raise UsageError(
                f"{self.spec.id} has several agents, and cannot take env.vectorize: subprocess. "
                "Run more actors, each with --envs 1."
            )
        wrappers = group_wrappers(self.spec, "has several agents")
        if self._singles[0].single:
            sizes = self._fix_size(1)
        self._make_the_rest()
        return [
            MultiAgentEnvBatch(
                envs, self.spec, wrappers, self.curriculum, self._restarts, self._rebuild
            )
            for envs in self._shares(sizes)
        ]

    def _fix_size(self, count: int) -> list[int]:
        """There is one group from now on. Returns the sizes."""
        self.fixed_size, self.count = True, count
        return [count]

    def _make_the_rest(self) -> None:
        while len(self._singles) < self.count:
            self._singles.append(make_env(self.spec, self.render))

    def _fit_in_one_process(self) -> bool:
        """Make the rest, unless it turns out that a second env cannot live beside the first."""
        try:
            self._make_the_rest()
        except Exception as error:
            if len(self._singles) > 1 or self.spec.vectorize != "auto":
                raise
            log.info("A process holds only one %s (%s), so each gets its own.", self.spec.id, error)
            return False
        return True

    def _shares(self, sizes: Sequence[int]) -> list[list[Any]]:
        envs = iter(self._singles)
        return [[next(envs) for _ in range(size)] for size in sizes]

    def _rebuild(self, broken: Any) -> Any:
        close_envs([broken], self.spec.id, broken=True)
        fresh = make_env(self.spec, self.render)
        self._singles = [fresh if env is broken else env for env in self._singles]
        return fresh


def check_env(
    spec: EnvSpec,
    retries: int = 0,
    curriculum: CurrentLesson | None = None,
    examine: Callable[[EnvBatch], None] = lambda _: None,
) -> dict[str, Spaces]:
    """Raises unless one env can be built, and reset at one of the attempts.

    Returns the spaces of each type of agent that is there from the start. `examine` may make further
    checks of that env before it is closed.
    """
    restarts = RestartPolicy(retries)
    restarts.on_failure = log.debug
    while True:
        with closing(EnvPool(spec, count=1, spawn=False, curriculum=curriculum)) as pool:
            (envs,) = pool.batches(1)
            try:
                with wrap_user_errors(
                    f"{spec.id} could not be reset", EnvError, bad_value=UsageError
                ):
                    envs.reset_groups(0)
                    envs.check_policies(spec.policies)
                spaces = {group.agent_type: group.spaces for group in envs.groups}
                examine(envs)
                return spaces
            except EnvError as error:
                restarts.count(spec.id, error)
