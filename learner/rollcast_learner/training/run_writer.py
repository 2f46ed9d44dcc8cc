"""Writes the run directory. Of several learners, only rank 0 has a writer."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from rollcast_common.data.steps import Episodes
from rollcast_common.envs.code import EnvCode
from rollcast_common.storage.locations import locate, wrap_os_errors
from rollcast_learner.core.run_files import CHECKPOINTS, LOG_FILE, STARTS_FILE, SUMMARY_FILE
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.records import RecordWriter
from rollcast_learner.reporting.summary import Summary
from rollcast_learner.reporting.terminal import Terminal
from rollcast_learner.storage import rollback
from rollcast_learner.storage.bucket import BucketDirectory
from rollcast_learner.storage.checkpoint_manager import CheckpointManager
from rollcast_learner.storage.config import RunDirConfig
from rollcast_learner.storage.directory import RunDirectory
from rollcast_learner.storage.files import write_json
from rollcast_learner.storage.finding import LATEST
from rollcast_learner.storage.format import MANIFEST, Checkpoint, PolicyState
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.checkpoint_schedule import CheckpointSchedule
from rollcast_learner.training.config import PoliciesConfig
from rollcast_learner.training.resume import restore, update_task
from rollcast_learner.training.task import Task

log = logging.getLogger("rollcast")


class RunWriter:
    """Saves a run's config, records, checkpoints and summary. It runs on the training thread.

    `open` locks the directory, and `begin` starts to write it. Writing is put off while the
    directory waits for the name of the env, or holds a run that `--force` is to replace. Episodes
    and evaluations must wait until `is_writing`; reports and saves before then are skipped.
    """

    # These exist once `is_writing` is True.
    _records: RecordWriter
    _checkpoints: CheckpointManager
    _schedule: CheckpointSchedule
    _saved_position: tuple[int, int] | None
    _task: Task
    """The task that the scores were last known to be for."""

    def __init__(
        self,
        settings: RunDirConfig,
        config: PoliciesConfig,
        stats: RunStats,
        seeds: SeedAllocator,
        terminal: Terminal,
    ) -> None:
        self.is_writing = False
        self._settings = settings
        self._config, self._settled = config, False
        self._stats = stats
        self._seeds = seeds
        self._terminal = terminal
        self._run_dir: RunDirectory | None = None
        self._force = self._holds_old_run = False
        self._address: str | None = None

    @property
    def location(self) -> Path | str | None:
        """The run's folder or URL, once the run has one of its own."""
        place = self._run_dir.location if self._run_dir and not self._holds_old_run else None
        return place if isinstance(place, Path | None) else str(place)

    @property
    def save_is_due(self) -> bool:
        return self.is_writing and self._schedule.is_due(
            self._copy_seconds + self._checkpoints.write_seconds
        )

    def open(self, resume: bool, force: bool) -> Checkpoint | None:
        """Locks the directory, and returns the checkpoint to resume. It writes nothing."""
        self._force, saves = force, self._stats.saves
        if not self._settings.run_dir:
            env = self._config.env.id
            self._run_dir = RunDirectory.for_env(env, saves) if env else None
            return None
        if isinstance(place := locate(self._settings.run_dir), Path):
            self._run_dir = RunDirectory(place, saves)
        else:
            self._run_dir = BucketDirectory(place, self._settings.storage, saves, resume, force)
        self._run_dir.check(resume, force)
        with wrap_os_errors(f"Cannot read {place}"):
            if resumed := restore(self._run_dir, self._config, self._stats) if resume else None:
                self._seeds.continue_from(**resumed.run["starts"])
        return resumed

    def begin(self, config: PoliciesConfig, resumed: Checkpoint | None) -> None:
        self._config = config
        if self._run_dir and self._force and self._run_dir.holds_run:
            self._holds_old_run = True
            log.info("The run in %s stays until this one's first update.", self._run_dir.location)
        elif self._run_dir:
            self._start_writing(self._run_dir, resumed)

    def begin_for_env(self, config: PoliciesConfig, env: str) -> None:
        """Starts to write, if the directory has been waiting for the name of the env."""
        if not self._run_dir:
            self._run_dir = RunDirectory.for_env(env, self._stats.saves)
            self.begin(config, None)
            self.announce(self._address)

    def replace_old_run(self) -> None:
        """Call it after each update, before that is counted. Only the first call does anything."""
        if self._run_dir and self._holds_old_run:
            self._run_dir.clear()
            self._holds_old_run = False
            self._start_writing(self._run_dir, None)
            self.write_config(self._config, self._settled)
            self.announce(self._address)

    def announce(self, address: str | None, finished: str | None = None) -> None:
        """Tells actors where the learner listens, or why the run is over."""
        self._address = address
        if self._run_dir:
            self._run_dir.announce(address, finished)

    def write_config(self, config: PoliciesConfig, settled: bool) -> None:
        """Call it once an actor has shown that the settings fit.

        The defaults that depend on the spaces are left out unless they are `settled`.
        """
        self._config, self._settled = config, settled
        if self._run_dir and self.is_writing:
            with wrap_os_errors(f"Cannot write to {self.location}"):
                self._write_config(self._run_dir, settled)

    def write_episodes(self, episodes: Episodes, actor: int, policy: str) -> None:
        """Call it before the stats count the episodes."""
        assert self._run_dir
        if (code := self._stats.fleet.env_code) and code is not self._task.code:
            self._task = update_task(self._task, self._task.config, self._stats, self._run_dir.path)
        self._records.write_episodes(episodes, actor, policy)
        for name, values in episodes.metrics.items():
            # The returns of another task come without episodes, and so have no rows.
            if (kept := self._stats.custom.add(name, values)) and episodes.returns:
                self._records.write_episode_metric(kept, values)

    def write_evaluation(self, steps: int, seconds: float, episodes: int) -> None:
        self._records.write_evaluation(steps, seconds, episodes)

    def write_video(self, content: bytes, steps: int) -> None:
        assert self._run_dir
        self._run_dir.write_video(content, steps)

    def report(self, scheduled: bool = False) -> None:
        """Writes the metrics to the records and the log. A `scheduled` report may be left out."""
        if self.is_writing:
            self._records.write_metrics(scheduled)
            self._terminal.report_progress()

    def save(
        self,
        copy_policies: Callable[[], dict[str, PolicyState]],
        run_state: dict[str, Any],
        scheduled: bool = False,
    ) -> None:
        """Saves a checkpoint, unless the newest one has the same state and needs no copy.

        A `scheduled` save is one that `save_is_due` asked for, and may be an interim one.
        """
        if not self.is_writing:
            return
        interim = self._schedule.record_save(scheduled)
        if self._saved_position != (position := self._position()):
            # An interim checkpoint does not stand in for a regular one of the same state.
            self._saved_position, began = None if interim else position, time.monotonic()
            self._checkpoints.save(self.make_checkpoint(copy_policies(), run_state), interim)
            self._copy_seconds = time.monotonic() - began

    def make_checkpoint(
        self, policies: dict[str, PolicyState], run_state: dict[str, Any]
    ) -> Checkpoint:
        """`run_state` holds what other parts of the run save, such as the curricula."""
        run = {
            "stats": self._stats.get_state(),
            "working_directory": str(Path.cwd()),
            "env_code": self._task.code.to_json(),
            **run_state,
            "starts": self._seeds.to_json(),
            "record_sizes": self._records.flush(),
        }
        return Checkpoint(self._stored_config, run, policies)

    def save_best(self, checkpoint: Checkpoint) -> None:
        self._checkpoints.save(checkpoint, best=True)

    def raise_if_lost(self) -> None:
        """Raises if another learner has taken the run over."""
        if self._run_dir:
            self._run_dir.raise_if_lost()

    def finish(self, summary: Summary) -> None:
        """Writes the summary, and returns once everything is safely stored."""
        if self._run_dir and self.is_writing:
            with closing(self._records):
                self._checkpoints.close()
            figures = {key: value for key, value in vars(summary).items() if key != "run_dir"}
            with wrap_os_errors(f"Cannot write to {self.location}"):
                write_json(self._run_dir.path / SUMMARY_FILE, figures)
            self._run_dir.flush()
        elif self._run_dir and self._holds_old_run:
            log.info("Nothing was trained, so the run in %s stays.", self._run_dir.location)

    def close(self) -> None:
        if self._run_dir:
            self._run_dir.close()

    def _start_writing(self, run_dir: RunDirectory, resumed: Checkpoint | None) -> None:
        path, stats, settings = run_dir.path, self._stats, self._settings
        self._stored_config = resumed.config if resumed else {}
        self._task = Task.of(resumed) if resumed else Task(self._config, EnvCode())
        with wrap_os_errors(f"Cannot write to {run_dir.location}"):
            self._seeds.persist_in(path / STARTS_FILE, run_dir.on_file_written)
            start, sizes = self._seeds.incarnation, resumed.run["record_sizes"] if resumed else {}
            rollback.set_records_aside(run_dir, resumed, start)
            (path / SUMMARY_FILE).unlink(missing_ok=True)  # It marks a learner that has exited.
            if not resumed:  # A resumed run keeps its file until the new settings are known to fit.
                self._write_config(run_dir, settled=False)
            self._records = RecordWriter(path, stats, sizes, start, settings.storage.thin_records)
            self._schedule = CheckpointSchedule(settings.checkpoint, stats.training)
            self._checkpoints = CheckpointManager(run_dir, settings.checkpoint.keep)
            # Copies of one state must not push older checkpoints out.
            is_saved = resumed and any(path.glob(f"{CHECKPOINTS}/{LATEST}-*/{MANIFEST}"))
            self._saved_position = self._position() if is_saved else None
            self._copy_seconds = 0.0
            self.is_writing = True
            self._terminal.log_file.open(path / LOG_FILE)
        run_dir.begin()
        stats.info |= {"run": run_dir.location.name or str(run_dir.location)}
        log.info("The run directory is %s.", run_dir.location)

    def _write_config(self, run_dir: RunDirectory, settled: bool) -> None:
        config, algo = self._config, self._config.algo
        values = self._stored_config = config.model_dump(mode="json", exclude={"run_dir"})
        if not settled:
            for key in algo.image_defaults.keys() - algo.model_fields_set:
                del values["algo"][key]
        if config.auto_size and not config.sync:
            values["algo"] |= dict.fromkeys(sorted(algo.open_keys), "auto")
        run_dir.write_config(values)
        self._task = update_task(self._task, config, self._stats, run_dir.path)
        run_dir.on_file_written()

    def _position(self) -> tuple[int, int]:
        return self._stats.training.updates, self._stats.evaluation.updates
