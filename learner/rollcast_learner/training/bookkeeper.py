"""What only one learner does, however many there are: it keeps the run directory."""

import logging
import time
from pathlib import Path

from rollcast_common.storage.locations import locate, wrap_os_errors
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.summary import Summary, write_summary
from rollcast_learner.reporting.terminal import Terminal
from rollcast_learner.storage.bucket import BucketDirectory
from rollcast_learner.storage.directory import LOG_FILE, RunDirectory
from rollcast_learner.storage.format import Checkpoint
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.curricula import Curricula
from rollcast_learner.training.history import History, restore
from rollcast_learner.training.policies import Policies

log = logging.getLogger("rollcast")


class Bookkeeper:
    """It does nothing until it has a directory, which a rank that follows never gets."""

    def __init__(
        self,
        policies: Policies,
        curricula: Curricula,
        stats: RunStats,
        starts: SeedAllocator,
        terminal: Terminal,
    ) -> None:
        self.history: History | None = None
        """There is one once `begin` has had a directory to write."""
        self._policies = policies
        self._curricula = curricula
        self._stats = stats
        self._starts = starts
        self._terminal = terminal
        self._directory: RunDirectory | None = None
        self._replacing = False
        """True while the run that --force replaces is still in the directory."""
        self._address: str | None = None
        self._next_report = time.monotonic() + policies.config.report_seconds

    @property
    def location(self) -> Path | str | None:
        place = self._directory.location if self._directory and not self._replacing else None
        return place if isinstance(place, Path | None) else str(place)

    @property
    def save_is_due(self) -> bool:
        return bool(self._policies.trainers and self.history and self.history.save_is_due)

    def take(self, resume: bool, force: bool) -> Checkpoint | None:
        """Lock the directory, unless it is to be named for an env that is unknown yet.

        It writes nothing, and returns the checkpoint to go on from.
        """
        config, stats = self._policies.config, self._stats
        if not config.run_dir:
            self._directory = (
                RunDirectory.for_env(config.env.id, stats.saves) if config.env.id else None
            )
            return None
        place = locate(config.run_dir)
        if isinstance(place, Path):
            self._directory = RunDirectory(place, stats.saves)
        else:
            self._directory = BucketDirectory(place, config.storage, stats.saves, resume, force)
        self._directory.check(resume, force)
        with wrap_os_errors(f"Cannot read {place}"):
            return restore(self._directory, config, stats, self._starts) if resume else None

    def begin(self, resumed: Checkpoint | None, replace: bool = False) -> None:
        """Start to write the directory. A run that is to be replaced stays until `has_trained`."""
        if not (directory := self._directory):
            return
        if replace and directory.holds_run:
            self._replacing = True
            log.info("The run in %s stays until this one's first update.", directory.location)
            return
        config, stats = self._policies.config, self._stats
        with wrap_os_errors(f"Cannot write to {directory.location}"):
            self.history = History(directory, config, stats, self._starts, self._curricula, resumed)
            self._terminal.log_file.keep_in(directory.path / LOG_FILE)
        directory.begin()
        stats.info |= {"run": directory.location.name or str(directory.location)}
        log.info("The run directory is %s.", directory.location)

    def has_trained(self) -> None:
        """Call it after each update, before it is counted. The first one replaces the old run."""
        if self._replacing and self._directory:
            self._directory.clear()
            self._replacing = False
            self.begin(None)
            self.write_config()
            self.announce(self._address)

    def begin_for(self, env: str) -> None:
        """Begin now, if the directory has waited for the env's name."""
        if not self._directory:
            self._directory = RunDirectory.for_env(env, self._stats.saves)
            self.begin(None)
            self.announce(self._address)

    def announce(self, address: str | None, finished: str | None = None) -> None:
        """Say where the learner listens, or why the run is over."""
        self._address = address
        if self._directory:
            self._directory.announce(address, finished)

    def write_config(self) -> None:
        if self.history:
            with wrap_os_errors(f"Cannot write to {self.location}"):
                self.history.write_config(self._policies.config, self._policies.settled)

    def report_if_due(self) -> None:
        if self._policies.trainers and (now := time.monotonic()) >= self._next_report:
            self._next_report = now + self._policies.config.report_seconds
            self.report(scheduled=True)

    def report(self, scheduled: bool = False) -> None:
        if self.history and self._policies.trainers:
            self._policies.refresh_diagnostics()
            self._policies.warn_of_unused()
            self.history.records.write_metrics(scheduled)
            self._terminal.report_progress()

    def save(self, scheduled: bool = False) -> None:
        if self.history and self._policies.trainers:
            self.history.save(self._policies.states, scheduled)

    def raise_if_lost(self) -> None:
        if self._directory:
            self._directory.raise_if_lost()

    def finish(self, summary: Summary) -> None:
        """Write the summary, and return once all records are safe."""
        if self.history and self._directory:
            self.history.close()
            with wrap_os_errors(f"Cannot write to {self.location}"):
                write_summary(summary, self._directory.path)
            self._directory.settle()
        elif self._replacing and self._directory:
            log.info("Nothing was trained, so the run in %s stays.", self._directory.location)

    def close(self) -> None:
        if self._directory:
            self._directory.close()
