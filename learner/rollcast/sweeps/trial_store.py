"""A sweep's trials in an Optuna study, which several processes and machines may share.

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
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

import optuna
from filelock import FileLock, Timeout
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import TrialState

from rollcast.sweeps.config import Point
from rollcast.sweeps.database import open_database
from rollcast.sweeps.plan import MAY_CHANGE, SweepPlan
from rollcast.sweeps.sampling import Sampler
from rollcast_common.errors import UsageError
from rollcast_learner.app.config.layers import ConfigLayer
from rollcast_learner.storage.directory import CONFIG_FILE
from rollcast_learner.storage.files import PRIVATE, make_private, write_atomically
from rollcast_learner.storage.format import migrate_config

LEASE_SECONDS = 60.0
"""An attempt that has shown no sign of life for this long is given to another worker."""
STAGES = 10
_WORKERS = ".workers"
_FINGERPRINT = ".fingerprint"
_DATABASE = "study.db"
_OUTPUTS = ("trials.csv", "results.csv", "results.png", "best.yaml")
_FIRST_DEFAULTS = {"auto_size": False, "flow": {"max_lag": 4}, "env": {"legacy": True}}

State = Literal["running", "finished", "stopped", "failed", "killed", "void"]
"""`stopped` is early, for being poor. A `void` attempt was withdrawn, interrupted, lost or
forgiven. After that, or one that was `killed` from outside, the trial may be attempted again."""
_STATES: dict[TrialState, State] = {
    TrialState.RUNNING: "running",
    TrialState.COMPLETE: "finished",
    TrialState.PRUNED: "stopped",
}


class TrialKey(NamedTuple):
    """Names a trial."""

    sample: int
    seed: int


@dataclass(frozen=True)
class Attempt:
    number: int
    key: TrialKey
    point: Point
    state: State
    value: float | None
    worker: str
    beats: int
    error: str | None

    @property
    def holds_trial(self) -> bool:
        return self.state not in ("killed", "void")


def points_of(attempts: list[Attempt]) -> dict[int, Point]:
    """By sample. A claim that was withdrawn before it ran leaves none."""
    return {a.key.sample: a.point for a in reversed(attempts) if a.holds_trial or a.beats}


class TrialStore:
    def __init__(self, plan: SweepPlan, folder: Path, storage: str | None) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        _refuse_foreign_files(folder)
        self._workers = folder / _WORKERS
        self._worker = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        # Held for the life of the process, so that one on the same machine can tell if it lives.
        self._alive = FileLock(self._workers / self._worker)
        try:
            folder.mkdir(0o700 if plan.names_are_private else 0o777, parents=True, exist_ok=True)
            self._workers.mkdir(exist_ok=True)
            self._alive.acquire()
        except OSError as error:
            raise UsageError(f"Cannot use {folder} as --sweep-dir: {error.strerror}.") from None
        self._held: dict[int, optuna.Trial] = {}
        self._heard: dict[int, tuple[int, float]] = {}
        self._beats = 0
        with FileLock(self._workers / "opening"):
            # The trials' folders outlive a study that is deleted, or swapped for another.
            if (mark := folder / _FINGERPRINT).exists() and mark.read_text() != plan.fingerprint():
                raise _begun_otherwise(folder)
            if plan.is_private and not storage:  # SQLite gives its journal the same mode.
                (folder / _DATABASE).touch(PRIVATE)
                make_private(folder / _DATABASE)
            self._study = optuna.create_study(
                storage=open_database(storage or f"sqlite:///{folder / _DATABASE}"),
                study_name=folder.resolve().name if storage else "sweep",
                direction="maximize" if plan.sweep.goal == "max" else "minimize",
                pruner=optuna.pruners.MedianPruner(
                    n_startup_trials=4, n_warmup_steps=3, n_min_trials=4
                ),
                load_if_exists=True,
            )
            if not self._agrees_with(plan):
                raise _begun_otherwise(folder)
            write_atomically(mark, plan.fingerprint().encode(), plan.is_private)
        self._sampler = Sampler(plan.sweep, self._study)

    def attempts(self) -> list[Attempt]:
        found, forgiven = [], set(self._study.user_attrs.get("forgiven", ()))
        for trial in self._study.get_trials(deepcopy=False):
            if claim := (notes := trial.user_attrs).get("claim"):
                state = _STATES.get(trial.state) or notes.get("ending", "void")
                state = "void" if trial.number in forgiven else state
                key, point, worker = TrialKey(*claim["key"]), claim["point"], claim["worker"]
                beats, error = notes.get("beats", 0), notes.get("error")
                found.append(
                    Attempt(trial.number, key, point, state, trial.value, worker, beats, error)
                )
        return found

    def claim(self, key: TrialKey, point: Point | None) -> Attempt | None:
        """Without a point, one is sampled. None if another worker has the trial, or wants it."""
        if point:
            (trial, point), is_new = self._sampler.begin(point), False
        else:
            tried = list(points_of(self.attempts()).values())
            trial, point = self._sampler.begin_another(tried)
            is_new = point not in tried
        trial.set_user_attr("claim", {"key": key, "point": point, "worker": self._worker})
        self._held[trial.number] = trial
        holders = (attempt for attempt in self.attempts() if attempt.holds_trial)
        rivals = [a for a in holders if a.key == key or (is_new and a.point == point)]
        if [a.number for a in rivals] == [trial.number]:
            return rivals[0]
        self.end(trial.number, "void")
        return None

    def retry_failed(self) -> None:
        """Let the trials that have failed so far be attempted again."""
        failed = [attempt.number for attempt in self.attempts() if attempt.state == "failed"]
        self._study.set_user_attr("forgiven", self._study.user_attrs.get("forgiven", []) + failed)

    def heartbeat(self, number: int) -> bool:
        """Show that the attempt lives. False if it has been taken for lost."""
        self._beats += 1
        try:
            self._held[number].set_user_attr("beats", self._beats)
        except UpdateFinishedTrialError:
            return False
        return True

    def should_stop_early(self, number: int, stages: dict[int, float]) -> bool:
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

    def _agrees_with(self, plan: SweepPlan) -> bool:
        for key, value in {"fingerprint": plan.fingerprint(), "metric": plan.metric}.items():
            if key not in self._study.user_attrs:
                self._study.set_user_attr(key, value)
        notes = self._study.user_attrs
        if notes["fingerprint"] != plan.fingerprint():
            return False
        # A mistyped metric may be mended for as long as no trial has been scored by it.
        if notes["metric"] != plan.metric:
            if any(attempt.state in ("finished", "stopped") for attempt in self.attempts()):
                return False
            self._study.set_user_attr("metric", plan.metric)
            self.retry_failed()
        return True

    def _died_here(self, worker: str) -> bool:
        if (
            worker.rpartition("-")[0] != socket.gethostname()
            or not (self._workers / worker).exists()
        ):
            return False
        with suppress(Timeout), FileLock(self._workers / worker, blocking=False):
            return True
        return False


def plan_for_folder(plan: SweepPlan, folder: Path) -> SweepPlan:
    """Returns the plan under which further trials can be compared with those in the folder.

    Those of release 0.1.0 got `no`, `off` and `None` as text, and had other defaults.
    """
    with suppress(OSError):
        if (
            plan.with_text_words
            and (folder / _FINGERPRINT).read_text() == plan.with_text_words.fingerprint()
        ):
            plan = plan.with_text_words
    for file in islice(folder.glob(f"*/seed-*/{CONFIG_FILE}"), 1):
        trial = migrate_config(ConfigLayer.from_file(file).values)
        if trial["env"]["legacy"] and not trial["auto_size"]:
            return replace(plan, defaults=_FIRST_DEFAULTS)
    return plan


def _refuse_foreign_files(folder: Path) -> None:
    found = [path for name in _OUTPUTS if os.path.lexists(path := folder / name)]
    # A sweep makes these before any output, so they are looked for last.
    if found and not any((folder / name).exists() for name in (_WORKERS, _FINGERPRINT)):
        raise UsageError(
            f"{found[0]} is not from a sweep in this folder, and the sweep would overwrite it. "
            "Move it, or choose another --sweep-dir."
        )


def _begun_otherwise(folder: Path) -> UsageError:
    return UsageError(
        f"The sweep {folder} was begun with other settings, so give another --sweep-dir. "
        f"Only these may change: {', '.join(MAY_CHANGE)}."
    )
