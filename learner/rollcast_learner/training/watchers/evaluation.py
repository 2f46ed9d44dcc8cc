"""Starts evaluations during training, and records their results."""

import math
import statistics
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from rollcast_common.data.contract import Snapshot
from rollcast_common.data.steps import Episodes
from rollcast_common.errors import printable
from rollcast_common.logs import log
from rollcast_common.wire.handshake import EvaluationTask
from rollcast_learner.core.screening import is_valid_number
from rollcast_learner.core.stats import RunStats
from rollcast_learner.serving.messages import Channel, StartEvaluation, WantEvaluator
from rollcast_learner.storage.format import Checkpoint
from rollcast_learner.training.config import PoliciesConfig
from rollcast_learner.training.outliers import OutlierFilter
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.run_writer import RunWriter
from rollcast_learner.training.scoring import describe_exceptions, score, were_cut
from rollcast_learner.training.watcher import TurnPlan, Watcher
from rollcast_learner.training.watchers.callbacks import Callbacks
from rollcast_learner.training.watchers.records import Checkpointer, Interval, Reporter

_Weights: TypeAlias = tuple[Checkpoint, dict[str, Snapshot]]

_MIN_TIMEOUT_SECONDS = 3600.0
# The final evaluation waits this long for an evaluator that is being started, here or elsewhere.
_LOCAL_EVALUATOR_SECONDS = 120
_REMOTE_EVALUATOR_SECONDS = 20
_FINAL_TRIES = 3
_PROGRESS_SECONDS = 30.0
# Evaluation's seeds are near the top of the 31 bits that every simulator takes. Those of training
# start in the lower half and count up, and those of `rollcast eval` stay there.
_FIRST_SEED, _SEED_CHOICES = (1 << 31) - (1 << 25), 1 << 24


def needs_final_evaluation(config: PoliciesConfig, stats: RunStats, reason: str) -> bool:
    """True if a run that stops for `reason` is yet to have its final weights evaluated."""
    behind = config.eval.enabled and stats.evaluation.updates != stats.training.updates
    return behind and reason not in ("stop_at", "interrupted")


