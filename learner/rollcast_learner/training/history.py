"""All that a run leaves behind, and how it is picked up again."""

import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from rollcast_common.data.steps import Episodes
from rollcast_common.envs.code import EnvCode, code_on_disk
from rollcast_common.errors import UsageError
from rollcast_common.storage.locations import wrap_os_errors
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.config.task import TaskConfig
from rollcast_learner.core.episode_tracker import RECENT_EPISODES
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.records import RecordWriter
from rollcast_learner.storage import directory, rollback
from rollcast_learner.storage.checkpoint_manager import (
    BEST,
    LATEST,
    CheckpointManager,
    DamagedSeriesError,
    load_newest,
)
from rollcast_learner.storage.directory import RunDirectory
from rollcast_learner.storage.files import write_atomically
from rollcast_learner.storage.format import MANIFEST, Checkpoint, PolicyState
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training import limits
from rollcast_learner.training.curricula import Curricula, without_scores
from rollcast_learner.training.task import Task, retire_best, start_scores_afresh

log = logging.getLogger("rollcast")

# Until `checkpoint.every_seconds` is a small share of the run, interim checkpoints come sooner.
_INTERIM_SHARE = 0.1
_LEAST_INTERIM_SECONDS = 5.0
_MOST_TIME_SAVING = 0.05


def restore(
    run_dir: RunDirectory, config: Config, stats: RunStats, starts: SeedAllocator
) -> Checkpoint | None:
    """Load the newest checkpoint, and set the counters to it. Writes nothing."""
    path, folder, best = run_dir.location, run_dir.path / directory.CHECKPOINTS, None
    with suppress(DamagedSeriesError):  # It has been warned of, and need not stop the run.
        best = load_newest(folder, BEST)
    task = Task.as_seen_here(config)
    if best and not Task.of(best).changes_to(task):
        stats.evaluation.best_return = best.run["stats"]["eval_return"]
    checkpoint = load_newest(folder, with_data=True) or best
    if checkpoint is None:
        rollback.refuse_if_checkpoints_are_lost(run_dir)
        log.info("%s has no checkpoint to resume, so the run starts from the beginning.", path)
        return None
    rollback.report_unfinished(run_dir, checkpoint)
    before = Config.model_validate(checkpoint.config)
    for name in checkpoint.policies:
        whose = f"policies.{name}." * (name in before.policies)
        _check_fits(before.for_policy(name), config.for_policy(name), f"{path} are for {whose}")
    stats.set_state(checkpoint.run["stats"])
    starts.continue_from(**checkpoint.run["starts"])
    log.info("Resuming %s at step %s.", path, f"{stats.training.steps:,}")
    if changes := Task.of(checkpoint).changes_to(task):
        start_scores_afresh(stats, changes)
        checkpoint.run["curricula"] = without_scores(checkpoint.run.get("curricula", {}))
    old, new = (c.algo.lr.at(limits.progress(c, stats.training)) for c in (before, config))
    if f"{old:.3g}" != f"{new:.3g}":
        log.info("The learning rate was %.3g, and under the new settings is %.3g.", old, new)
    return checkpoint


def _check_fits(before: Config, now: Config, where: str) -> None:
    fixed = {f"model.{key}": (value, getattr(now.model, key)) for key, value in before.model}
    fixed |= {
        f"algo.{key}": (getattr(before.algo, key), getattr(now.algo, key, None))
        for key in ("name", *before.algo.fixed_keys)
    }
    for key, (old, new) in fixed.items():
        # The user's own classes may move; their weights' names and shapes are checked on loading.
        if old != new and key not in ("model.encoder", "model.custom", "model.initial_log_std"):
            raise UsageError(f"The weights in {where}{key}: {old}, so it cannot become {new}.")


