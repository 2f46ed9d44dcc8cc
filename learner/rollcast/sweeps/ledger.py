"""A sweep's trials in an Optuna study, which several processes and machines may share.

Optuna's own queue and grid can hand one trial to two workers. So a trial is claimed here: a worker
records its attempt first and looks second, and withdraws if it sees another of the same trial. Of
two that race, at least one sees the other.
"""

import json
import secrets
import socket
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import optuna
from filelock import FileLock, Timeout
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import TrialState

from rollcast.sweeps.config import Point, Range
from rollcast.sweeps.database import open_database
from rollcast.sweeps.plan import Plan
from rollcast_common.errors import UsageError

LEASE_SECONDS = 60.0
"""An attempt that has shown no sign of life for this long is given to another worker."""
STAGES = 10
_WORKERS = ".workers"

State = Literal["running", "finished", "stopped", "failed", "killed", "void"]
"""`stopped` is early, for being poor. A `void` attempt was withdrawn, interrupted or lost. After
that, or one whose process was `killed` from outside, the trial may be attempted again."""
_STATES: dict[TrialState, State] = {
    TrialState.RUNNING: "running",
    TrialState.COMPLETE: "finished",
    TrialState.PRUNED: "stopped",
}


class Key(NamedTuple):
    """Names a trial."""

    sample: int
    seed: int


@dataclass(frozen=True)
class Attempt:
    number: int
    key: Key
    point: Point
    state: State
    value: float | None
    worker: str
    beats: int
    error: str | None

    @property
    def holds_trial(self) -> bool:
        return self.state not in ("killed", "void")


class Ledger:
    def __init__(self, plan: Plan, folder: Path, storage: str | None) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        self._sweep = sweep = plan.sweep
        self._workers = folder / _WORKERS
        self._worker = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        # Held for the life of the process, so that one on the same machine can tell if it lives.
        self._alive = FileLock(self._workers / self._worker)
        try:
            self._workers.mkdir(parents=True, exist_ok=True)
            self._alive.acquire()
        except OSError as error:
            raise UsageError(f"Cannot use {folder} as --sweep-dir: {error.strerror}.") from None
        self._distributions = {key: _distribution(v) for key, v in sweep.parameters.items()}
        self._sampler = (
            optuna.samplers.TPESampler(constant_liar=True)
            if sweep.search == "tpe"
            else optuna.samplers.RandomSampler()
        )
        self._held: dict[int, optuna.Trial] = {}
        self._heard: dict[int, tuple[int, float]] = {}
        self._beats = 0
        with FileLock(self._workers / "opening"):
            self._study = optuna.create_study(
                storage=open_database(storage or f"sqlite:///{folder / 'study.db'}"),
                study_name=folder.resolve().name,
                direction="maximize" if sweep.goal == "max" else "minimize",
                pruner=optuna.pruners.MedianPruner(
                    n_startup_trials=4, n_warmup_steps=3, n_min_trials=4
                ),
                load_if_exists=True,
            )
        # A mistyped metric may be mended for as long as no trial has been scored by it.
        scored = any(attempt.state in ("finished", "stopped") for attempt in self.attempts())
        for key, value in {"fingerprint": plan.fingerprint(), "metric": plan.metric}.items():
            if key not in self._study.user_attrs or (key == "metric" and not scored):
                self._study.set_user_attr(key, value)
        notes = self._study.user_attrs
        if (notes["fingerprint"], notes["metric"]) != (plan.fingerprint(), plan.metric):
            raise UsageError(
                f"The sweep {folder} was begun with other settings, and only sweep.seeds, samples, "
                "cores, gpus and early_stopping may change. Give another --sweep-dir."
            )

    def attempts(self) -> list[Attempt]:
        found = []
        for trial in self._study.get_trials(deepcopy=False):
            if claim := (notes := trial.user_attrs).get("claim"):
                state = _STATES.get(trial.state) or notes.get("ending", "void")
                key, point, worker = Key(*claim["key"]), claim["point"], claim["worker"]
                beats, error = notes.get("beats", 0), notes.get("error")
                found.append(
                    Attempt(trial.number, key, point, state, trial.value, worker, beats, error)
                )
        return found

    def claim(self, key: Key, point: Point | None) -> Attempt | None:
        """Without a point, one is sampled. None if another worker has the trial, or wants it."""
        lists = {
            name for name, values in self._sweep.parameters.items() if isinstance(values, list)
        }
        fixed = {name: json.dumps(v) if name in lists else v for name, v in (point or {}).items()}
        self._study.sampler = optuna.samplers.PartialFixedSampler(fixed, self._sampler)
        trial = self._study.ask(self._distributions)
        point = {name: json.loads(v) if name in lists else v for name, v in trial.params.items()}
        point = {name: point[name] for name in self._sweep.parameters}
        trial.set_user_attr("claim", {"key": key, "point": point, "worker": self._worker})
        self._held[trial.number] = trial
        rivals = [a for a in self.attempts() if a.key == key and a.holds_trial]
        if [a.number for a in rivals] == [trial.number]:
            return rivals[0]
        self.end(trial.number, "void")
        return None

    def beat(self, number: int) -> bool:
        """Show that the attempt lives. False if it has been taken for lost."""
        self._beats += 1
        try:
            self._held[number].set_user_attr("beats", self._beats)
        except UpdateFinishedTrialError:
            return False
        return True

    def is_poor(self, number: int, stages: dict[int, float]) -> bool:
        """Record the metric at each of the `STAGES` reached, and hold it against the others'."""
        trial = self._held[number]
        with suppress(UpdateFinishedTrialError), warnings.catch_warnings(action="ignore"):
            for stage, value in stages.items():
                trial.report(value, stage)
        return trial.should_prune()

    def end(
        self, number: int, state: State, value: float | None = None, error: str | None = None
    ) -> None:
        trial = self._held.pop(number, None)
        with suppress(UpdateFinishedTrialError):
            if trial and error:
                trial.set_user_attr("error", error)
                trial.set_user_attr("ending", state)
            code = next((code for code, name in _STATES.items() if name == state), TrialState.FAIL)
            self._study.tell(number, value, code, skip_if_finished=True)

    def release_lost(self, attempts: list[Attempt]) -> bool:
        """Void those of workers that have died. Returns whether there were any."""
        now = time.monotonic()
        others = [a for a in attempts if a.state == "running" and a.worker != self._worker]
        for attempt in others:
            if self._heard.get(attempt.number, (None,))[0] != attempt.beats:
                self._heard[attempt.number] = attempt.beats, now
        # Silence is timed by this clock alone, since two machines' may differ.
        lost = [
            attempt
            for attempt in others
            if now - self._heard[attempt.number][1] > LEASE_SECONDS
            or self._died_here(attempt.worker)
        ]
        for attempt in lost:
            self.end(attempt.number, "void")
        return bool(lost)

    def close(self) -> None:
        self._alive.release()

    def _died_here(self, worker: str) -> bool:
        if (
            worker.rpartition("-")[0] != socket.gethostname()
            or not (self._workers / worker).exists()
        ):
            return False
        with suppress(Timeout), FileLock(self._workers / worker, blocking=False):
            return True
        return False


def _distribution(values: list[Any] | Range) -> BaseDistribution:
    if isinstance(values, list):
        return CategoricalDistribution([json.dumps(value) for value in values])
    if isinstance(values.low, int) and isinstance(values.high, int):
        return IntDistribution(values.low, values.high, values.log)
    return FloatDistribution(values.low, values.high, values.log)
