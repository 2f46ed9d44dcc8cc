"""The numbers that describe a run. Each has one thread that writes it, and any thread may read it.

A dict that gains keys is replaced whole, so that another thread can iterate over it without a lock.
"""

import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from rollcast_common.envs.code import EnvCode
from rollcast_common.envs.spec import DEFAULT_POLICY
from rollcast_learner.core.bottleneck import Outlook, Verdict
from rollcast_learner.core.diagnosis import Diagnosis
from rollcast_learner.core.episode_tracker import CustomMetrics, EpisodeTracker
from rollcast_learner.core.return_trend import ReturnWindow

_INFO_KEYS = ("run", "env", "algo", "inference", "device", "version")
_SECONDS_BUCKETS = [float(f"{digits}e{power}") for power in range(-5, 1) for digits in (1, 2.5, 5)]
_ROW_BUCKETS = [2**power for power in range(15)]


class Histogram:
    """Counts values in buckets. `bounds` are their upper ends, and a last bucket takes the rest."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0
        self._marked = list(self.counts), 0.0

    def add(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value

    def mark(self) -> None:
        """Begins a new period for `since_mark`. It changes no count, so a reader may call it."""
        self._marked = list(self.counts), self.total

    def since_mark(self) -> dict[str, float | None]:
        """Returns the mean, and the bound of the bucket that holds the 99th percentile."""
        counts = [now - then for now, then in zip(self.counts, self._marked[0], strict=True)]
        if not (count := sum(counts)):
            return {"mean": None, "p99": None}
        below = (
            bound for i, bound in enumerate(self.bounds) if sum(counts[: i + 1]) >= 0.99 * count
        )
        return {"mean": (self.total - self._marked[1]) / count, "p99": next(below, self.bounds[-1])}


@dataclass
class FleetStats:
    """Describes this rank's actors. The serving thread writes it."""

    actors: int = 0
    evaluators: int = 0
    envs: int = 0
    multi_agent: bool = False
    """True once an actor has opened a group of an env with several agents."""
    env_code: EnvCode = field(default_factory=EnvCode)
    """The code that the actors run. It is empty until one of them has reported it."""
    invalid_streak: int = 0
    """The fewest unrolls in a row that any training actor has had dropped whole."""
    verdict: Verdict = field(default_factory=Verdict)
    actor_errors: int = 0
    actor_restarts: int = 0
    actor_refusals: int = 0
    last_failure: str = ""
    """Why an actor last failed or was refused."""


@dataclass
class TrafficStats:
    """Describes the data that flows to and from the actors. The serving thread writes it."""

    received_bytes: int = 0
    sent_bytes: int = 0
    queues: dict[str, tuple[int, float]] = field(default_factory=dict)
    """For each policy, the bytes that wait, and how full that makes its queue."""
    abandoned_steps: int = 0
    stale_steps: int = 0
    invalid_steps: int = 0
    reward_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    """For each policy, the lowest and the highest reward that was not an outlier. The training
    thread may empty it, if the task changes."""
    inference_batches: int = 0
    inference_rows: int = 0
    inference_seconds: Histogram = field(default_factory=lambda: Histogram(_SECONDS_BUCKETS))
    inference_batch_rows: Histogram = field(default_factory=lambda: Histogram(_ROW_BUCKETS))

    @property
    def queued_bytes(self) -> int:
        return sum(size for size, _ in list(self.queues.values()))

    @property
    def queue_fill(self) -> float:
        return min(1, max((share for _, share in list(self.queues.values())), default=0.0))


