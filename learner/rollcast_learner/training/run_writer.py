"""Writes the run directory. Of several learners, only rank 0 has a writer."""

from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rollcast_common.data.steps import Episodes
from rollcast_common.envs.code import EnvCode
from rollcast_common.logs import log
from rollcast_common.storage.locations import locate, wrap_os_errors
from rollcast_learner.core.run_files import CHECKPOINTS, LOG_FILE, STARTS_FILE, SUMMARY_FILE
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.records import RecordWriter
from rollcast_learner.reporting.summary import Summary
from rollcast_learner.reporting.terminal import Terminal
from rollcast_learner.serving.messages import BatchReady, PolicyRequested
from rollcast_learner.storage import rollback
from rollcast_learner.storage.bucket import BucketDirectory
from rollcast_learner.storage.checkpoint_manager import CheckpointManager
from rollcast_learner.storage.config import RunDirConfig
from rollcast_learner.storage.directory import RunDirectory
from rollcast_learner.storage.files import write_json
from rollcast_learner.storage.finding import LATEST
from rollcast_learner.storage.format import MANIFEST, Checkpoint, PolicyState
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.resume import Task, restore, update_task
from rollcast_learner.training.trainer import Trainer
from rollcast_learner.training.watcher import Watcher


@dataclass
class RunWriter(Watcher):
    """Keeps the run directory, and writes its config once an actor has shown that this fits.

    `open` locks the directory, and `begin` starts to write it. Writing is put off while the
    directory waits for the name of the env, or holds a run that `--force` is to replace. The
    writer has `records` and `checkpoints` only once it `is_writing`.
    """

    settings: RunDirConfig
    policies: Policies
    stats: RunStats
    seeds: SeedAllocator
    terminal: Terminal
    is_writing: bool = False
    resumed_latest: bool = False
    """True if the run was resumed from a checkpoint other than its best."""
    run_dir: RunDirectory | None = None
    records: RecordWriter = field(init=False)
    stored_config: dict[str, Any] = field(default_factory=dict)
    _task: Task = field(init=False)
    """The task that the scores were last known to be for."""
    _holds_old_run: bool = False
    _address: str | None = None

    @property
    def location(self) -> Path | str | None:
        """The run's folder or URL, once the run has one of its own."""
        place = self.run_dir.location if self.run_dir and not self._holds_old_run else None
        return place if isinstance(place, Path | None) else str(place)

    def open(self, resume: bool, force: bool) -> Checkpoint | None:
        """Locks the directory, and returns the checkpoint to resume. It writes nothing."""
        config, saves = self.policies.config, self.stats.saves
        if not self.settings.run_dir:
            self.run_dir = RunDirectory.for_env(config.env.id, saves) if config.env.id else None
            return None
        if isinstance(place := locate(self.settings.run_dir), Path):
            self.run_dir = RunDirectory(place, saves)
        else:
            self.run_dir = BucketDirectory(place, self.settings.storage, saves, resume, force)
        self.run_dir.check(resume, force)
        with wrap_os_errors(f"Cannot read {place}"):
            if resumed := restore(self.run_dir, config, self.stats) if resume else None:
                self.seeds.continue_from(**resumed.run["starts"])
        return resumed

    def begin(self, resumed: Checkpoint | None, force: bool) -> None:
        if self.run_dir and force and self.run_dir.holds_run:
            self._holds_old_run = True
            log.info("The run in %s stays until this one's first update.", self.run_dir.location)
        elif self.run_dir:
            self._start_writing(self.run_dir, resumed)

    def on_policy(self, request: PolicyRequested, trainer: Trainer) -> None:
        if not self.run_dir:
            self.run_dir = RunDirectory.for_env(request.env.id, self.stats.saves)
            self._start_writing(self.run_dir, None)
            self.announce(self._address)
        if self.is_writing and trainer.spaces == request.spaces:
            self._write_config(self.run_dir, settled=self.policies.only_default)

    def on_update(self, batch: BatchReady, trainer: Trainer) -> None:
        """Replaces the old run at the first update. It must run before that update is counted."""
        if self.run_dir and self._holds_old_run:
            self.run_dir.clear()
            self._holds_old_run = False
            self._start_writing(self.run_dir, None)
            self._write_config(self.run_dir, settled=self.policies.only_default)
            self.announce(self._address)

    def announce(self, address: str | None, finished: str | None = None) -> None:
        """Tells actors where the learner listens, or why the run is over."""
        self._address = address
        if self.run_dir:
            self.run_dir.announce(address, finished)

    def write_episodes(self, episodes: Episodes, actor: int, policy: str) -> None:
        """Records episodes and their metrics. Call it before the stats count them."""
        assert self.run_dir
        if (code := self.stats.fleet.env_code) and code is not self._task.code:
            self._task = update_task(self._task, self._task.config, self.stats, self.run_dir.path)
        self.records.write_episodes(episodes, actor, policy)
        for name, values in episodes.metrics.items():
            # The returns of another task come without episodes, and so have no rows.
            if (kept := self.stats.custom.add(name, values)) and episodes.returns:
                self.records.write_episode_metric(kept, values)

    def make_checkpoint(
        self, policies: dict[str, PolicyState], run_state: dict[str, Any]
    ) -> Checkpoint:
        """`run_state` holds what other parts of the run save, such as the curricula."""
        run = {
            "stats": self.stats.get_state(),
            "working_directory": str(Path.cwd()),
            "env_code": self._task.code.to_json(),
            **run_state,
            "starts": self.seeds.to_json(),
            "record_sizes": self.records.flush(),
        }
        return Checkpoint(self.stored_config, run, policies)

    def raise_if_lost(self) -> None:
        """Raises if another learner has taken the run over."""
        if self.run_dir:
            self.run_dir.raise_if_lost()

    def finish(self, summary: Summary) -> None:
        """Writes the summary, and returns once everything is safely stored."""
        if self.run_dir and self.is_writing:
            with closing(self.records):
                self.is_writing = False
                self.checkpoints.close()
            figures = {key: value for key, value in vars(summary).items() if key != "run_dir"}
            with wrap_os_errors(f"Cannot write to {self.location}"):
                write_json(self.run_dir.path / SUMMARY_FILE, figures)
            self.run_dir.flush()
        elif self.run_dir and self._holds_old_run:
            log.info("Nothing was trained, so the run in %s stays.", self.run_dir.location)

    def close(self) -> None:
        """Frees the threads and the files, also of a run that was cut short before `finish`."""
        if self.is_writing:
            self.checkpoints.abandon()
            self.records.close()
        if self.run_dir:
            self.run_dir.close()

    def _start_writing(self, run_dir: RunDirectory, resumed: Checkpoint | None) -> None:
        path, stats, settings = run_dir.path, self.stats, self.settings
        self.stored_config = resumed.config if resumed else {}
        self._task = Task.of(resumed) if resumed else Task(self.policies.config, EnvCode())
        with wrap_os_errors(f"Cannot write to {run_dir.location}"):
            self.seeds.persist_in(path / STARTS_FILE, run_dir.on_file_written)
            start, sizes = self.seeds.incarnation, resumed.run["record_sizes"] if resumed else {}
            rollback.set_records_aside(run_dir, resumed, start)
            (path / SUMMARY_FILE).unlink(missing_ok=True)  # It marks a learner that has exited.
            if not resumed:  # A resumed run keeps its file until the new settings are known to fit.
                self._write_config(run_dir, settled=False)
            self.records = RecordWriter(path, stats, sizes, start, settings.storage.thin_records)
            self.checkpoints = CheckpointManager(run_dir, settings.checkpoint.keep)
            latest = path.glob(f"{CHECKPOINTS}/{LATEST}-*/{MANIFEST}")
            self.is_writing, self.resumed_latest = True, bool(resumed and any(latest))
            self.terminal.log_file.open(path / LOG_FILE)
        run_dir.begin()
        stats.info |= {"run": run_dir.location.name or str(run_dir.location)}
        log.info("The run directory is %s.", run_dir.location)

    def _write_config(self, run_dir: RunDirectory, settled: bool) -> None:
        """The defaults that depend on the spaces are left out unless they are `settled`."""
        config = self.policies.resolved_config()
        values = self.stored_config = config.model_dump(mode="json", exclude={"run_dir"})
        for name, policy in values["policies"].items():
            # Its algorithm may have other defaults than the common section, which is written whole.
            own = config.for_policy(name).model.model_dump(mode="json")
            policy["model"] |= {k: v for k, v in own.items() if v != values["model"][k]}
        if config.algo.adapts_gamma:
            values["algo"]["gamma"] = "auto"
        if not settled:
            for key in config.algo.unsettled_keys:
                del values["algo"][key]
            everyone = [config, *map(config.for_policy, config.policies)]
            for key in {key for each in everyone for key in each.fitted_model_keys}:
                del values["model"][key]
        values["algo"] |= dict.fromkeys(sorted(config.open_keys), "auto")
        for key in config.open_replay_keys:
            values["algo"]["replay"][key] = "auto"
        with wrap_os_errors(f"Cannot write to {run_dir.location}"):
            run_dir.write_config(values)
            self._task = update_task(self._task, config, self.stats, run_dir.path)
            run_dir.on_file_written()
