"""Keeps the members' reports in the sweep's study, and their weights in its folder.

An attempt here is one process of one member. Its reports are attributes of its Optuna trial, so a
process that has been given up as lost cannot add any.
"""

import math
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock
from optuna.exceptions import UpdateFinishedTrialError

from rollcast.sweeps.plan import SweepPlan
from rollcast.sweeps.population.history import Population, Report
from rollcast.sweeps.trial_store import LEASE_SECONDS, Attempt, TrialStore
from rollcast_common.errors import UsageError

_ROUND = "round/"
_WORKER = "worker/"


class PopulationStore(TrialStore):
    _OUTPUTS = ("lineage.csv", "schedule.csv", "results.csv", "results.png", "best.yaml")

    def __init__(self, plan: SweepPlan, folder: Path, storage: str | None) -> None:
        self._plan, self._folder = plan, folder
        super().__init__(plan, folder, storage)
        self.weights_folder = folder.resolve() / ".weights"
        self._seen: dict[str, tuple[int, float]] = {}
        """Each other worker's count of announcements, and when that last changed."""
        self._announcements = 0
        try:
            with FileLock(self._workers / "opening"):
                self._mark_folder()
            self._check_folder()
        except UsageError:
            self.close()
            raise

    def populations(self) -> list[Population]:
        """Returns one population for each seed."""
        by_seed = defaultdict(list)
        for _, seed, report in self._all_reports():
            by_seed[seed].append(report)
        return [Population(self._plan.sweep, seed, by_seed[seed]) for seed in self._plan.seeds]

    def record(self, attempt: Attempt, report: Report) -> bool:
        """Returns False if the attempt has been given up as lost."""
        try:
            self._claimed[attempt.number].set_user_attr(f"{_ROUND}{report.round}", asdict(report))
        except UpdateFinishedTrialError:
            return False
        return True

    def retry_failed(self) -> None:
        """Forgets the failures of a round that no member has survived. Others have been mended."""
        hopeless = {
            (population.seed, population.rounds_ended)
            for population in self.populations()
            if not any(report.weights for report in population.ranking(population.rounds_ended))
        }
        self._forgive(
            [number for number, seed, r in self._all_reports() if (seed, r.round) in hopeless]
        )

    def has_scores(self) -> bool:
        return any(report.score is not None for _, _, report in self._all_reports())

    def share_of_members(self, slots: int) -> int:
        """Announces this worker, and returns how many members it should hold to be fair."""
        self._check_folder()  # Two machines that begin at once may both have marked the study.
        self._announcements += 1
        self._study.set_user_attr(_WORKER + self._worker, [self._announcements, slots])
        now, total = time.monotonic(), slots
        for key, value in self._study.user_attrs.items():
            if key.startswith(_WORKER) and key != _WORKER + self._worker:
                # A worker counts once it has been seen to announce, as it may be long dead.
                count, changed = self._seen.setdefault(key, (value[0], -math.inf))
                if count != value[0]:
                    self._seen[key] = value[0], (changed := now)
                total += value[1] * (now - changed < LEASE_SECONDS / 2)
        return max(slots, math.ceil(self._plan.sweep.population * slots / total))

    def remove_old_weights(self, population: Population) -> None:
        """Removes the files that no member can be ordered to load any more."""
        ended = population.rounds_ended
        survived = any(report.weights for report in population.ranking(ended))
        needed = [population.report_at(m, ended - (not survived)) for m in population.members]
        kept = {report.weights for report in needed if report}
        if population.has_ended and survived:
            kept = set()
        for file in self.weights_folder.glob(f"{population.seed}-*.safetensors"):
            if int(file.stem.rpartition("-")[2]) <= ended and file.name not in kept:
                with suppress(OSError):
                    file.unlink()

    def _all_reports(self) -> Iterator[tuple[int, int, Report]]:
        """Yields each report after the number of its attempt and the seed of its population."""
        forgiven = set(self._study.user_attrs.get("forgiven", ()))
        for trial in self._study.get_trials(deepcopy=False):
            for key, value in trial.user_attrs.items():
                if key.startswith(_ROUND) and not (value["error"] and trial.number in forgiven):
                    yield trial.number, trial.user_attrs["claim"]["key"][1], Report(**value)

    def _mark_folder(self) -> None:
        """Gives a new study and its folder the same random mark."""
        self.weights_folder.mkdir(exist_ok=True)
        if "folder" in self._study.user_attrs:
            return
        if any(self._folder.glob("member-*")):
            raise UsageError(
                f"The members in {self._folder} were trained with another database, which holds "
                "their history. Give the same --storage as then, or another --sweep-dir."
            )
        (mark := self.weights_folder / f"study-{secrets.token_hex(8)}").touch()
        self._study.set_user_attr("folder", mark.name)

    def _check_folder(self) -> None:
        if not (self.weights_folder / self._study.user_attrs["folder"]).exists():
            raise UsageError(
                "The database has a sweep of this name that was begun in another folder than "
                f"{self._folder}. Members pass weights through the folder, so all machines need "
                "the same one, on a shared file system. For a new sweep, give it another name."
            )