@dataclass
class PolicyStats:
    """Describes one policy. The training thread writes it."""

    steps: int = 0
    updates: int = 0
    episodes: EpisodeTracker = field(default_factory=EpisodeTracker)
    eval_return: float | None = None
    diagnostics: dict[str, float] = field(default_factory=dict)
    sizes: dict[str, float] = field(default_factory=dict)
    """The current batch size, unroll length and so on, for the metrics."""
    sizing: dict[str, Any] = field(default_factory=dict)
    """The state from which those sizes were chosen, for a resume."""
    outlook: Outlook | None = None
    diagnosis: Diagnosis | None = None
    """Why the policy is not learning, if it is not and a cause can be seen."""

    def totals(self) -> dict[str, Any]:
        """Returns the figures that a run's summary shows."""
        counts = {"steps": self.steps, "updates": self.updates, "episodes": self.episodes.count}
        return counts | {"mean_return": self.episodes.mean_return, "eval_return": self.eval_return}

    def get_state(self) -> dict[str, Any]:
        counts = {"steps": self.steps, "updates": self.updates, "eval_return": self.eval_return}
        return counts | self.episodes.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self.steps, self.updates = state["steps"], state["updates"]
        self.eval_return = state["eval_return"]
        self.episodes.set_state(state, self.steps)


@dataclass
class TrainingStats:
    """Describes how far training has come, over all policies. The training thread writes it."""

    steps: int = 0
    updates: int = 0
    progress: float = 0.0
    seconds_left: float | None = None
    steps_per_second: float = 0.0
    lag: float | None = None
    peak_lag: int = 0
    policies: dict[str, PolicyStats] = field(default_factory=dict)
    lists_policies: bool = False
    """True if the config lists policies. The metrics then have their labels from the start."""
    lessons: dict[str, int] = field(default_factory=dict)
    final_lesson_return: float | None = None
    """The mean of the last 100 returns, once that many episodes have begun in the last lessons."""
    other_ranks: dict[str, float] = field(default_factory=dict)
    """The sums of the other ranks' additive metrics."""
    read_device_memory: Callable[[], int | None] = lambda: None
    started_at: float = field(default_factory=time.monotonic)
    """When the run would have begun, had its learners been up without a break."""
    _update_clock: tuple[float, float | None] = (0.0, None)
    """The seconds of all finished updates, and when the current one began."""

    @property
    def seconds(self) -> float:
        """The time that the run's learners have been up."""
        return time.monotonic() - self.started_at

    @property
    def training_seconds(self) -> float:
        """The time that this learner has spent on updates."""
        done, began = self._update_clock
        return done if began is None else done + time.monotonic() - began

    @property
    def device_memory_bytes(self) -> int | None:
        return self.read_device_memory()

    def set_training(self, busy: bool) -> None:
        self._update_clock = self.training_seconds, time.monotonic() if busy else None

    @property
    def named_policies(self) -> dict[str, PolicyStats]:
        """The policies to report one by one. A run with only the default policy has none."""
        only_default = list(self.policies) == [DEFAULT_POLICY] and not self.lists_policies
        return {} if only_default else self.policies

    @property
    def diagnoses(self) -> list[str]:
        """A sentence for each policy that is not learning, on why, and one on what to do."""
        return [
            f"{f'The policy {name}' if self.named_policies else 'The run'} shows no learning: "
            f"{found.finding}. {found.remedy}"
            for name, policy in self.policies.items()
            if (found := policy.diagnosis)
        ]

    def policy(self, name: str) -> PolicyStats:
        """Returns a policy's stats, and adds them if the policy is new."""
        if name not in self.policies:
            self.policies = self.policies | {name: PolicyStats()}
        return self.policies[name]


@dataclass
class EvaluationStats:
    """Describes the latest evaluation, and the best. The training thread writes it."""

    count: int = 0
    updates: int = 0
    """How many updates the weights had had that were evaluated last."""
    mean_return: float | None = None
    standard_error: float | None = None
    mean_length: float | None = None
    best_return: float | None = None


@dataclass
class GameStats:
    """Describes self-play. The training thread writes it."""

    count: int | None = None
    opponents: int | None = None
    rating: float | None = None
    rating_error: float | None = None
    win_rates: dict[str, float] = field(default_factory=dict)
    draw_rates: dict[str, float] = field(default_factory=dict)
    seat_win_rates: dict[str, float] = field(default_factory=dict)
    anchor_win_rate: float | None = None
    """It is None until enough games have been played against the anchor."""


@dataclass
class BestStats:
    """Compares the best checkpoint with the present weights. The training thread writes it."""

    is_preferred: bool = False
    """True if it is clearly better, so that the run hands it on in their place."""
    training_score: ReturnWindow | None = None
    """Its score, if training episodes chose it and not an evaluation."""
    weights_were_replaced: bool = False
    """True once the policy store has loaded weights, after which scores cannot be compared."""