class History:
    """Writes the run directory, from where `resumed` left off."""

    def __init__(
        self,
        run_dir: RunDirectory,
        config: Config,
        stats: RunStats,
        starts: SeedAllocator,
        curricula: Curricula,
        resumed: Checkpoint | None,
    ) -> None:
        self._curricula = curricula
        path = run_dir.path
        self._run_dir = run_dir
        self._stats = stats
        self._starts = starts
        starts.keep_in(path / directory.STARTS_FILE, partial(run_dir.changed, False))
        rollback.set_records_aside(run_dir, resumed, starts.incarnation)
        # A summary marks a learner that has exited.
        (path / directory.SUMMARY_FILE).unlink(missing_ok=True)
        self._config = resumed.config if resumed else {}
        self._task = Task.of(resumed) if resumed else Task(config, EnvCode())
        """What the scores were last known to be for."""
        if not resumed:
            # A resumed run keeps its file until an env has shown that the new settings fit.
            self.write_config(config, settled=False)
        sizes = resumed.run["record_sizes"] if resumed else {}
        self.records = RecordWriter(
            path, stats, sizes, starts.incarnation, config.storage.thin_records
        )
        every = config.checkpoint
        self.interval = limits.Interval(
            stats.training, every.every_steps, every.every_updates, every.every_seconds
        )
        folder, saved = path / directory.CHECKPOINTS, partial(run_dir.changed, True)
        self._latest = CheckpointManager(folder, LATEST, every.keep, stats.saves, saved)
        self.best = CheckpointManager(folder, BEST, 1, stats.saves, saved)
        # Copies of one state must not push older checkpoints out.
        has_latest = any(folder.glob(f"{LATEST}-*/{MANIFEST}"))
        self._saved = self._position() if resumed and has_latest else None
        self._timed = every.every_seconds is not None
        self._saved_seconds, self._saved_updates = stats.training.seconds, stats.training.updates
        self._copy_seconds = 0.0

    @property
    def save_is_due(self) -> bool:
        return self.interval.due() or self._interim_is_due()

    def write_config(self, config: Config, settled: bool = True) -> None:
        """Defaults that depend on the spaces are left out, unless there is one known policy."""
        self._config = config.model_dump(mode="json", exclude={"run_dir"})
        if not settled:
            for key in config.algo.image_defaults.keys() - config.algo.model_fields_set:
                del self._config["algo"][key]
        if config.auto_size and not config.sync:
            self._config["algo"] |= dict.fromkeys(sorted(config.algo.open_keys), "auto")
        self._run_dir.write_config(self._config)
        self._follow_task(config)
        self._run_dir.changed(checkpoint=False)

    def add_episodes(self, episodes: Episodes, actor: int, policy: str) -> None:
        """Record episodes. Call it before the stats count them."""
        if self._stats.fleet.env_code and self._stats.fleet.env_code is not self._task.code:
            self._follow_task(self._task.config)
        self.records.write_episodes(episodes, actor, policy)
        for name, values in episodes.metrics.items():
            # The returns of another task come without episodes, and so have no rows.
            if (kept := self._stats.custom.add(name, values, RECENT_EPISODES)) and episodes.returns:
                self.records.write_episode_metric(kept, values)
        if log.isEnabledFor(logging.DEBUG):
            ended = zip(episodes.returns, episodes.lengths, strict=True)
            for number, (earned, length) in enumerate(ended, self._stats.episodes.count + 1):
                log.debug(
                    "Episode %d: return %g, length %d, actor %d.", number, earned, length, actor
                )

    def add_video(self, content: bytes, steps: int) -> None:
        name = f"{directory.VIDEOS}/step-{steps:012d}.mp4"
        try:
            (self._run_dir.path / directory.VIDEOS).mkdir(exist_ok=True)
            write_atomically(self._run_dir.path / name, content)
        except OSError as error:
            log.warning("Could not save the video %s: %s.", name, error.strerror)
        else:
            log.info("Recorded %s.", self._run_dir.location / name)

    def save(self, policies: Callable[[], dict[str, PolicyState]], scheduled: bool = False) -> None:
        """`policies` copies their states, and is not called if the newest checkpoint has them.

        A `scheduled` save is one that `save_is_due` asked for, and may be an interim one.
        """
        interim = scheduled and not self.interval.due()
        if not interim:
            self.interval.restart()
        self._saved_seconds, self._saved_updates = (
            self._stats.training.seconds,
            self._stats.training.updates,
        )
        if self._saved != (now := self._position()):
            # An interim checkpoint does not stand in for a regular one of the same state.
            self._saved, began = None if interim else now, time.monotonic()
            self._latest.save(self.checkpoint(policies()), interim)
            self._copy_seconds = time.monotonic() - began

    def checkpoint(self, policies: dict[str, PolicyState]) -> Checkpoint:
        run = {
            "stats": self._stats.get_state(),
            "working_directory": str(Path.cwd()),
            "env_code": self._task.code.to_json(),
            "curricula": self._curricula.get_state(),
            "starts": self._starts.to_json(),
            "record_sizes": self.records.flush(),
        }
        return Checkpoint(self._config, run, policies)

    def close(self) -> None:
        with closing(self.records), closing(self.best):
            self._latest.close()

    def _follow_task(self, config: TaskConfig) -> None:
        """Once an actor has shown that the settings fit, part with another task's scores."""
        stats, folder = self._stats, self._run_dir.path / directory.CHECKPOINTS
        task = Task(config, stats.fleet.env_code or code_on_disk(config.env.id or ""))
        scored = stats.episodes.mean_return is not None or stats.evaluation.mean_return is not None
        if scored and (changes := self._task.changes_to(task)):
            start_scores_afresh(stats, changes)
        self._task = task
        with suppress(DamagedSeriesError), wrap_os_errors(f"Cannot write to {folder}"):
            if not (best := load_newest(folder, BEST)):
                return
            if Task.of(best).changes_to(task):
                retire_best(folder)
                stats.evaluation.best_return = None
            elif stats.evaluation.best_return is None:
                stats.evaluation.best_return = best.run["stats"]["eval_return"]

    def _interim_is_due(self) -> bool:
        stats, cost = self._stats, self._copy_seconds + self._latest.write_seconds
        gap = max(
            _LEAST_INTERIM_SECONDS,
            _INTERIM_SHARE * stats.training.seconds,
            cost / _MOST_TIME_SAVING,
        )
        unsaved = stats.training.updates != self._saved_updates
        return self._timed and unsaved and stats.training.seconds - self._saved_seconds >= gap

    def _position(self) -> tuple[int, int]:
        return self._stats.training.updates, self._stats.evaluation.updates
