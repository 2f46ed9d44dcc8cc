"""Fits the number of an actor's envs, and the way they are stepped, to what they cost."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter, process_time

from rollcast_actor.envs.faults import EnvError
from rollcast_actor.pool import profiling
from rollcast_actor.pool.env_pool import EnvPool
from rollcast_common.envs.spec import DEFAULT_ENVS, MAX_CHOSEN_ENVS
from rollcast_common.envs.unity import is_unity
from rollcast_common.errors import UsageError
from rollcast_common.process.machine import free_memory, usable_cores
from rollcast_common.user_code import references

# A step of all envs should take about this long, beside which the policy's call is cheap.
_ROUND_SECONDS = 0.008
# Plain envs step one after another, so more of them add little speed, while each gives shorter
# unrolls, which teach less. They exceed the usual count only if a step of all stays this short.
_CHEAP_ROUND_SECONDS = 0.0005
_QUICK_SECONDS = 100e-6
# The processor time that it takes to have one step made in another process.
_HANDOVER_SECONDS = 150e-6
_MAX_PROCESSES = 32
# What a forked process takes besides its env and the env's imports.
_PROCESS_BYTES = 8 << 20
_PROCESS_BYTES_TOTAL = 2 << 30
_START_SECONDS_TOTAL = 30.0
_ENV_BYTES_TOTAL = 512 << 20
_OBSERVATION_BYTES_TOTAL = 512 << 10
_BUILD_SECONDS_TOTAL = 10.0

_MAX_WAITING_ENVS = 2048
_MOST_CENTRAL_STEPS_PER_SECOND = 120_000

_SLIM_ACTOR_BYTES = 64 << 20
# A run counts its seeds up from one place, so with this bit flipped the trial repeats none of them.
_TRIAL_SEED_BIT = 1 << 30


@dataclass(frozen=True)
class Stepping:
    """The number of envs that an actor runs, and how it steps them."""

    envs: int
    processes: int
    """How many processes of their own the envs are spread over. 0 keeps them in the actor's."""
    reason: str

    def __str__(self) -> str:
        where = f"in {self.processes} processes" if self.processes else "in one process"
        return f"{self.envs} env{'s' * (self.envs != 1)} {where}: {self.reason}"


@dataclass
class EnvBudget:
    """What an actor may choose, and what its envs may take."""

    envs: int | None = None
    """A count that the user gave, which is kept."""
    most_envs: int = MAX_CHOSEN_ENVS
    usual_envs: int = DEFAULT_ENVS
    """How many plain envs share the cost of the policy's calls."""
    enough_envs: float = math.inf
    """A count beyond which the learner wants more only if they hide a slow step."""
    may_overlap: bool = True
    """True if the envs may be moved to processes, where their steps overlap."""
    vectorized: bool = False
    """A vector env's call may take as long at any size, so its time is no reason to have few."""
    cores: int = 1
    free_bytes: float = math.inf


def choose_stepping(cost: profiling.EnvCost, budget: EnvBudget) -> Stepping:
    """Returns the number of envs and the way to step them that suit the cost of one env."""
    envs, most_envs, vectorized = budget.envs, budget.most_envs, budget.vectorized
    # A long computation holds the others up as a wait does, if there is a core for them.
    idle = cost.wait + cost.stall * (budget.cores > 1)
    busy = cost.compute + cost.stall * (budget.cores <= 1)
    reason = f"a step takes {_duration(busy + idle)}"
    if idle > busy + 2 * _HANDOVER_SECONDS:
        how = "waiting" if cost.wait >= cost.stall else "in rare long calls"
        reason += f", {idle / (busy + idle):.0%} of it {how}"
        if budget.may_overlap and not vectorized:
            # With this many, the actor's core is busy while each env waits.
            wanted = 2 * (busy + idle) / (busy + _HANDOVER_SECONDS)
            processes, limit = _count_processes(cost, budget, wanted)
            if (processes := min(processes, envs or most_envs)) > 1:
                return Stepping(envs or processes, processes, reason + limit)
    if envs:
        return Stepping(envs, 0, reason)
    seconds = max(busy + idle, 1e-9)
    count, limit = _lowest(
        (max(DEFAULT_ENVS if vectorized else 2, _ROUND_SECONDS / seconds), ""),
        (math.inf if vectorized else max(budget.usual_envs, _CHEAP_ROUND_SECONDS / seconds), ""),
        (math.inf if vectorized and seconds > _QUICK_SECONDS else budget.enough_envs, ""),
        (max(2, _ENV_BYTES_TOTAL / max(cost.memory_bytes, 1)), _memory(cost.memory_bytes)),
        (budget.free_bytes / max(cost.memory_bytes, 1), _memory(cost.memory_bytes)),
        (
            max(2, _BUILD_SECONDS_TOTAL / max(cost.build_seconds, 1e-9)),
            f", and an env takes {_duration(cost.build_seconds)} to build",
        ),
        _observation_limit(cost),
    )
    return Stepping(min(count, most_envs), 0, reason + limit)