@dataclass
class SaveStats:
    """Describes whether checkpoints are being saved. The threads of `storage/` write it."""

    write_failures: int = 0
    upload_failures: int = 0
    saved_at: float = field(default_factory=time.monotonic)
    """When a checkpoint was last written or, if the run is in a bucket, uploaded."""

    @property
    def failures(self) -> int:
        return self.write_failures + self.upload_failures

    @property
    def checkpoint_age_seconds(self) -> float:
        return time.monotonic() - self.saved_at


@dataclass
class RunStats:
    """Holds all the stats, in parts that each have one writing thread."""

    fleet: FleetStats = field(default_factory=FleetStats)
    traffic: TrafficStats = field(default_factory=TrafficStats)
    training: TrainingStats = field(default_factory=TrainingStats)
    episodes: EpisodeTracker = field(default_factory=EpisodeTracker)
    """The episodes of all policies that are trained."""
    evaluation: EvaluationStats = field(default_factory=EvaluationStats)
    games: GameStats = field(default_factory=GameStats)
    best: BestStats = field(default_factory=BestStats)
    saves: SaveStats = field(default_factory=SaveStats)
    custom: CustomMetrics = field(default_factory=CustomMetrics)
    info: dict[str, str] = field(default_factory=lambda: dict.fromkeys(_INFO_KEYS, ""))
    """The labels that identify the run. The training thread writes them."""

    @property
    def all_envs(self) -> int:
        """The number of envs on all ranks together."""
        return self.fleet.envs + int(self.training.other_ranks.get("envs", 0))

    @property
    def all_policies(self) -> PolicyStats:
        """The figures of all trained policies together."""
        steps, updates = self.training.steps, self.training.updates
        return PolicyStats(steps, updates, self.episodes, self.evaluation.mean_return)

    def restart_trends(self) -> None:
        """Begins the trends of the returns anew, for a lesson that pays differently."""
        for each in (self.all_policies, *self.training.policies.values()):
            each.episodes.restart_trend(each.steps)

    def reset_scores(self) -> None:
        """Forgets all returns, which mean nothing once the task has changed."""
        training, evaluation = self.training, self.evaluation
        self.episodes.forget_returns(training.steps)
        for policy in training.policies.values():
            policy.episodes.forget_returns(policy.steps)
            policy.eval_return = None
        evaluation.mean_return = evaluation.standard_error = evaluation.mean_length = None
        evaluation.updates, self.best.is_preferred = 0, False
        training.final_lesson_return = None
        self.traffic.reward_ranges = {}

    def get_state(self) -> dict[str, Any]:
        training, evaluation = self.training, self.evaluation
        return self.all_policies.get_state() | {
            "seconds": training.seconds,
            "eval_standard_error": evaluation.standard_error,
            "evaluated_updates": evaluation.updates,
            "prefers_best": self.best.is_preferred,
            "weights_were_replaced": self.best.weights_were_replaced,
            "reward_ranges": self.traffic.reward_ranges,
            "sizing": {name: policy.sizing for name, policy in training.policies.items()},
            "policies": {name: own.get_state() for name, own in training.named_policies.items()},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        training, evaluation = self.training, self.evaluation
        training.steps, training.updates = state["steps"], state["updates"]
        training.started_at = time.monotonic() - state["seconds"]
        self.episodes.set_state(state, training.steps)
        evaluation.mean_return = state["eval_return"]
        evaluation.standard_error = state["eval_standard_error"]
        evaluation.updates = state.get("evaluated_updates", training.updates)
        self.best.is_preferred = state.get("prefers_best", False)
        self.best.weights_were_replaced = state.get("weights_were_replaced", False)
        ranges = state.get("reward_ranges", {})
        self.traffic.reward_ranges = {name: (low, high) for name, (low, high) in ranges.items()}
        for name, own in (state.get("policies") or {DEFAULT_POLICY: state}).items():
            training.policy(name).set_state(own)
            training.policy(name).sizing = state.get("sizing", {}).get(name, {})
