"""`rollcast sweep` is one worker, which runs trials until none is left on any machine."""

import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from rollcast.sweeps.config import Point
from rollcast.sweeps.plan import SweepPlan, plan_for_folder
from rollcast.sweeps.population.command import train_populations
from rollcast.sweeps.processes import (
    POLL_SECONDS,
    Resources,
    RunProcess,
    allocate_resources,
    in_group,
)
from rollcast.sweeps.results import hide_secrets_in_folders, trial_folder, write_results
from rollcast.sweeps.study import wrap_database_errors
from rollcast.sweeps.trial_store import (
    HEARTBEAT_SECONDS,
    MAX_KILLS,
    Attempt,
    TrialKey,
    TrialStore,
    points_of,
)
from rollcast_common.errors import RollcastError, UsageError, suggest
from rollcast_common.process.signals import catch_stop_signals

_RETRY_SECONDS = 1.0
_STAGES = 10
"""A trial is compared with the others at this many points of its length."""


@dataclass
class _RunningTrial:
    attempt: Attempt
    process: RunProcess
    next_heartbeat: float = 0.0
    stop_early: bool = False


def run_sweep(
    plan: SweepPlan, folder: Path, storage: str | None, parallel: int | None, retry: bool = False
) -> None:
    plan = plan_for_folder(plan, folder)
    cores, gpus = plan.sweep.cores, plan.sweep.gpus
    options = (allocate_resources(config, cores, gpus, parallel) for config in plan.examples)
    free = max(options, key=lambda found: found[0].gpu is not None)
    if plan.sweep.search == "pbt":
        train_populations(plan, folder, storage, free, retry)
        return
    with (
        wrap_database_errors(),
        closing(TrialStore(plan, folder, storage)) as store,
        catch_stop_signals() as interrupted,
    ):
        print(f"The sweep is in {folder}. It runs {len(free)} trial(s) at a time here.", flush=True)
        hide_secrets_in_folders(plan, folder, store.attempts())
        if retry:
            store.retry_failed()
        worker = _Worker(plan, folder, store, free)
        while worker.poll(stopping=interrupted.is_set()):
            time.sleep(POLL_SECONDS)
        if interrupted.is_set():
            print("Stopped. The same command goes on from here.")
            return
        with FileLock(folder / ".results"):  # Other workers end at the same moment.
            if not write_results(plan, folder, store.attempts()):
                raise RollcastError(
                    f"No trial has finished, and {folder / 'trials.csv'} says why. To try again, "
                    "add --retry, or for other settings give another --sweep-dir."
                )


