"""Tells whether a resume has changed the task, so that earlier scores no longer count."""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rollcast_common.envs import unity
from rollcast_common.envs.code import EnvCode, code_on_disk, files_on_disk, same_env_name
from rollcast_common.errors import redaction
from rollcast_learner.core.config.task import TaskConfig
from rollcast_learner.core.stats import RunStats
from rollcast_learner.storage.format import Checkpoint

log = logging.getLogger("rollcast")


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


def start_scores_afresh(stats: RunStats, changes: list[str]) -> None:
    log.warning("The task has changed, so the scores start afresh: %s.", "; ".join(changes[:10]))
    stats.reset_scores()


def _settings(config: TaskConfig) -> Iterator[tuple[str, Any]]:
    env = config.env
    # The other settings of a Unity player are about its window, its port and its speed.
    kwargs = {k: v for k, v in env.kwargs.items() if k == "args" or not unity.is_unity(env.id)}
    yield from _flattened("env.kwargs", kwargs | {"render_mode": None})
    for number, wrapper in enumerate(env.wrappers):
        yield from _flattened(f"env.wrappers.{number}", wrapper)
    yield "env.max_episode_steps", env.max_episode_steps
    yield "eval.max_episode_steps", config.eval.max_episode_steps
    yield "policy_of", config.policy_of
    for name, policy in config.policies.items():
        yield f"policies.{name}.agents", sorted(policy.agents)
        yield f"policies.{name}.frozen", policy.frozen
    yield from _flattened("the last lesson", config.parameters_of(config.lessons_at(None)))


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(f"{key}.{name}", inner)
    else:
        yield key, "null" if value is None else value


def _shown(key: str, settings: dict[str, Any]) -> str | None:
    if (value := settings.get(key)) is None:
        return "unset"
    harmless = isinstance(value, int | float) and not redaction.is_secret(key, "")
    return json.dumps(value) if harmless else None
