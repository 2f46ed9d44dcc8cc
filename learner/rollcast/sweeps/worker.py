"""`rollcast sweep`: one worker, which runs trials until none is left anywhere."""

import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from rollcast.sweeps.config import Point
from rollcast.sweeps.database import wrap_database_errors
from rollcast.sweeps.plan import SweepPlan
from rollcast.sweeps.processes import (
    POLL_SECONDS,
    Resources,
    RunProcess,
    allocate_resources,
    catching_signals,
)
from rollcast.sweeps.results import hide_secrets_in_folders, trial_folder, write_results
from rollcast.sweeps.trial_store import (
    LEASE_SECONDS,
    STAGES,
    Attempt,
    TrialKey,
    TrialStore,
    plan_for_folder,
    points_of,
)
from rollcast_common.errors import RollcastError, UsageError, suggest

_LOOK_SECONDS = 1.0
_BEAT_SECONDS = LEASE_SECONDS / 12
_MOST_KILLS = 3


@dataclass
class _Trial:
    attempt: Attempt
    child: RunProcess
    next_beat: float = 0.0
    poor: bool = False


def run_sweep(
    plan: SweepPlan, folder: Path, storage: str | None, parallel: int | None, retry: bool = False
) -> None:
    plan = plan_for_folder(plan, folder)
    options = (
        allocate_resources(c, plan.sweep.cores, plan.sweep.gpus, parallel) for c in plan.examples
    )
    places = max(options, key=lambda found: found[0].gpu is not None)
    with (
        wrap_database_errors(),
        closing(TrialStore(plan, folder, storage)) as ledger,
        catching_signals() as interrupted,
    ):
        print(
            f"The sweep is in {folder}. It runs {len(places)} trial(s) at a time here.", flush=True
        )
        hide_secrets_in_folders(plan, folder, ledger.attempts())
        if retry:
            ledger.retry_failed()
        worker = _Worker(plan, folder, ledger, places)
        while worker.tend(stopping=interrupted.is_set()):
            time.sleep(POLL_SECONDS)
        if interrupted.is_set():
            print("Stopped. The same command goes on from here.")
            return
        with FileLock(folder / ".results"):  # Other workers end at the same moment.
            if not write_results(plan, folder, ledger.attempts()):
                raise RollcastError(
                    f"No trial has finished, and {folder / 'trials.csv'} says why. To try again, "
                    "add --retry, or for other settings give another --sweep-dir."
                )


