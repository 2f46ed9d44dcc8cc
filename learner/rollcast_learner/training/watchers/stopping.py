"""Ends a run at its limits, and notices one that can never reach them."""

from dataclasses import dataclass

from rollcast_common.errors import RollcastError
from rollcast_common.logs import log
from rollcast_learner.core.episode_tracker import RECENT_EPISODES
from rollcast_learner.core.stats import RunStats
from rollcast_learner.training.config import PoliciesConfig
from rollcast_learner.training.watcher import TurnPlan, Watcher

_MAX_INVALID_UNROLLS = 200
# Episodes seem endless if none has ended in this many steps of each env, or this share of the run.
_ENDLESS_STEPS = 1500
_ENDLESS_SHARE = 0.2
# In some envs an agent that is trained joins late. It is given up on after either of these.
_FROZEN_EPISODES = 1000
_FROZEN_SECONDS = 60


def stop_reason(config: PoliciesConfig, stats: RunStats) -> str | None:
    """Returns the config key of a limit that has been reached, if there is one."""
    score = _score(config, stats)
    if score is not None and config.stop_at is not None and score >= config.stop_at:
        return "stop_at"
    return next((key for key, done in config.shares(stats.training).items() if done >= 1), None)


def explain(reason: str, config: PoliciesConfig) -> str:
    """Returns a stop reason in words."""
    if reason == "stop_at" and config.self_play and config.stop_at is not None:
        if config.stop_at > 1:
            return f"the rating reached {config.stop_at:g}"
        return f"the win rate against {config.self_play.anchor} reached {config.stop_at:g}"
    if reason == "stop_at":
        return f"the mean {'evaluation ' * config.eval.enabled}return reached {config.stop_at:g}"
    if reason == "callback":
        return "a callback asked for it"
    if reason == "interrupted":
        return "the learner was interrupted"
    return f"the limit of {getattr(config, reason):,.12g} {reason.removeprefix('max_')} was reached"


def _score(config: PoliciesConfig, stats: RunStats) -> float | None:
    """Returns what `stop_at` is compared with, once there is a fair sample of episodes."""
    if config.self_play:
        win_rate = stats.games.anchor_win_rate  # Until there is one, the rating is a guess too.
        return (
            stats.games.rating if win_rate is not None and (config.stop_at or 0) > 1 else win_rate
        )
    if config.eval.enabled:
        return stats.evaluation.mean_return
    if config.curricula:
        return stats.training.final_lesson_return
    fair = stats.episodes.coverage.is_fair(stats.training.steps, stats.all_envs)
    enough = len(stats.episodes.recent_returns) >= RECENT_EPISODES
    return stats.episodes.mean_return if fair and enough else None


@dataclass
class StopConditions(Watcher):
    config: PoliciesConfig
    stats: RunStats
    local_actors: bool
    _warned: bool = False
    _frozen_since: float | None = None

    def propose(self, plan: TurnPlan) -> None:
        plan.stop_reason = stop_reason(self.config, self.stats) or plan.stop_reason

    def after_turn(self) -> None:
        self._raise_if_all_unrolls_are_invalid()
        self._raise_if_all_policies_are_frozen()
        self._warn_of_endless_episodes()

    def _raise_if_all_unrolls_are_invalid(self) -> None:
        # A learner that does not start its own actors waits for a better one.
        if self.local_actors and (count := self.stats.fleet.invalid_streak) >= _MAX_INVALID_UNROLLS:
            raise RollcastError(
                f"The last {count} unrolls of each actor held NaN, infinite or huge numbers, so "
                "there is nothing to train on. Try `rollcast check-env`."
            )

    def _raise_if_all_policies_are_frozen(self) -> None:
        config, stats = self.config, self.stats.training
        names = [*stats.policies, *config.policies]
        if not (stats.policies and self.stats.fleet.actors and all(map(config.is_frozen, names))):
            self._frozen_since = None
            return
        since = self._frozen_since = self._frozen_since or stats.seconds
        episodes = sum(policy.episodes.count for policy in stats.policies.values())
        if episodes >= _FROZEN_EPISODES or stats.seconds - since >= _FROZEN_SECONDS:
            config.refuse_if_all_frozen(stats.policies)

    def _warn_of_endless_episodes(self) -> None:
        """Logs once if the run waits for returns, and no episode ends."""
        stats, config = self.stats, self.config
        if self._warned or stats.episodes.count or not (stats.fleet.envs and stats.training.steps):
            return
        blocked = []
        if config.stop_at is not None and not config.eval.enabled:
            blocked.append("--stop-at cannot fire")
        if any(each.thresholds and "reward" in each.measure for each in config.curricula.values()):
            blocked.append("no lesson can end by its reward")
        steps = stats.training.steps // stats.fleet.envs
        if blocked and (steps >= _ENDLESS_STEPS or stats.training.progress >= _ENDLESS_SHARE):
            self._warned = True
            log.warning(
                f"No episode has ended after {steps:,} steps of each env. Until one does there is "
                f"no return, so {' and '.join(blocked)}. If episodes never end, set "
                "env.max_episode_steps."
            )