def _count_processes(cost: profiling.EnvCost, budget: EnvBudget, wanted: float) -> tuple[int, str]:
    overhead, free_bytes = _PROCESS_BYTES + cost.import_bytes, budget.free_bytes
    if envs := budget.envs:
        # The envs take their own memory either way. If need be, several share a process.
        return int(min(MAX_CHOSEN_ENVS, (free_bytes - envs * cost.memory_bytes) / overhead)), ""
    each = overhead + cost.memory_bytes
    return _lowest(
        (min(wanted, _MAX_PROCESSES), ""),
        (min(free_bytes, max(4 * each, _PROCESS_BYTES_TOTAL)) / each, _memory(each)),
        (
            max(4, budget.cores * _START_SECONDS_TOTAL / max(cost.start_seconds, 1e-9)),
            f", and a process takes {_duration(cost.start_seconds)} to start",
        ),
        _observation_limit(cost),
    )


def envs_for_round_trip(cost: profiling.EnvCost, budget: EnvBudget, seconds: float) -> int:
    """Returns how many envs keep an actor busy while each waits this long for its action."""
    return _lowest(
        (1 + seconds / max(cost.compute + cost.wait + cost.stall, 1e-9), ""),
        (min(_ENV_BYTES_TOTAL, budget.free_bytes) / max(cost.memory_bytes, 1), ""),
        (_BUILD_SECONDS_TOTAL / max(cost.build_seconds, 1e-9), ""),
        _observation_limit(cost),
        # Over a short trip, the messages cost more than the wait.
        (seconds * _MOST_CENTRAL_STEPS_PER_SECOND, ""),
        ceiling=_MAX_WAITING_ENVS,
    )[0]


def _lowest(*limits: tuple[float, str], ceiling: int = MAX_CHOSEN_ENVS) -> tuple[int, str]:
    """Returns the lowest limit and its reason. It is a power of two, so it divides a batch."""
    counts = [(1 << int(math.log2(max(1, min(most, ceiling)))), words) for most, words in limits]
    return min(counts, key=lambda count: count[0])


def _observation_limit(cost: profiling.EnvCost) -> tuple[float, str]:
    size = cost.observation_bytes
    return max(2, _OBSERVATION_BYTES_TOTAL / max(size, 1)), f", and shows {size / 1e3:,.0f} KB"


def _memory(size: int) -> str:
    return f", and an env takes {size / 1e6:,.0f} MB"


def _duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.1f} s"


