"""Keeps a sweep's trials in an Optuna study, which several processes and machines may share.

Optuna's own queue and grid can hand one trial to two workers. So a trial is claimed here: a worker
records its attempt first and looks second, and withdraws if it sees another of the same trial. Of
two that race, at least one sees the other.
"""

import os
import secrets
import socket
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import optuna
from filelock import FileLock, Timeout
from optuna.exceptions import UpdateFinishedTrialError
from optuna.pruners import MedianPruner
from optuna.trial import TrialState

from rollcast.sweeps.config import Point
from rollcast.sweeps.plan import FINGERPRINT_FILE, MAY_CHANGE, SweepPlan
from rollcast.sweeps.study import Sampler, open_database
from rollcast_common.errors import UsageError
from rollcast_learner.storage.files import PRIVATE, make_private, write_atomically

LEASE_SECONDS = 60.0
"""An attempt that has sent no heartbeat for this long is given to another worker."""
HEARTBEAT_SECONDS = LEASE_SECONDS / 12
MAX_KILLS = 3
_WORKERS = ".workers"
_DATABASE = "study.db"

State = Literal["running", "finished", "stopped", "failed", "killed", "void"]
"""A `stopped` attempt was ended early for its poor score. A `void` one was withdrawn, interrupted,
lost or given to `--retry`. After a `void` or a `killed` one, the trial may be attempted again."""
_STATES: dict[TrialState, State] = {
    TrialState.RUNNING: "running",
    TrialState.COMPLETE: "finished",
    TrialState.PRUNED: "stopped",
}


class TrialKey(NamedTuple):
    """Identifies a trial: a combination of values, by its number, and a seed."""

    sample: int
    seed: int


@dataclass(frozen=True)
class Attempt:
    """One worker's try at a trial. Optuna calls this a trial."""

    number: int
    key: TrialKey
    point: Point
    state: State
    value: float | None
    worker: str
    heartbeats: int
    error: str | None

    @property
    def holds_trial(self) -> bool:
        return self.state not in ("killed", "void")


def points_of(attempts: list[Attempt]) -> dict[int, Point]:
    """Returns each sample's point, leaving out claims that were withdrawn before they ran."""
    return {a.key.sample: a.point for a in reversed(attempts) if a.holds_trial or a.heartbeats}


