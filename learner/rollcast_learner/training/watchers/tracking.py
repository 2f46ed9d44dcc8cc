"""Starts and ends the copying of a run to its experiment tracker."""

import importlib.util
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rollcast_common.errors import RollcastError, missing_extra, redaction
from rollcast_common.logs import log
from rollcast_learner.core.stats import TrainingStats
from rollcast_learner.reporting.config import TrackerConfig
from rollcast_learner.reporting.trackers.base import TrackedRun
from rollcast_learner.reporting.trackers.process import TrackerProcess
from rollcast_learner.storage.finding import find_checkpoint
from rollcast_learner.storage.format import Checkpoint, write_checkpoint
from rollcast_learner.storage.sharing import for_sharing
from rollcast_learner.training.run_writer import RunWriter
from rollcast_learner.training.watcher import Watcher


@dataclass
class Tracking(Watcher):
    config: TrackerConfig
    report_seconds: float
    writer: RunWriter
    stats: TrainingStats

    def __post_init__(self) -> None:
        if not importlib.util.find_spec(name := self.config.name):
            raise missing_extra(f"tracker: {name}", name, name)
        self._process: TrackerProcess | None = None
        self._tracked_steps, self._has_begun = -1, False

    def restore(self, resumed: Checkpoint | None) -> None:
        if resumed and resumed.config.get("tracker") == self.config.model_dump():
            self._tracked_steps = resumed.run["stats"]["steps"]

    def on_publish(self) -> None:
        """Begins after the first update, by when the run's folder and config are settled."""
        if self._has_begun or not ((run_dir := self.writer.run_dir) and self.writer.stored_config):
            return
        config, self._has_begun = self.config, True
        place = str(run_dir.location)
        in_group = config.group and f"{config.group}/" in place
        run = TrackedRun(
            config.name,
            config.project,
            config.group,
            self.writer.seeds.run_id,
            place.rpartition(f"{config.group}/")[2] if in_group else run_dir.location.name or place,
            redaction.without_secrets(self.writer.stored_config, lambda _: redaction.HIDDEN),
            str(run_dir.path.absolute()),
            self._tracked_steps,
            self.report_seconds,
        )
        try:
            self._process = TrackerProcess(run)
        except OSError as error:
            log.warning("The run is not tracked, since no process could be started: %s.", error)

    def finish(self, stop_reason: str) -> None:
        """Call it once the run is stored. A run that is over also sends its policy."""
        if self.stats.updates and self.writer.location:
            self.on_publish()
        if not (self._process and self.writer.run_dir):
            return
        with tempfile.TemporaryDirectory() as folder:
            policy = None if stop_reason in ("failed", "interrupted") else Path(folder)
            try:
                if policy:
                    write_checkpoint(policy, for_sharing(find_checkpoint(self.writer.run_dir.path)))
            except (OSError, RollcastError) as error:
                policy = None
                log.warning("The policy is not sent to %s: %s", self.config.name, error)
            self._process.finish(stop_reason, policy)

    def close(self) -> None:
        if self._process:
            self._process.close()