class PoolSizer:
    """Resizes a pool to suit what one env costs. With `max_envs` at 0, the count stays."""

    def __init__(self, pool: EnvPool, max_envs: int, cores: int) -> None:
        self.stepping: Stepping | None = None
        """What was chosen, or None if there was nothing to choose."""
        self._pool = pool
        self._default_count = pool.count
        self._budget = budget = EnvBudget(None if max_envs else pool.count, max_envs or pool.count)
        # In self-play, a step calls the opponents' models too.
        budget.usual_envs = DEFAULT_ENVS * (2 if pool.spec.self_play else 1)
        budget.enough_envs = pool.count if pool.count < DEFAULT_ENVS else math.inf
        budget.may_overlap = pool.spec.vectorize == "auto" and budget.most_envs > 1
        # The other half is for the learner, and for envs that grow.
        budget.cores, budget.free_bytes = cores, free_memory() / 2 * min(1, cores / usable_cores())
        self._cost = profiling.EnvCost(0)

    def measure(self, seed: int) -> None:
        """Builds and tries one env, which then stays in the pool if it can."""
        pool = self._pool
        if is_unity(pool.spec.id) or pool.spec.vectorize == "subprocess":
            self._budget.may_overlap = False
            return
        before, began = profiling.memory_in_use(), process_time()
        if pool.has_vector_form():
            self._budget.may_overlap = False
            if not self._budget.envs:
                self._measure_vector(seed, before)
        elif self._budget.may_overlap or not self._budget.envs:
            self._measure_single(seed, before, began)

    def build(self, batch_count: Callable[[], int]) -> None:
        """Builds the envs, with the defaults if a simulator refuses so many or other processes."""
        pool = self._pool
        while True:
            try:
                pool.batches(batch_count())
                break
            except (UsageError, EnvError) as error:
                if not self._fall_back(str(error).splitlines()[-1].rstrip(".")):
                    raise
        if self.stepping:
            self.stepping = Stepping(pool.count, pool.processes, self.stepping.reason)

    def monitor(self) -> profiling.CostMonitor | None:
        """Returns a monitor of training's steps, if their cost could still change the choice."""
        if not (self._budget.may_overlap and self.stepping) or self._pool.processes:
            return None
        return profiling.CostMonitor(self._cost.compute + self._cost.wait, self._reconsider)

    def count_for_round_trip(self, seconds: float) -> int | None:
        """Returns a larger number of envs that hides this wait, if the actor may choose one."""
        pool, budget = self._pool, self._budget
        limited = budget.most_envs < MAX_CHOSEN_ENVS or budget.enough_envs < math.inf
        if budget.envs or limited or pool.processes or pool.fixed_size or not self.stepping:
            return None
        count = envs_for_round_trip(self._cost, budget, seconds)
        return count if count > pool.count else None

    def vector_waits(self, seed: int) -> bool:
        """True if a vector env waits for much of each step. It must be reset afterwards."""
        cost = self._profile(seed)
        return cost.wait > cost.compute / 2

    def apply(self) -> None:
        if self.stepping:
            self._pool.resize(self.stepping.envs, self.stepping.processes)

    def _reconsider(self, step: profiling.StepTime) -> bool:
        """Takes the cost of a step in training. Returns True if the envs should be moved."""
        cost = replace(self._cost, compute=step.compute, wait=step.wait, stall=step.stall)
        if (stepping := choose_stepping(cost, self._budget)).processes:
            reason = f"in training {stepping.reason}, so the episodes under way were given up"
            self.stepping = replace(stepping, reason=reason)
        return bool(stepping.processes)

    def _measure_vector(self, seed: int, memory_before: int) -> None:
        began = perf_counter()
        self._pool.batches(1)
        seconds, count = perf_counter() - began, self._pool.count
        cost, memory = self._profile(seed), max(0, profiling.memory_in_use() - memory_before)
        self._cost = replace(cost, memory_bytes=memory // count, build_seconds=seconds / count)
        self.stepping = choose_stepping(self._cost, replace(self._budget, vectorized=True))
        self.apply()

    def _measure_single(self, seed: int, memory_before: int, processor_before: float) -> None:
        pool, budget = self._pool, self._budget
        pool.resize(1, 0)
        if pool.batches(1)[0].multi_agent:
            # Multi-agent envs cannot be moved to processes.
            budget.may_overlap, budget.most_envs = False, min(budget.most_envs, budget.usual_envs)
        if pool.fixed_size:
            budget.may_overlap = False
            return
        if budget.envs and not budget.may_overlap:
            pool.resize(budget.envs, 0)
            return
        built_bytes, start = profiling.memory_in_use(), process_time() - processor_before
        cost = replace(self._profile(seed), start_seconds=start)
        played_bytes = profiling.memory_in_use()
        first_bytes = max(0, played_bytes - memory_before)
        if pool.spec.id in references.provided:  # Its imports came before any measurement.
            first_bytes = max(first_bytes, played_bytes - _SLIM_ACTOR_BYTES)
        self._cost = replace(cost, import_bytes=first_bytes)
        if first_bytes > budget.free_bytes and not budget.envs:
            self._cost = replace(cost, memory_bytes=first_bytes)
        self.stepping = choose_stepping(self._cost, budget)
        if not (self.stepping.processes or budget.envs) and self.stepping.envs > 1:
            # The first env came with its imports, so only a second shows what each one takes.
            began = perf_counter()
            if pool.add_env():
                growth = max(0, played_bytes - built_bytes)
                each_bytes = max(0, profiling.memory_in_use() - played_bytes) + growth
                self._cost = replace(
                    cost,
                    memory_bytes=each_bytes,
                    import_bytes=max(0, first_bytes - each_bytes),
                    build_seconds=cost.build_seconds + perf_counter() - began,
                )
            else:
                self._cost = replace(cost, memory_bytes=first_bytes)
                budget.most_envs = min(budget.most_envs, DEFAULT_ENVS)
            self.stepping = choose_stepping(self._cost, budget)
        self.apply()

    def _profile(self, seed: int) -> profiling.EnvCost:
        return profiling.measure_cost(self._pool.batches(1)[0], seed ^ _TRIAL_SEED_BIT)

    def _fall_back(self, failure: str) -> bool:
        """Makes a more modest choice. Returns False if the pool already has the defaults."""
        if not (chosen := self.stepping):
            return False
        if chosen.envs > self._default_count:
            envs, processes = self._default_count, min(chosen.processes, self._default_count)
            why = "more could not be built"
        elif chosen.processes:
            envs, processes, self._budget.may_overlap = chosen.envs, 0, False
            why = "they could not be built in processes of their own"
        else:
            return False
        self._budget.most_envs = envs
        self.stepping = Stepping(envs, processes, f"{why} ({failure})")
        self.apply()
        return True
