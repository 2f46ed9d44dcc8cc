"""Keeps the best weights of a run whose return falls again, so that they are the ones handed on."""

from dataclasses import asdict, dataclass
from typing import NamedTuple

from rollcast_common.logs import log
from rollcast_learner.core.return_trend import SURE_ERRORS, ReturnTrend, ReturnWindow
from rollcast_learner.core.stats import RunStats
from rollcast_learner.storage.format import Checkpoint
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.run_writer import RunWriter
from rollcast_learner.training.watcher import TurnPlan, Watcher
from rollcast_learner.training.watchers.records import Checkpointer

# A fall counts once it gives up this share of what the run had gained.
_NOTABLE_SHARE = 0.05


class _Peak(NamedTuple):
    score: ReturnWindow
    checkpoint: Checkpoint


@dataclass
class BestWeights(Watcher):
    """Decides whether the best checkpoint is clearly better than the present weights.

    Evaluations judge that if the run has them. Otherwise the weights are copied between each two
    windows of training episodes, and get the lower of those two scores. The best copy stays in
    memory, and is first written when the return falls below it.
    """

    policies: Policies
    writer: RunWriter
    checkpointer: Checkpointer
    stats: RunStats
    _trend: ReturnTrend | None = None
    _window: ReturnWindow | None = None
    """The window at whose end `_candidate` was copied."""
    _candidate: Checkpoint | None = None
    _peak: _Peak | None = None
    _has_begun: bool = False

    def before_turn(self, plan: TurnPlan) -> None:
        self.stats.best.weights_were_replaced |= bool(plan.loads)

    def after_turn(self) -> None:
        if not (self.stats.fleet.envs and self.writer.is_writing):
            return  # Until an actor has joined, a resumed run keeps what it had decided.
        if not self._scores_are_comparable():
            self._trend, self.stats.best.is_preferred = None, False
        elif self.policies.config.eval.enabled:
            self.stats.best.is_preferred = self._evaluation_prefers_best()
        else:
            self._follow_trend()
            self.stats.best.is_preferred = self._save_peak_if_fallen()
        self._has_begun = True

    def wind_down(self) -> bool:
        self.after_turn()
        return False

    def report(self) -> None:
        """Tells the user at the end of the run if its last weights are not the ones handed on."""
        if self.stats.best.is_preferred:
            log.info(
                "Earlier weights scored better than the last, so eval and export take the run's "
                "best checkpoint. Give --newest for the last."
            )

    def _scores_are_comparable(self) -> bool:
        """False if a score may depend on other agents that change, or on a lesson that will."""
        config = self.policies.config
        in_last_lesson = self.stats.training.lessons == config.lessons_at(None)
        return (
            not self.stats.fleet.multi_agent
            and not self.stats.best.weights_were_replaced
            and (config.eval.enabled or in_last_lesson)
        )

    def _evaluation_prefers_best(self) -> bool:
        latest, goal = self.stats.evaluation, self.policies.config.stop_at
        if latest.best_return is None or latest.mean_return is None:
            return False
        if goal is not None and latest.best_return >= goal:
            return latest.updates != self.stats.training.updates or latest.mean_return < goal
        lead = latest.best_return - latest.mean_return
        return lead > SURE_ERRORS * (latest.standard_error or 0)

    def _follow_trend(self) -> None:
        trend = self.stats.episodes.trend
        if trend is not self._trend:  # The scores have started afresh.
            self._trend, self._window, self._candidate, self._peak = trend, trend.latest, None, None
            # An earlier start's peak was only in memory, so its last weights were as good.
            if trend.latest and not (self._has_begun or self.stats.best.training_score):
                self._peak = _Peak(trend.latest, self.checkpointer.capture(with_data=False))
        if not trend.latest or trend.latest is self._window:
            return
        if self._candidate and self._window and trend.previous is self._window:
            score = min(self._window, trend.latest, key=lambda window: window.mean)
            best = self._peak.score if self._peak else self.stats.best.training_score
            if not best or score.mean >= best.mean:
                self._peak = _Peak(score, self._candidate)
        self._window, self._candidate = trend.latest, None
        if not any(trainer.may_be_diverging for trainer in self.policies.trainers.values()):
            self._candidate = self.checkpointer.capture(with_data=False)

    def _save_peak_if_fallen(self) -> bool:
        """Returns True if the recent return is clearly below that of the best checkpoint."""
        stats, trend = self.stats, self.stats.episodes.trend
        best = self._peak.score if self._peak else stats.best.training_score
        recent = trend.recent(stats.all_envs)
        # A checkpoint that did best in an earlier start's evaluations is never replaced by this.
        if not (best and recent and trend.first) or stats.evaluation.best_return is not None:
            return False
        fallen = best.beats(recent, _NOTABLE_SHARE * abs(best.mean - trend.first.mean))
        if self._peak and (
            fallen or stats.best.training_score
        ):  # A stored best must stay the best.
            self._peak.checkpoint.run["training_score"] = asdict(best)
            self.writer.checkpoints.save(self._peak.checkpoint, best=True)
            stats.best.training_score, self._peak = best, None
        return fallen
