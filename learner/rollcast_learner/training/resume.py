"""Picks a run up again: which checkpoint to load, and which of its scores still hold."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollcast_common.envs import unity
from rollcast_common.envs.code import EnvCode, code_on_disk, files_on_disk, same_env_name
from rollcast_common.errors import UsageError, redaction
from rollcast_common.logs import log
from rollcast_common.storage.locations import wrap_os_errors
from rollcast_common.user_code.values import as_json_had_it
from rollcast_learner.core.config.dotted import dotted_items
from rollcast_learner.core.config.task import TaskConfig
from rollcast_learner.core.return_trend import ReturnWindow
from rollcast_learner.core.run_files import CHECKPOINTS
from rollcast_learner.core.stats import RunStats
from rollcast_learner.storage import rollback
from rollcast_learner.storage.directory import RunDirectory
from rollcast_learner.storage.finding import BEST, DamagedSeriesError, load_newest, retire_best
from rollcast_learner.storage.format import Checkpoint
from rollcast_learner.training.config import PoliciesConfig, TrainerConfig

# The user's own classes may move; their weights' names and shapes are checked on loading.
_FREE_KEYS = ("model.encoder", "model.custom", "model.initial_log_std", "model.slow_noise")
# These follow from a setting, by which a message names them.
_DERIVED = {
    "algo.has_advantage_floor": "algo.advantage_floor above 0",
    "algo.rudder_units": "algo.rudder.units",
}


@dataclass(frozen=True)
class Task:
    """The settings and the code that decide what an episode pays."""

    config: TaskConfig
    code: EnvCode

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Task":
        code = EnvCode.from_json(checkpoint.run.get("env_code", {}))
        return cls(TaskConfig.from_stored(checkpoint.config), code)

    @classmethod
    def as_seen_here(cls, config: TaskConfig) -> "Task":
        """Returns the task with the code on the learner's disk, until an actor reports its own."""
        return cls(config, EnvCode(code_on_disk(config.env.id or "").main, files_on_disk()))

    def changes_to(self, later: "Task") -> list[str]:
        """Describes each difference. Text values are never quoted, since they may be secrets."""
        then, now = self.config.env.id or "", later.config.env.id or ""
        old, new = dict(_settings(self.config)), dict(_settings(later.config))
        if then == "__main__:partial":  # Such a run recorded neither its class nor its arguments.
            then, old = now, old | {k: v for k, v in new.items() if k.startswith("env.kwargs.")}
        if not same_env_name(then, now):
            return [f"env.id was {then} and is {now}"]
        changes = [f"{file} has changed" for file in self.code.differences(later.code, now)]
        for key in old | new:
            values = old.get(key), new.get(key)
            if values[0] == values[1] or any(redaction.is_secret(key, value) for value in values):
                continue
            shown = [_shown(key, each) for each in (old, new)]
            changes.append(
                f"{key} was {shown[0]} and is {shown[1]}" if all(shown) else f"{key} has changed"
            )
        return changes


def restore(run_dir: RunDirectory, config: PoliciesConfig, stats: RunStats) -> Checkpoint | None:
    """Loads the newest checkpoint, and sets the stats to it. It writes nothing."""
    path, folder, best = run_dir.location, run_dir.path / CHECKPOINTS, None
    with suppress(DamagedSeriesError):  # It has been warned of, and need not stop the run.
        best = load_newest(folder, BEST)
    task = Task.as_seen_here(config)
    if best and not Task.of(best).changes_to(task):
        _take_scores_of_best(best, stats)
    checkpoint = load_newest(folder, with_data=True) or best
    if checkpoint is None:
        rollback.refuse_if_checkpoints_are_lost(run_dir)
        log.info("%s has no checkpoint to resume, so the run starts from the beginning.", path)
        return None
    rollback.report_unfinished(run_dir, checkpoint)
    before = PoliciesConfig.from_stored(checkpoint.config)
    for name, state in checkpoint.policies.items():
        whose = f"policies.{name}." * (name in before.policies)
        then, now = (each.for_policy(name).for_spaces(state.spaces) for each in (before, config))
        _check_fits(then, now, f"{path} are for {whose}")
    stats.set_state(checkpoint.run["stats"])
    log.info("Resuming %s at step %s.", path, f"{stats.training.steps:,}")
    if changes := Task.of(checkpoint).changes_to(task):
        _start_scores_afresh(stats, changes)
        curricula = checkpoint.run.get("curricula", {})  # They keep their lessons.
        curricula["final_return"] = None
        checkpoint.run.get("self_play", {})["task_changed"] = True
        for curriculum in curricula.get("courses", {}).values():
            curriculum |= {"returns": [], "reward": None}
    old, new = (c.algo.lr.at(c.progress(stats.training)) for c in (before, config))
    if f"{old:.3g}" != f"{new:.3g}":
        log.info("The learning rate was %.3g, and under the new settings is %.3g.", old, new)
    return checkpoint


