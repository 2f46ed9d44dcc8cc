"""Evaluation during training: when to freeze the policy, and what to do with the result."""

import logging
import math
import statistics
import time
import zlib
from collections.abc import Callable

from rollcast_common.data.steps import Episodes
from rollcast_common.errors import printable
from rollcast_common.wire.handshake import EvaluationTask
from rollcast_learner.core.screening import is_valid_number
from rollcast_learner.core.stats import RunStats
from rollcast_learner.serving.messages import StartEvaluation
from rollcast_learner.storage.format import Checkpoint
from rollcast_learner.training.limits import Interval
from rollcast_learner.training.outliers import OutlierFilter
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.run_writer import RunWriter
from rollcast_learner.training.scoring import describe_exceptions, score, were_cut

log = logging.getLogger("rollcast")

_LEAST_PATIENCE_SECONDS = 3600.0
# How long the last evaluation waits for an evaluator that is being started, here or elsewhere.
_LOCAL_EVALUATOR_SECONDS = 120
_REMOTE_EVALUATOR_SECONDS = 20
_LAST_TRIES = 3
_PROGRESS_SECONDS = 30.0
# Near the top of the 31 bits that every simulator takes. Training starts in the lower half and
# counts up, and `rollcast eval` stays there.
_FIRST_SEED, _SEED_CHOICES = (1 << 31) - (1 << 25), 1 << 24