@dataclass
class EvaluationScheduler(Watcher):
    """Runs one evaluation at a time, beside training, and a last one when training has ended.

    All evaluations of a run play the same seeds, so that their scores differ only by the weights.
    """

    config: PoliciesConfig
    channel: Channel
    policies: Policies
    outliers: OutlierFilter
    writer: RunWriter
    checkpointer: Checkpointer
    reporter: Reporter
    callbacks: Callbacks
    stats: RunStats
    add_local_actor: Callable[[], None] | None = None
    """It is set while the learner has actors of its own."""

    def __post_init__(self) -> None:
        # The intervals count from where the run stands, so a resume must come first.
        every, stats = self.config.eval, self.stats.training
        self._seed = _FIRST_SEED + zlib.crc32(str(self.config.seed).encode()) % _SEED_CHOICES
        self._interval = Interval(stats, every.every_steps, None, every.every_seconds)
        self._video_interval = Interval(stats, every.video_every_steps, None, None)
        self._first_updates = stats.updates
        self._running: Checkpoint | None = None
        """The state that is being evaluated. If it turns out the best, this is what is saved."""
        self._began = self._next_progress = 0.0
        self._timeout = _MIN_TIMEOUT_SECONDS
        self._said_waiting = False
        self._lost = 0
        """How many evaluations in a row were lost with their actors."""
        self._asked: _Weights | None = None
        """What a callback wants evaluated, until that begins."""
        self._is_owed = False
        """True from a callback's request until its result."""
        self._has_place = every.enabled
        self._stop_reason = ""
        self._final_tries, self._deadline = 0, math.inf

    def before_turn(self, plan: TurnPlan) -> None:
        if not self.writer.is_writing:
            return
        if self.callbacks.wants_evaluation:
            self._take_request()
        if not plan.stop_reason:
            self._start_if_due()
        elif needs_final_evaluation(self.config, self.stats, plan.stop_reason):
            self._stop_reason = plan.stop_reason
            self.reporter.report()  # A resume that only evaluates has no losses to report.
            self.checkpointer.save()
            log.info("Evaluating the final weights. Ctrl-C skips that.")

    def on_evaluation(self, episodes: Episodes | None) -> None:
        evaluated, self._running = self._running, None
        assert evaluated
        if episodes is None:
            self._lost += 1
            steps = evaluated.run["stats"]["steps"]
            log.warning("The evaluation of step %s was lost with its actor.", f"{steps:,}")
        else:
            self._lost, self._timeout = 0, max(self._timeout, 5 * (time.monotonic() - self._began))
            self._is_owed = bool(self._asked)
            self._record(episodes, evaluated)

    def wind_down(self) -> bool:
        """Has the final weights evaluated, if there is an evaluator or one is on its way."""
        reason, now = self._stop_reason, time.monotonic()
        is_owed = self._is_owed and self.callbacks.stop_reason != "interrupted"
        if not (is_owed or (reason and needs_final_evaluation(self.config, self.stats, reason))):
            return False
        self.writer.raise_if_lost()
        if self._running and now - self._began > self._timeout:
            log.warning("The final weights were not evaluated: the evaluator does not answer.")
            return False
        if not self._running:
            self._deadline = min(self._deadline, now + self._seconds_to_wait())
            if self.stats.fleet.evaluators and self._final_tries < _FINAL_TRIES:
                self._start()
                self._final_tries, self._deadline = self._final_tries + 1, math.inf
            elif now >= self._deadline or self._final_tries == _FINAL_TRIES:
                log.warning("The final weights were not evaluated: no actor evaluates.")
                return False
        self._log_progress()
        return True

    def _take_request(self) -> None:
        """Copies the weights now. A run that has had no evaluations gets an actor for them."""
        self.callbacks.wants_evaluation, self._asked, self._is_owed = False, self._copy(), True
        if not self._has_place:
            self._has_place = True
            self.channel.send(WantEvaluator())
            if self.add_local_actor:
                self.add_local_actor()

    def _copy(self) -> _Weights:
        snapshots = {name: trainer.snapshot() for name, trainer in self.policies.trainers.items()}
        return self.checkpointer.capture(with_data=False), snapshots

    def _start_if_due(self) -> None:
        self._log_progress()
        is_due = self._asked or self._lost or self._interval.due()
        if self._running or not self.policies.trainers or not is_due:
            return
        if self.stats.fleet.evaluators:
            self._start()
        elif not self._said_waiting:
            self._said_waiting = True
            log.info("Evaluation is waiting for an actor of its own. The next to join will do it.")

    def _start(self) -> None:
        config, video = self.config.eval, self._video_interval.due()
        self._interval.restart()
        self._video_interval.restart()
        self._began, self._next_progress = time.monotonic(), _PROGRESS_SECONDS
        (self._running, snapshots), self._asked = self._asked or self._copy(), None
        self._said_waiting = False
        task = EvaluationTask(config.episodes, self._seed, config.max_episode_steps, video)
        self.channel.send(StartEvaluation(task, snapshots))

    def _log_progress(self) -> None:
        """Says that a long evaluation is still going, each time after twice as long."""
        if self._running and (seconds := time.monotonic() - self._began) >= self._next_progress:
            self._next_progress = 2 * seconds
            log.info(
                f"The evaluation has been playing for {seconds:.0f} s. An episode that does not "
                f"end is cut off at {self.config.eval.max_episode_steps:,} steps "
                "(eval.max_episode_steps)."
            )

    def _seconds_to_wait(self) -> float:
        """Returns how long it is worth waiting for an evaluator to join."""
        if self.policies.local_actors:
            return _LOCAL_EVALUATOR_SECONDS if self.add_local_actor else 0
        just_resumed = self.stats.training.updates == self._first_updates
        expected = just_resumed or self._lost or self.stats.fleet.actors > 1
        return _REMOTE_EVALUATOR_SECONDS if expected else 0

    def _record(self, played: Episodes, evaluated: Checkpoint) -> None:
        """Takes a result into the stats and the records, and keeps the best weights."""
        stats, then = self.stats.evaluation, evaluated.run["stats"]
        stats.count += 1
        stats.updates = then["evaluated_updates"] = then["updates"]
        if played.video and self.writer.run_dir:
            self.writer.run_dir.write_video(played.video, then["steps"])
        elif played.video_problem:
            log.warning("No video was recorded. %s", printable(played.video_problem, 500))
        outliers = self.outliers.for_evaluation(played.returns, played.lengths)
        all_returns, by_policy = score(played, self.config, outliers)
        counted = [i for i, r in enumerate(all_returns) if is_valid_number(r) and i not in outliers]
        if not counted:
            log.warning(
                "An evaluation is left out: each episode had NaN or an outlier as a reward."
            )
            return
        returns = [all_returns[i] for i in counted]
        mean = statistics.fmean(returns)
        error = statistics.stdev(returns) / math.sqrt(len(returns)) if len(returns) > 1 else None
        stats.mean_return, stats.standard_error = mean, error
        stats.mean_length = statistics.fmean(played.lengths[i] for i in counted)
        for name, policy in self.stats.training.policies.items():
            own = by_policy.get(name, math.nan)
            policy.eval_return = own if is_valid_number(own) else None
        self.writer.records.write_evaluation(then["steps"], then["seconds"], len(returns))
        # Unless evaluations are regular, the training episodes choose the best weights.
        judges = self.config.eval.enabled
        is_best = judges and (stats.best_return is None or mean >= stats.best_return)
        has_risen = is_best and mean != stats.best_return
        left_out, max_steps = len(all_returns) - len(counted), self.config.eval.max_episode_steps
        spread = "" if error is None else f" +/- {error:.2g}"
        log.info(
            f"Evaluation at step {then['steps']:,}: {mean:.5g}{spread} over {len(returns)} "
            f"episodes{', the best so far' * (has_risen and not self.config.self_play)}."
            + describe_exceptions(left_out, sum(were_cut(played)), max_steps)
        )
        if is_best:
            stats.best_return = mean
            then.update(eval_return=mean, eval_standard_error=error)
            if not self.config.self_play:  # There, the rating decides.
                self.writer.checkpoints.save(evaluated, best=True)
        self.callbacks.call("on_evaluation")