def update_task(before: Task, config: TaskConfig, stats: RunStats, run_path: Path) -> Task:
    """Returns the task that the actors play, and gives up any scores that another one earned."""
    task = Task(config, stats.fleet.env_code or code_on_disk(config.env.id or ""))
    scored = stats.episodes.mean_return is not None or stats.evaluation.mean_return is not None
    if scored and (changes := before.changes_to(task)):
        _start_scores_afresh(stats, changes)
    folder = run_path / CHECKPOINTS
    with suppress(DamagedSeriesError), wrap_os_errors(f"Cannot write to {folder}"):
        best = load_newest(folder, BEST)
        # An evaluation's score cannot be compared with one from training episodes.
        unlike = best and config.eval.enabled and "training_score" in best.run
        if best and (unlike or Task.of(best).changes_to(task)):
            retire_best(folder)
            stats.evaluation.best_return = stats.best.training_score = None
        elif best and stats.evaluation.best_return is None and not stats.best.training_score:
            _take_scores_of_best(best, stats)
    return task


def _take_scores_of_best(best: Checkpoint, stats: RunStats) -> None:
    if score := best.run.get("training_score"):
        stats.best.training_score = ReturnWindow(**score)
    elif "self_play" not in best.run:
        stats.evaluation.best_return = best.run["stats"]["eval_return"]


def _check_fits(before: TrainerConfig, now: TrainerConfig, where: str) -> None:
    """Raises `UsageError` if a setting has changed that the stored weights depend on."""
    fixed: dict[str, Any] = {
        f"model.{key}": (value, getattr(now.model, key)) for key, value in before.model
    }
    fixed |= {
        f"algo.{key}": (getattr(before.algo, key), getattr(now.algo, key, None))
        for key in ("name", *before.algo.fixed_keys)
    }
    fixed["algo.transforms"] = tuple(
        [name.rpartition(":")[2] for name in config.algo.transform_names]
        for config in (before, now)
    )
    for key, (old, new) in fixed.items():
        if old != new and key not in _FREE_KEYS:
            raise UsageError(
                f"The weights in {where}{_DERIVED.get(key, key)}: {old}, so it cannot become {new}."
            )


def _start_scores_afresh(stats: RunStats, changes: list[str]) -> None:
    log.warning("The task has changed, so the scores start afresh: %s.", "; ".join(changes[:10]))
    stats.reset_scores()


def _settings(config: TaskConfig) -> Iterator[tuple[str, Any]]:
    env = config.env
    # The other settings of a Unity player are about its window, its port and its speed.
    kwargs = {k: v for k, v in env.kwargs.items() if k == "args" or not unity.is_unity(env.id)}
    yield from _flattened("env.kwargs", as_json_had_it(kwargs) | {"render_mode": None})
    for number, wrapper in enumerate(as_json_had_it(env.wrappers)):
        yield from _flattened(f"env.wrappers.{number}", wrapper)
    yield "env.max_episode_steps", env.max_episode_steps
    yield "eval.max_episode_steps", config.eval.max_episode_steps
    yield "policy_of", config.policy_of
    yield "self_play", bool(config.self_play)
    yield "self_play.teams", config.self_play.teams if config.self_play else {}
    for name, policy in config.policies.items():
        yield f"policies.{name}.agents", sorted(policy.agents)
        yield f"policies.{name}.frozen", policy.frozen
    yield from _flattened("the last lesson", config.parameters_of(config.lessons_at(None)))


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    return ((name, "null" if each is None else each) for name, each in dotted_items(value, key))


def _shown(key: str, settings: dict[str, Any]) -> str | None:
    if (value := settings.get(key)) is None:
        return "unset"
    harmless = isinstance(value, int | float) and not redaction.is_secret(key, "")
    return json.dumps(value) if harmless else None