class EvaluationScheduler:
    """One runs at a time, beside training. One that comes due meanwhile starts after it.

    All evaluations of a run play the same seeds, so that their scores differ only by the weights.
    """

    def __init__(
        self,
        policies: Policies,
        stats: RunStats,
        outliers: OutlierFilter,
        run_state: Callable[[], dict[str, object]],
        send: Callable[[StartEvaluation], None],
        on_result: Callable[[], None],
    ) -> None:
        """`send` hands an evaluation to the serving thread."""
        self._config = config = policies.config
        self._trainers = policies.trainers
        self._stats = stats
        self._outliers = outliers
        self._seed = _FIRST_SEED + zlib.crc32(str(config.seed).encode()) % _SEED_CHOICES
        self._run_state = run_state
        self._send = send
        self._interval = Interval(
            stats.training, config.eval.every_steps, None, config.eval.every_seconds
        )
        self._on_result = on_result
        self._began = self._next_progress = 0.0
        self._patience = _LEAST_PATIENCE_SECONDS
        self._video_interval = Interval(stats.training, config.eval.video_every_steps, None, None)
        self._said_waiting = False
        self._losses = 0
        """Evaluations in a row that were lost with their actors."""
        self._running = False
        self._first_updates = 0
        self._pending: tuple[Checkpoint, RunWriter]

    @property
    def behind(self) -> bool:
        """Whether the present weights are yet to be evaluated."""
        return (
            self._config.eval.enabled
            and self._stats.evaluation.updates != self._stats.training.updates
        )

    def start_counting(self) -> None:
        """From where the run stands, which after a resume is not at zero."""
        self._interval.restart()
        self._video_interval.restart()
        self._first_updates = self._stats.training.updates

    def catch_up(
        self,
        writer: RunWriter,
        local_actors: bool,
        should_stop: Callable[[], bool],
        work: Callable[[], None],
    ) -> None:
        """Evaluate the final weights, if there is an evaluator or one is on its way."""
        log.info("Evaluating the final weights. Ctrl-C skips that.")
        tries, deadline = 0, math.inf
        while self.behind and not should_stop():
            if self._running and time.monotonic() - self._began > self._patience:
                log.warning("The final weights were not evaluated: the evaluator does not answer.")
                return
            if not self._running:
                deadline = min(deadline, time.monotonic() + self._worth_waiting(local_actors))
                if self._stats.fleet.evaluators and tries < _LAST_TRIES:
                    self._start(writer)
                    tries, deadline = tries + 1, math.inf
                elif time.monotonic() >= deadline or tries == _LAST_TRIES:
                    log.warning("The final weights were not evaluated: no actor evaluates.")
                    return
            self._report_progress()
            work()

    def start_if_due(self, writer: RunWriter) -> None:
        self._report_progress()
        if self._running or not self._trainers or not (self._losses or self._interval.due()):
            return
        if self._stats.fleet.evaluators:
            self._start(writer)
        elif not self._said_waiting:
            self._said_waiting = True
            log.info("Evaluation is waiting for an actor of its own. The next to join will do it.")

    def _report_progress(self) -> None:
        """Say that a long evaluation is still going, each time after twice as long."""
        if self._running and (seconds := time.monotonic() - self._began) >= self._next_progress:
            self._next_progress = 2 * seconds
            log.info(
                "The evaluation has been playing for %.0f s. An episode that does not end is cut "
                "off at %s steps (eval.max_episode_steps).",
                seconds,
                f"{self._config.eval.max_episode_steps:,}",
            )

    def _worth_waiting(self, local_actors: bool) -> float:
        if local_actors:
            return _LOCAL_EVALUATOR_SECONDS
        just_resumed = self._stats.training.updates == self._first_updates
        expected = just_resumed or self._losses or self._stats.fleet.actors > 1
        return _REMOTE_EVALUATOR_SECONDS if expected else 0

    def _start(self, writer: RunWriter) -> None:
        config, trainers = self._config.eval, self._trainers.items()
        self._interval.restart()
        self._running, self._said_waiting, self._began = True, False, time.monotonic()
        self._next_progress, video = _PROGRESS_SECONDS, self._video_interval.due()
        self._video_interval.restart()
        task = EvaluationTask(config.episodes, self._seed, config.max_episode_steps, video)
        # If it turns out the best, these are the weights to keep, not those of when it ends.
        frozen = writer.make_checkpoint(
            {name: trainer.get_state() for name, trainer in trainers}, self._run_state()
        )
        self._pending = frozen, writer
        snapshots = {name: trainer.snapshot() for name, trainer in trainers}
        self._send(StartEvaluation(task, snapshots))

    def finish(self, played: Episodes | None) -> None:
        frozen, writer = self._pending
        del self._pending
        self._running = False
        stats, then = self._stats, frozen.run["stats"]
        self._losses = self._losses + 1 if played is None else 0
        if played is None:
            log.warning("The evaluation of step %s was lost with its actor.", f"{then['steps']:,}")
            return
        stats.evaluation.count += 1
        self._patience = max(self._patience, 5 * (time.monotonic() - self._began))
        stats.evaluation.updates = then["evaluated_updates"] = then["updates"]
        outliers = self._outliers.for_evaluation(played.returns, played.lengths)
        every_return, by_policy = score(played, self._config, outliers)
        counted = [
            i for i, r in enumerate(every_return) if is_valid_number(r) and i not in outliers
        ]
        returns, lengths = ([each[i] for i in counted] for each in (every_return, played.lengths))
        if played.video:
            writer.write_video(played.video, then["steps"])
        elif played.video_problem:
            log.warning("No video was recorded. %s", printable(played.video_problem, 500))
        if not counted:
            log.warning(
                "An evaluation is left out: each episode had NaN or an outlier as a reward."
            )
            return
        mean = stats.evaluation.mean_return = statistics.fmean(returns)
        error = statistics.stdev(returns) / math.sqrt(len(returns)) if len(returns) > 1 else None
        stats.evaluation.standard_error, stats.evaluation.mean_length = (
            error,
            statistics.fmean(lengths),
        )
        for name in self._trainers:
            stats.training.policy(name).eval_return = (
                own if is_valid_number(own := by_policy.get(name, math.nan)) else None
            )
        writer.write_evaluation(then["steps"], then["seconds"], len(returns))
        best = stats.evaluation.best_return is None or mean >= stats.evaluation.best_return
        log.info(
            "Evaluation at step %s: %.5g%s over %d episodes%s.%s",
            f"{then['steps']:,}",
            mean,
            "" if error is None else f" +/- {error:.2g}",
            len(returns),
            ", the best so far" * best,
            describe_exceptions(
                len(every_return) - len(counted),
                sum(were_cut(played)),
                self._config.eval.max_episode_steps,
            ),
        )
        if best:
            stats.evaluation.best_return = mean
            then.update(eval_return=mean, eval_standard_error=error)
            writer.save_best(frozen)
        self._on_result()
