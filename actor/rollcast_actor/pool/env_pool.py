"""Builds an actor's envs from a spec, and divides them into batches."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import gymnasium as gym

from rollcast_actor.adapters.calling import uses_index
from rollcast_actor.adapters.factory import VectorFactory, make_env
from rollcast_actor.adapters.gymnasium import PlainEnvBatch
from rollcast_actor.adapters.registry import find_env
from rollcast_actor.envs.batch import EnvBatch
from rollcast_actor.envs.faults import EnvError, RestartPolicy, close_envs, resetting
from rollcast_actor.envs.multi_agent.batch import MultiAgentEnvBatch
from rollcast_actor.envs.multi_agent.env import MultiAgentEnv
from rollcast_actor.envs.seeding import save_global_random, seed_global_random
from rollcast_actor.pool.process_batch import ProcessEnvBatch, ProcessOptions
from rollcast_common.data.limits import MAX_SLOTS
from rollcast_common.data.spaces import Spaces
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.envs.spec import EnvSpec, parse_wrappers
from rollcast_common.errors import RollcastError, UsageError, wrap_user_errors
from rollcast_common.logs import log


@dataclass(eq=False)
class EnvPool:
    """An actor's envs, which outlive its connections and can be divided into batches anew.

    Without `spawn`, as in a user's own process, no processes are started. If the env needs a
    process to itself, there is then only one env.
    """

    spec: EnvSpec
    count: int
    """The number of envs, which is as asked unless the env has a size of its own."""
    threads: int = 1
    _: KW_ONLY
    spawn: bool = True
    render: bool = False
    restarts: RestartPolicy | None = None
    known_good: bool = False
    """True if the env has ever been built. If not, a failure to build it is a usage error."""
    first_seed: int = 0
    indices: range = range(MAX_SLOTS)
    """The envs' indices in the fleet. There may be more than envs."""
    curriculum: CurrentLesson | None = None
    process_options: ProcessOptions = field(default_factory=ProcessOptions)

    def __post_init__(self) -> None:
        self.fixed_size = False
        """True if the env has turned out to have a size of its own."""
        self._known_good_before = self.known_good
        self._restore_random = ExitStack()
        self._vectors = VectorFactory(
            self.spec, self.render, self.threads, self.first_seed, self.curriculum
        )
        self._process_per_env = self.spec.vectorize == "subprocess"
        self._chosen_processes = 0
        self._is_vector = False
        self._envs: list[Any] = []
        """The envs that were made one by one in this process. Only these survive a new division."""
        self._batches: list[EnvBatch] = []

    @property
    def processes(self) -> int:
        """The number of env processes, or 0 if the envs run in this process."""
        if not self.spawn or self.fixed_size or self._is_vector:
            return 0
        return self.count if self._process_per_env else self._chosen_processes

    def fits_indices(self, indices: range) -> bool:
        """True if the envs can go on under these indices, as all can that are not told theirs."""
        same = (indices.start, indices.step) == (self.indices.start, self.indices.step)
        return same or not uses_index(find_env(self.spec.id), self.spec.kwargs)

    def has_vector_form(self) -> bool:
        return self._vectors.is_available()

    def resize(self, count: int, processes: int) -> None:
        """Gives the next batches this many envs in all, spread over this many env processes."""
        if (count, processes) == (self.count, self._chosen_processes):
            return
        self.count, self._chosen_processes = count, processes
        self.known_good = self._known_good_before
        if self._envs:
            self._envs, spare, self._batches = self._envs[:count], self._envs[count:], []
            close_envs(spare, self.spec.id)
        else:
            self.close()

    def add_env(self) -> bool:
        """Builds a second env beside the first. Returns False if a process holds only one."""
        self.resize(2, 0)
        with self._building():
            if isinstance(self._envs[0], MultiAgentEnv):
                self._make_remaining()
            else:
                self._process_per_env = not self._fit_in_one_process()
        return not self._process_per_env

    def batches(self, wanted: int) -> list[EnvBatch]:
        """Returns the envs in this many batches, or in fewer if they cannot be split so."""
        parts = 1 if self.fixed_size else min(wanted, self.count)
        if len(self._batches) != parts:
            if not self._envs:
                self.close()
                # A user's own process gets its global generators back when the envs are closed.
                if not self.spawn:
                    self._restore_random.callback(save_global_random())
                seed_global_random(self.first_seed, "build")
            sizes = [(self.count + part) // parts for part in range(parts)]
            with self._building():
                self._batches = self._build(sizes)
            self.known_good = True
            if frames := dict(parse_wrappers(self.spec.wrappers)).get("frame_stack"):
                for batch in self._batches:
                    batch.stack_frames(int(frames))
        return self._batches

    def close(self) -> None:
        parts, self._envs, self._batches = self._envs or self._batches, [], []
        close_envs(parts, self.spec.id)
        self._restore_random.close()

    def _building(self) -> AbstractContextManager[None]:
        return wrap_user_errors(f"{self.spec.id} could not be built", self._build_error())

    def _build_error(self) -> type[RollcastError]:
        return EnvError if self.known_good else UsageError

    def _build(self, sizes: Sequence[int]) -> list[EnvBatch]:
        if self._chosen_processes:
            return self._plain_batches(sizes)
        if not self._envs:
            if self._vectors.is_available():
                batches, self._is_vector = self._vectors.build(sizes, self.indices), True
                return batches
            # Only the first env shows which kind a factory makes.
            first = self._make(0)
            if isinstance(first, gym.vector.VectorEnv):
                self._fix_size(first.num_envs)
                return [self._vectors.adapt(first)]
            self._envs = [first]
        if isinstance(self._envs[0], MultiAgentEnv):
            return self._multi_agent_batches(sizes)
        return self._plain_batches(sizes)

    def _plain_batches(self, sizes: Sequence[int]) -> list[EnvBatch]:
        if not (self._process_per_env or self._chosen_processes):
            self._process_per_env = not self._fit_in_one_process()
        if self.processes:
            self.close()
            return self._process_batches(sizes)
        spec = self.spec
        return [
            PlainEnvBatch(envs, spec.id, self.restarts, self._rebuild, self.curriculum, spec.legacy)
            for envs in self._split(self._fix_size(1) if self._process_per_env else sizes)
        ]

    def _process_batches(self, sizes: Sequence[int]) -> list[EnvBatch]:
        batches: list[EnvBatch] = []
        with ExitStack() as on_failure:
            for size in sizes:
                start = sum(batch.count for batch in batches)
                envs = ProcessEnvBatch(
                    self.spec,
                    size,
                    max(1, size * self.processes // self.count),
                    replace(self.process_options, alone=len(sizes) == 1),
                    first_seed=self.first_seed + start,
                    indices=self.indices[start:],
                    render=self.render,
                    restarts=self.restarts,
                    curriculum=self.curriculum,
                    build_error=self._build_error(),
                )
                batches.append(on_failure.enter_context(closing(envs)))
            on_failure.pop_all()
        return batches

    def _multi_agent_batches(self, sizes: Sequence[int]) -> list[EnvBatch]:
        if self._process_per_env:
            raise UsageError(
                f"{self.spec.id} has several agents, and cannot take env.vectorize: subprocess. "
                "Run more actors, each with --envs 1."
            )
        if self._envs[0].one_per_process:
            sizes = self._fix_size(1)
        self._make_remaining()
        return [
            MultiAgentEnvBatch(envs, self.spec, self.curriculum, self.restarts, self._rebuild)
            for envs in self._split(sizes)
        ]

    def _fix_size(self, count: int) -> list[int]:
        """Limits the pool to one batch of this size, and returns the batches' sizes."""
        self.fixed_size, self.count = True, count
        return [count]

    def _make_remaining(self) -> None:
        while len(self._envs) < self.count:
            self._envs.append(self._make(len(self._envs)))

    def _fit_in_one_process(self) -> bool:
        """Makes the remaining envs. Returns False if a second cannot run beside the first."""
        try:
            self._make_remaining()
        except Exception as error:
            if len(self._envs) > 1 or self.spec.vectorize != "auto":
                raise
            log.info("A process holds only one %s (%s), so each gets its own.", self.spec.id, error)
            return False
        return True

    def _split(self, sizes: Sequence[int]) -> list[list[Any]]:
        envs = iter(self._envs)
        return [[next(envs) for _ in range(size)] for size in sizes]

    def _rebuild(self, broken: Any) -> Any:
        close_envs([broken], self.spec.id, broken=True)
        place = next(place for place, env in enumerate(self._envs) if env is broken)
        self._envs[place] = self._make(place)
        return self._envs[place]

    def _make(self, place: int) -> Any:
        return make_env(self.spec, self.render, self.indices[place])


def check_env(
    spec: EnvSpec,
    retries: int = 0,
    curriculum: CurrentLesson | None = None,
    examine: Callable[[EnvBatch], None] = lambda _: None,
) -> dict[str, Spaces]:
    """Raises unless one env can be built, and reset within `retries` further attempts.

    Returns the spaces of each type of agent that is there from the start. `examine` may make
    further checks of that env before it is closed.
    """
    restarts = RestartPolicy(retries)
    restarts.on_failure = log.debug
    while True:
        with closing(EnvPool(spec, count=1, spawn=False, curriculum=curriculum)) as pool:
            (envs,) = pool.batches(1)
            try:
                with resetting(spec.id):
                    envs.reset_groups(0)
                    envs.check_policies(spec.policies)
                spaces = {group.agent_type: group.spaces for group in envs.groups}
                examine(envs)
                return spaces
            except EnvError as error:
                restarts.record_failure(spec.id, error)
