"""Decides how many envs an actor runs and how it steps them, from what a step costs."""

import math
from dataclasses import dataclass

from rollcast_common.envs.spec import DEFAULT_ENVS, MAX_CHOSEN_ENVS

# A step of all envs should take about this long, beside which the policy's call is cheap.
_ROUND_SECONDS = 0.008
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


@dataclass(frozen=True)
class EnvCost:
    """The cost of one env. Times are in seconds, and a step's include its share of resets."""

    compute: float
    """The processor time of a step."""
    wait: float = 0.0
    """The rest of a step's time, in which it waits for a socket, a timer or another process."""
    stall: float = 0.0
    """Further processor time for each step, which is spent in rare and very long calls."""
    observation_bytes: int = 0
    memory_bytes: int = 0
    build_seconds: float = 0.0
    import_bytes: int = 0
    """The memory of the env's code, which is needed once in each process."""
    start_seconds: float = 0.0
    """The processor time that a new process takes to import and build the env."""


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
    may_overlap: bool = True
    """True if the envs may be moved to processes, where their steps overlap."""
    vectorized: bool = False
    """A vector env's call may take as long at any size, so its time is no reason to have few."""
    cores: int = 1
    free_bytes: float = math.inf


def choose_stepping(cost: EnvCost, budget: EnvBudget) -> Stepping:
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
    count, limit = _lowest(
        (max(DEFAULT_ENVS if vectorized else 2, _ROUND_SECONDS / max(busy + idle, 1e-9)), ""),
        (max(2, _ENV_BYTES_TOTAL / max(cost.memory_bytes, 1)), _memory(cost.memory_bytes)),
        (budget.free_bytes / max(cost.memory_bytes, 1), _memory(cost.memory_bytes)),
        (
            max(2, _BUILD_SECONDS_TOTAL / max(cost.build_seconds, 1e-9)),
            f", and an env takes {_duration(cost.build_seconds)} to build",
        ),
        _observation_limit(cost),
    )
    return Stepping(min(count, most_envs), 0, reason + limit)


def _count_processes(cost: EnvCost, budget: EnvBudget, wanted: float) -> tuple[int, str]:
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


def _lowest(*limits: tuple[float, str]) -> tuple[int, str]:
    """Returns the lowest limit and its reason. It is a power of two, so it divides a batch."""
    counts = [
        (1 << int(math.log2(max(1, min(most, MAX_CHOSEN_ENVS)))), words) for most, words in limits
    ]
    return min(counts, key=lambda count: count[0])


def _observation_limit(cost: EnvCost) -> tuple[float, str]:
    size = cost.observation_bytes
    return max(2, _OBSERVATION_BYTES_TOTAL / max(size, 1)), f", and shows {size / 1e3:,.0f} KB"


def _memory(size: int) -> str:
    return f", and an env takes {size / 1e6:,.0f} MB"


def _duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.1f} s"