class _Worker:
    def __init__(
        self, plan: SweepPlan, folder: Path, ledger: TrialStore, places: list[Resources]
    ) -> None:
        self._plan = plan
        self._folder = folder
        self._ledger = ledger
        self._free = places
        self._trials: list[_Trial] = []
        self._grid = list(plan.sweep.grid()) if plan.sweep.search == "grid" else None
        self._next_look = 0.0
        self._more = True
        # A new start tries them afresh, since the user may have made room.
        self._earlier_kills = _kills(ledger.attempts())

    def tend(self, stopping: bool) -> bool:
        """Returns whether there is more to do, or to wait for."""
        for trial in list(self._trials):
            if not trial.child.running:
                self._conclude(trial, stopping)
            elif stopping or not self._is_wanted(trial):
                trial.child.stop()
        if self._free and not stopping and time.monotonic() >= self._next_look:
            self._start_next()
        return bool(self._trials) or (self._more and not stopping)

    def _start_next(self) -> None:
        attempts = self._ledger.attempts()
        if self._ledger.release_lost(attempts):
            return
        wanted = next(self._open_trials(attempts), None)
        self._more = bool(wanted) or any(attempt.state == "running" for attempt in attempts)
        if not (attempt := wanted and self._ledger.claim(*wanted)):
            # At random, so that two workers who both withdrew do not meet again.
            self._next_look = time.monotonic() + random.uniform(0, _LOOK_SECONDS)
            return
        values = self._plan.values(attempt.point) | {"seed": attempt.key.seed}
        run_dir = str(self._folder / trial_folder(self._plan, attempt))
        child = RunProcess(values, run_dir, self._free.pop(), once=True, resume=True)
        self._trials.append(_Trial(attempt, child))
        print(f"Started {run_dir}.", flush=True)

    def _open_trials(self, attempts: list[Attempt]) -> Iterator[tuple[TrialKey, Point | None]]:
        """A search spends further seeds only on a sample whose first has run to its end."""
        kills = _kills(attempts) - self._earlier_kills
        taken = {a.key: a for a in attempts if kills[a.key] >= _MOST_KILLS}
        taken |= {a.key: a for a in attempts if a.holds_trial}
        first, *others = seeds = self._plan.seeds
        if self._grid is not None:
            keys = (TrialKey(sample, seed) for seed in seeds for sample in range(len(self._grid)))
            yield from ((key, self._grid[key.sample]) for key in keys if key not in taken)
            return
        # A trial that was interrupted keeps its point, and so its folder and its checkpoint.
        points = points_of(attempts)
        for sample in range(int(min(self._plan.sweep.samples, self._plan.sweep.size))):
            if (leading := taken.get(TrialKey(sample, first))) is None:
                yield TrialKey(sample, first), points.get(sample)
            elif leading.state == "finished":
                keys = (TrialKey(sample, seed) for seed in others)
                yield from ((key, leading.point) for key in keys if key not in taken)

    def _is_wanted(self, trial: _Trial) -> bool:
        if (now := time.monotonic()) < trial.next_beat:
            return True
        trial.next_beat = now + _BEAT_SECONDS
        trial.poor = trial.poor or self._is_poor(trial)
        return self._ledger.heartbeat(trial.attempt.number) and not trial.poor

    def _is_poor(self, trial: _Trial) -> bool:
        plan = self._plan
        if self._grid or not plan.sweep.early_stopping or trial.attempt.key.seed != plan.seeds[0]:
            return False
        stages: dict[int, float] = {}
        for line in trial.child.metrics():
            if line.get(plan.metric) is not None:
                for stage in range(1, int(line["progress"] * STAGES) + 1):
                    stages.setdefault(stage, line[plan.metric])
        return self._ledger.should_stop_early(trial.attempt.number, stages)

    def _conclude(self, trial: _Trial, stopping: bool) -> None:
        child, number, metric = trial.child, trial.attempt.number, self._plan.metric
        self._trials.remove(trial)
        self._free.append(child.resources)
        self._more, self._next_look = True, 0.0
        failure = child.failure()
        # A start that only evaluates writes a line without the losses and the user's own metrics.
        last = {key: value for line in child.metrics() for key, value in line.items()}
        cut_short = failure or child.summary()["stop_reason"] == "interrupted"
        if cut_short and trial.poor:
            self._ledger.end(number, "stopped")
            news = "was stopped early"
        elif cut_short and (stopping or not failure):
            self._ledger.end(number, "void")
            news = "was interrupted"
        elif child.was_killed:
            self._ledger.end(number, "killed", error=failure)
            news = f"ended early: {failure} It gets {_MOST_KILLS} tries, each from its checkpoint"
        elif not failure and metric not in last:
            lack = f"has no metric {metric}"
            first = not any(
                a.state == "finished" or (a.state == "failed" and a.error == f"It {lack}.")
                for a in self._ledger.attempts()
            )
            self._ledger.end(number, "failed", error=f"It {lack}.")
            if first:  # If the name is wrong, every other trial would be in vain too.
                raise UsageError(
                    f"{child.run_dir} {lack}.{suggest(metric, last)}\n"
                    "Mend sweep.metric. If other trials have it, the same command goes on."
                )
            news = lack
        elif failure or last[metric] is None:
            failure = failure or f"It ended without a value of {metric}."
            self._ledger.end(number, "failed", error=failure)
            news = f"failed: {failure}"
        else:
            self._is_poor(trial)  # Its whole curve is what later trials are held against.
            self._ledger.end(number, "finished", last[metric])
            news = f"finished with {metric} {last[metric]:.5g}"
        print(f"{child.run_dir} {news.rstrip('.')}.", flush=True)


def _kills(attempts: list[Attempt]) -> Counter[TrialKey]:
    return Counter(attempt.key for attempt in attempts if attempt.state == "killed")