class _Worker:
    def __init__(
        self, plan: SweepPlan, folder: Path, store: TrialStore, free: list[Resources]
    ) -> None:
        self._plan = plan
        self._folder = folder
        self._store = store
        self._free = free
        self._trials: list[_RunningTrial] = []
        self._grid = list(plan.sweep.grid()) if plan.sweep.search == "grid" else None
        self._next_claim = 0.0
        self._work_remains = True
        # Kills before this start do not count, since the user may have freed some memory.
        self._earlier_kills = _count_kills(store.attempts())

    def poll(self, stopping: bool) -> bool:
        """Ends and starts trials. Returns True while there is more to do, or to wait for."""
        for trial in list(self._trials):
            if not trial.process.running:
                self._conclude(trial, stopping)
            elif stopping or not self._may_continue(trial):
                trial.process.stop()
        if self._free and not stopping and time.monotonic() >= self._next_claim:
            self._start_next()
        return bool(self._trials) or (self._work_remains and not stopping)

    def _start_next(self) -> None:
        attempts = self._store.attempts()
        if self._store.release_lost(attempts):
            return
        wanted = next(self._open_trials(attempts), None)
        self._work_remains = bool(wanted) or any(attempt.state == "running" for attempt in attempts)
        if not (attempt := wanted and self._store.claim(*wanted)):
            # The delay is random, so that two workers who both withdrew do not meet again.
            self._next_claim = time.monotonic() + random.uniform(0, _RETRY_SECONDS)
            return
        values = self._plan.values(attempt.point) | {"seed": attempt.key.seed}
        run_dir = str(self._folder / trial_folder(self._plan, attempt))
        process = RunProcess(
            in_group(values, self._folder), run_dir, self._free.pop(), once=True, resume=True
        )
        self._trials.append(_RunningTrial(attempt, process))
        print(f"Started {run_dir}.", flush=True)

    def _open_trials(self, attempts: list[Attempt]) -> Iterator[tuple[TrialKey, Point | None]]:
        """Yields the trials to claim. A search adds seeds only once a sample's first has ended."""
        kills = _count_kills(attempts) - self._earlier_kills
        taken = {a.key: a for a in attempts if kills[a.key] >= MAX_KILLS}
        taken |= {a.key: a for a in attempts if a.holds_trial}
        first, *others = seeds = self._plan.seeds
        if self._grid is not None:
            keys = (TrialKey(sample, seed) for seed in seeds for sample in range(len(self._grid)))
            yield from ((key, self._grid[key.sample]) for key in keys if key not in taken)
            return
        # A trial that was interrupted keeps its point, and so its folder and its checkpoint.
        points = points_of(attempts)
        for sample in range(int(min(self._plan.sweep.samples, self._plan.sweep.size))):
            if (first_trial := taken.get(TrialKey(sample, first))) is None:
                yield TrialKey(sample, first), points.get(sample)
            elif first_trial.state == "finished":
                keys = (TrialKey(sample, seed) for seed in others)
                yield from ((key, first_trial.point) for key in keys if key not in taken)

    def _may_continue(self, trial: _RunningTrial) -> bool:
        if (now := time.monotonic()) < trial.next_heartbeat:
            return True
        trial.next_heartbeat = now + HEARTBEAT_SECONDS
        trial.stop_early = trial.stop_early or self._report_curve(trial)
        return self._store.heartbeat(trial.attempt.number) and not trial.stop_early

    def _report_curve(self, trial: _RunningTrial) -> bool:
        """Stores the trial's metric so far. Returns True if it should be stopped early."""
        plan = self._plan
        if self._grid or not plan.sweep.early_stopping or trial.attempt.key.seed != plan.seeds[0]:
            return False
        stages: dict[int, float] = {}
        for line in trial.process.metrics():
            if line.get(plan.metric) is not None:
                for stage in range(1, int(line["progress"] * _STAGES) + 1):
                    stages.setdefault(stage, line[plan.metric])
        return self._store.should_stop_early(trial.attempt.number, stages)

    def _conclude(self, trial: _RunningTrial, stopping: bool) -> None:
        process, number, metric = trial.process, trial.attempt.number, self._plan.metric
        self._trials.remove(trial)
        self._free.append(process.resources)
        self._work_remains, self._next_claim = True, 0.0
        failure = process.failure()
        # A start that only evaluates writes a line without the losses and the user's own metrics.
        last = {key: value for line in process.metrics() for key, value in line.items()}
        cut_short = failure or process.summary()["stop_reason"] == "interrupted"
        if cut_short and trial.stop_early:
            self._store.end(number, "stopped")
            outcome = "was stopped early"
        elif cut_short and (stopping or not failure):
            self._store.end(number, "void")
            outcome = "was interrupted"
        elif process.was_killed:
            self._store.end(number, "killed", error=failure)
            outcome = f"ended early: {failure} It gets {MAX_KILLS} tries, each from its checkpoint"
        elif not failure and metric not in last:
            lack = f"has no metric {metric}"
            first = not any(
                a.state == "finished" or (a.state == "failed" and a.error == f"It {lack}.")
                for a in self._store.attempts()
            )
            self._store.end(number, "failed", error=f"It {lack}.")
            if first:  # If the name is wrong, every other trial would be in vain too.
                raise UsageError(
                    f"{process.run_dir} {lack}.{suggest(metric, last)}\n"
                    "Mend sweep.metric. If other trials have it, the same command goes on."
                )
            outcome = lack
        elif failure or last[metric] is None:
            failure = failure or f"It ended without a value of {metric}."
            self._store.end(number, "failed", error=failure)
            outcome = f"failed: {failure}"
        else:
            self._report_curve(trial)  # Later trials are compared with its whole curve.
            self._store.end(number, "finished", last[metric])
            outcome = f"finished with {metric} {last[metric]:.5g}"
        print(f"{process.run_dir} {outcome.rstrip('.')}.", flush=True)


def _count_kills(attempts: list[Attempt]) -> Counter[TrialKey]:
    return Counter(attempt.key for attempt in attempts if attempt.state == "killed")