class TrialStore:
    _OUTPUTS: tuple[str, ...] = ("trials.csv", "results.csv", "results.png", "best.yaml")

    def __init__(self, plan: SweepPlan, folder: Path, storage: str | None) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        _refuse_foreign_files(folder, self._OUTPUTS)
        self._workers = folder / _WORKERS
        self._worker = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        # The worker holds this lock for life, so that others on its machine notice its death.
        self._alive = FileLock(self._workers / self._worker)
        try:
            folder.mkdir(0o700 if plan.names_are_private else 0o777, parents=True, exist_ok=True)
            self._workers.mkdir(exist_ok=True)
            self._alive.acquire()
        except OSError as error:
            raise UsageError(f"Cannot use {folder} as --sweep-dir: {error.strerror}.") from None
        self._claimed: dict[int, optuna.Trial] = {}
        self._last_heard: dict[int, tuple[int, float]] = {}
        self._heartbeats = 0
        with FileLock(self._workers / "opening"):
            # The trials' folders outlive a study that is deleted, or swapped for another.
            marker = folder / FINGERPRINT_FILE
            if marker.exists() and marker.read_text() != plan.fingerprint():
                raise _settings_differ(folder)
            if plan.is_private and not storage:  # SQLite gives its journal the same mode.
                (folder / _DATABASE).touch(PRIVATE)
                make_private(folder / _DATABASE)
            self._study = optuna.create_study(
                storage=open_database(storage or f"sqlite:///{folder / _DATABASE}"),
                study_name=folder.resolve().name if storage else "sweep",
                direction="maximize" if plan.sweep.goal == "max" else "minimize",
                pruner=MedianPruner(n_startup_trials=4, n_warmup_steps=3, n_min_trials=4),
                load_if_exists=True,
            )
            if not self._matches(plan):
                raise _settings_differ(folder)
            write_atomically(marker, plan.fingerprint().encode(), plan.is_private)
        self._sampler = Sampler(plan.sweep, self._study)

    def attempts(self) -> list[Attempt]:
        found, forgiven = [], set(self._study.user_attrs.get("forgiven", ()))
        for trial in self._study.get_trials(deepcopy=False):
            if claim := (attributes := trial.user_attrs).get("claim"):
                state = _STATES.get(trial.state) or attributes.get("ending", "void")
                state = "void" if trial.number in forgiven else state
                key, point, worker = TrialKey(*claim["key"]), claim["point"], claim["worker"]
                heartbeats, error = attributes.get("beats", 0), attributes.get("error")
                found.append(
                    Attempt(trial.number, key, point, state, trial.value, worker, heartbeats, error)
                )
        return found

    def claim(self, key: TrialKey, point: Point | None) -> Attempt | None:
        """Claims a trial, and samples its point if need be. Returns None if a rival claims it."""
        if point:
            (trial, point), is_new = self._sampler.begin(point), False
        else:
            tried = list(points_of(self.attempts()).values())
            trial, point = self._sampler.begin_another(tried)
            is_new = point not in tried
        trial.set_user_attr("claim", {"key": key, "point": point, "worker": self._worker})
        self._claimed[trial.number] = trial
        holders = (attempt for attempt in self.attempts() if attempt.holds_trial)
        rivals = [a for a in holders if a.key == key or (is_new and a.point == point)]
        if [a.number for a in rivals] == [trial.number]:
            return rivals[0]
        self.end(trial.number, "void")
        return None

    def retry_failed(self) -> None:
        """Lets the trials that have failed so far be attempted again."""
        self._forgive([attempt.number for attempt in self.attempts() if attempt.state == "failed"])

    def has_scores(self) -> bool:
        return any(attempt.state in ("finished", "stopped") for attempt in self.attempts())

    def heartbeat(self, number: int) -> bool:
        """Shows that the attempt is alive. Returns False if it has been given up as lost."""
        self._heartbeats += 1
        try:
            self._claimed[number].set_user_attr("beats", self._heartbeats)
        except UpdateFinishedTrialError:
            return False
        return True

    def should_stop_early(self, number: int, stages: dict[int, float]) -> bool:
        """Records the metric at each stage. Returns True if it is below the others' median."""
        trial = self._claimed[number]
        with suppress(UpdateFinishedTrialError), warnings.catch_warnings(action="ignore"):
            for stage, value in stages.items():
                trial.report(value, stage)
        return trial.should_prune()

    def end(
        self, number: int, state: State, value: float | None = None, error: str | None = None
    ) -> None:
        trial = self._claimed.pop(number, None)
        with suppress(UpdateFinishedTrialError):
            if trial and error:
                trial.set_user_attr("error", error)
                trial.set_user_attr("ending", state)
            code = next((code for code, name in _STATES.items() if name == state), TrialState.FAIL)
            self._study.tell(number, value, code, skip_if_finished=True)

    def release_lost(self, attempts: list[Attempt]) -> bool:
        """Voids the attempts of workers that have died. Returns whether there were any."""
        now = time.monotonic()
        others = [a for a in attempts if a.state == "running" and a.worker != self._worker]
        for attempt in others:
            if self._last_heard.get(attempt.number, (None,))[0] != attempt.heartbeats:
                self._last_heard[attempt.number] = attempt.heartbeats, now
        # Silence is timed by this clock alone, since two machines' may differ.
        lost = [
            attempt
            for attempt in others
            if now - self._last_heard[attempt.number][1] > LEASE_SECONDS
            or self._died_here(attempt.worker)
        ]
        for attempt in lost:
            self.end(attempt.number, "void")
        return bool(lost)

    def close(self) -> None:
        self._alive.release()

    def _forgive(self, numbers: list[int]) -> None:
        self._study.set_user_attr("forgiven", self._study.user_attrs.get("forgiven", []) + numbers)

    def _matches(self, plan: SweepPlan) -> bool:
        """True if the study is new, or was begun with the same settings."""
        for key, value in {"fingerprint": plan.fingerprint(), "metric": plan.metric}.items():
            if key not in self._study.user_attrs:
                self._study.set_user_attr(key, value)
        attributes = self._study.user_attrs
        if attributes["fingerprint"] != plan.fingerprint():
            return False
        # A mistyped metric may be corrected for as long as no trial has been scored by it.
        if attributes["metric"] != plan.metric:
            if self.has_scores():
                return False
            self._study.set_user_attr("metric", plan.metric)
            self.retry_failed()
        return True

    def _died_here(self, worker: str) -> bool:
        lock, host = self._workers / worker, worker.rpartition("-")[0]
        if host == socket.gethostname() and lock.exists():
            with suppress(Timeout), FileLock(lock, blocking=False):
                return True
        return False


def _refuse_foreign_files(folder: Path, outputs: tuple[str, ...]) -> None:
    found = [path for name in outputs if os.path.lexists(path := folder / name)]
    # A sweep makes these before any output, so they are looked for last.
    if found and not any((folder / name).exists() for name in (_WORKERS, FINGERPRINT_FILE)):
        raise UsageError(
            f"{found[0]} is not from a sweep in this folder, and the sweep would overwrite it. "
            "Move it, or choose another --sweep-dir."
        )


def _settings_differ(folder: Path) -> UsageError:
    return UsageError(
        f"The sweep {folder} was begun with other settings, so give another --sweep-dir. "
        f"Only these may change: {', '.join(MAY_CHANGE)}."
    )
