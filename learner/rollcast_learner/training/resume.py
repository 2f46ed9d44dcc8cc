"""Picks a run up again: which checkpoint to load, and which of its scores still hold."""

import logging
from contextlib import suppress
from pathlib import Path

from rollcast_common.envs.code import code_on_disk
from rollcast_common.errors import UsageError
from rollcast_common.storage.locations import wrap_os_errors
from rollcast_learner.core.config.task import TaskConfig
from rollcast_learner.core.run_files import CHECKPOINTS
from rollcast_learner.core.stats import RunStats
from rollcast_learner.storage import rollback
from rollcast_learner.storage.directory import RunDirectory
from rollcast_learner.storage.finding import BEST, DamagedSeriesError, load_newest, retire_best
from rollcast_learner.storage.format import Checkpoint
from rollcast_learner.training import limits
from rollcast_learner.training.config import PoliciesConfig, TrainerConfig
from rollcast_learner.training.task import Task, start_scores_afresh

log = logging.getLogger("rollcast")


def restore(run_dir: RunDirectory, config: PoliciesConfig, stats: RunStats) -> Checkpoint | None:
    """Loads the newest checkpoint, and sets the stats to it. It writes nothing."""
    path, folder, best = run_dir.location, run_dir.path / CHECKPOINTS, None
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
    before = PoliciesConfig.from_stored(checkpoint.config)
    for name in checkpoint.policies:
        whose = f"policies.{name}." * (name in before.policies)
        _check_fits(before.for_policy(name), config.for_policy(name), f"{path} are for {whose}")
    stats.set_state(checkpoint.run["stats"])
    log.info("Resuming %s at step %s.", path, f"{stats.training.steps:,}")
    if changes := Task.of(checkpoint).changes_to(task):
        start_scores_afresh(stats, changes)
        curricula = checkpoint.run.get("curricula", {})  # They keep their lessons.
        curricula["final_return"] = None
        for curriculum in curricula.get("courses", {}).values():
            curriculum |= {"returns": [], "reward": None}
    old, new = (c.algo.lr.at(limits.progress(c, stats.training)) for c in (before, config))
    if f"{old:.3g}" != f"{new:.3g}":
        log.info("The learning rate was %.3g, and under the new settings is %.3g.", old, new)
    return checkpoint


def update_task(before: Task, config: TaskConfig, stats: RunStats, run_path: Path) -> Task:
    """Returns the task that the actors play, and gives up any scores that another one earned."""
    task = Task(config, stats.fleet.env_code or code_on_disk(config.env.id or ""))
    scored = stats.episodes.mean_return is not None or stats.evaluation.mean_return is not None
    if scored and (changes := before.changes_to(task)):
        start_scores_afresh(stats, changes)
    folder = run_path / CHECKPOINTS
    with suppress(DamagedSeriesError), wrap_os_errors(f"Cannot write to {folder}"):
        best = load_newest(folder, BEST)
        if best and Task.of(best).changes_to(task):
            retire_best(folder)
            stats.evaluation.best_return = None
        elif best and stats.evaluation.best_return is None:
            stats.evaluation.best_return = best.run["stats"]["eval_return"]
    return task


def _check_fits(before: TrainerConfig, now: TrainerConfig, where: str) -> None:
    """Raises `UsageError` if a setting has changed that the stored weights depend on."""
    fixed = {f"model.{key}": (value, getattr(now.model, key)) for key, value in before.model}
    fixed |= {
        f"algo.{key}": (getattr(before.algo, key), getattr(now.algo, key, None))
        for key in ("name", *before.algo.fixed_keys)
    }
    for key, (old, new) in fixed.items():
        # The user's own classes may move; their weights' names and shapes are checked on loading.
        if old != new and key not in ("model.encoder", "model.custom", "model.initial_log_std"):
            raise UsageError(f"The weights in {where}{key}: {old}, so it cannot become {new}.")
