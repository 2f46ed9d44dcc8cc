"""The interface of everything that watches the training loop."""

from dataclasses import dataclass, field
from typing import Any

from rollcast_common.data.steps import Episodes
from rollcast_learner.serving.messages import BatchReady, PolicyRequested
from rollcast_learner.training.trainer import Trainer


@dataclass
class TurnPlan:
    """What holds for one turn of the loop, on all ranks. It travels between them as JSON.

    The leader's plan counts, but any rank may give a `stop_reason` or add to `reports`.
    """

    stop_reason: str | None = None
    save: bool = False
    save_is_asked_for: bool = False
    """True if a callback wants that checkpoint, which then is no interim one."""
    progress: float = 0.0
    lessons: dict[str, int] = field(default_factory=dict)
    sizes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each policy, its `Sizes`, and whether the learner `keeps_up`."""
    loads: list[str] = field(default_factory=list)
    """The policies that get other weights from the policy store."""
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each policy, the `algo` settings that the policy store changes."""
    opponents: dict[str, float] = field(default_factory=dict)
    """If self-play's pool has changed, each opponent's share of the games."""
    reports: list[dict[str, Any]] = field(default_factory=list)
    """Each follower's metrics, episodes and log lines, for the leader."""


class Watcher:
    """Is told what the loop does, on the training thread, and steers it only through the plan."""

    def propose(self, plan: TurnPlan) -> None:
        """Fills in its part of this rank's plan for the next turn."""

    def before_turn(self, plan: TurnPlan) -> None:
        """Gets the plan that the ranks have agreed on. If it has a stop reason, it is the last."""

    def on_policy(self, request: PolicyRequested, trainer: Trainer) -> None:
        """Runs before a policy is served. With several ranks it may run more than once."""

    def on_update(self, batch: BatchReady, trainer: Trainer) -> None:
        """Runs between an update and the publishing of its weights, so it must be quick."""

    def on_publish(self) -> None:
        """Runs once an update's weights are on their way to the actors."""

    def on_evaluation(self, episodes: Episodes | None) -> None:
        """Gets the episodes of an evaluation, or None if the evaluator was lost."""

    def after_turn(self) -> None:
        """Runs after each turn. A turn without an update lasts at most a tenth of a second."""

    def wind_down(self) -> bool:
        """Runs again and again after the last turn, for as long as any watcher returns True."""
        return False
