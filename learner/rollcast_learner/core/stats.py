"""The numbers that describe a run. Each has one thread that writes it; any may read."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rollcast_common.data.steps import Episodes
from rollcast_common.envs.code import EnvCode
from rollcast_common.envs.policy_mapping import DEFAULT_POLICY
from rollcast_learner.core.episode_tracker import Coverage
from rollcast_learner.core.screening import is_valid_number
from rollcast_learner.core.verdict import Outlook, Verdict
from rollcast_learner.reporting.custom import CustomMetrics
from rollcast_learner.reporting.histogram import Histogram

RECENT_EPISODES = 100

_COUNTS = ("steps", "updates", "episodes", "eval_return")
_INFO = ("run", "env", "algo", "inference", "device", "version")
_SECONDS = [float(f"{digits}e{power}") for power in range(-5, 1) for digits in (1, 2.5, 5)]
_ROWS = [2**power for power in range(15)]


@dataclass
class Score:
    """How far training has come: of the whole run, or of one policy."""

    steps: int = 0
    updates: int = 0
    episodes: int = 0
    recent_returns: deque[float] = field(default_factory=lambda: deque(maxlen=RECENT_EPISODES))
    recent_lengths: deque[int] = field(default_factory=lambda: deque(maxlen=RECENT_EPISODES))
    mean_return: float | None = None
    mean_length: float | None = None
    eval_return: float | None = None
    diagnostics: dict[str, float] = field(default_factory=dict)
    sizes: dict[str, float] = field(default_factory=dict)
    """A policy's current sizes, for the metrics."""
    sizing: dict[str, Any] = field(default_factory=dict)
    """What they were chosen from, for a resume."""
    outlook: Outlook | None = None
    coverage: Coverage = field(default_factory=Coverage)
    _unaveraged: int = 0

    def add_episodes(self, episodes: Episodes, envs: int = 0) -> None:
        """The means cover at least one episode for each of `envs`.

        Long episodes end together at a time limit, and would otherwise drop out of them in between.
        """
        self.episodes += len(episodes.returns)
        self.coverage.count(len(episodes.lengths), sum(episodes.lengths))
        window = self._keep(max(RECENT_EPISODES, envs))
        # An env that pays NaN or 1e30 is reported where its steps are dropped. It must neither
        # blank the mean nor reach `stop_at`.
        self.recent_returns.extend(filter(is_valid_number, episodes.returns[-window:]))
        self.recent_lengths.extend(episodes.lengths[-window:])
        self._unaveraged += len(episodes.returns)
        if self._unaveraged >= len(self.recent_returns) // RECENT_EPISODES:
            self._average()

    def get_state(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _COUNTS} | {
            "recent_returns": list(self.recent_returns),
            "recent_lengths": list(self.recent_lengths),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        for key in _COUNTS:
            setattr(self, key, state[key])
        self.coverage = Coverage(self.steps)
        self._keep(max(RECENT_EPISODES, len(state["recent_returns"])))
        self.recent_returns.extend(state["recent_returns"])
        self.recent_lengths.extend(state["recent_lengths"])
        self._average()

    def _keep(self, window: int) -> int:
        if window != self.recent_returns.maxlen:
            self.recent_returns = deque(self.recent_returns, window)
            self.recent_lengths = deque(self.recent_lengths, window)
        return window

    def _average(self) -> None:
        self._unaveraged = 0
        returns, lengths = self.recent_returns, self.recent_lengths
        self.mean_return = sum(returns) / len(returns) if returns else None
        self.mean_length = sum(lengths) / len(lengths) if lengths else None


@dataclass
class Stats(Score):
    """Its own score is that of all policies that are trained, together."""

    # Written by the training thread, as are the scores.
    policies: dict[str, Score] = field(default_factory=dict)
    """Replaced whole, so that any thread may read it."""
    lists_policies: bool = False
    """Whether the config does. The metrics then have their labels from the start."""
    lessons: dict[str, int] = field(default_factory=dict)
    final_lesson_return: float | None = None
    """The mean of the last 100 episodes, once as many have begun in the last lessons."""
    eval_standard_error: float | None = None
    evaluations: int = 0
    evaluated_updates: int = 0
    """The count of updates of the weights that were evaluated last."""
    eval_length: float | None = None
    best_eval_return: float | None = None
    progress: float = 0.0
    seconds_left: float | None = None
    steps_per_second: float = 0.0
    lag: float | None = None
    peak_lag: int = 0
    custom: CustomMetrics = field(default_factory=CustomMetrics)
    info: dict[str, str] = field(default_factory=lambda: dict.fromkeys(_INFO, ""))
    stop_requested: bool = False
    elsewhere: dict[str, float] = field(default_factory=dict)
    """The sums of the other ranks' additive metrics."""
    read_device_memory: Callable[[], int | None] = lambda: None
    _trained: tuple[float, float | None] = (0.0, None)
    """Seconds of finished updates, and when the one under way began."""

    # Written by the serving thread.
    actors: int = 0
    evaluators: int = 0
    envs: int = 0
    env_code: EnvCode = field(default_factory=EnvCode)
    """The code that this start's actors run, once one of them has said."""
    queues: dict[str, tuple[int, float]] = field(default_factory=dict)
    """Each policy's waiting bytes, and their share of the most that may wait."""
    abandoned_steps: int = 0
    stale_steps: int = 0
    invalid_steps: int = 0
    invalid_streak: int = 0
    """The fewest unrolls in a row that any training actor has had dropped whole."""
    reward_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Each policy's lowest and highest reward that was no outlier. Replaced whole."""
    received_bytes: int = 0
    sent_bytes: int = 0
    inference_batches: int = 0
    inference_rows: int = 0
    inference_seconds: Histogram = field(default_factory=lambda: Histogram(_SECONDS))
    inference_batch_rows: Histogram = field(default_factory=lambda: Histogram(_ROWS))
    verdict: Verdict = field(default_factory=Verdict)
    actor_errors: int = 0
    actor_restarts: int = 0
    actor_refusals: int = 0

    # Written by the threads that save.
    save_failures: int = 0
    saved_at: float = field(default_factory=time.monotonic)

    _started: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        """The time that the run's learners have been up."""
        return time.monotonic() - self._started

    @property
    def checkpoint_age_seconds(self) -> float:
        return time.monotonic() - self.saved_at

    @property
    def training_seconds(self) -> float:
        done, began = self._trained
        return done if began is None else done + time.monotonic() - began

    def set_training(self, busy: bool) -> None:
        self._trained = self.training_seconds, time.monotonic() if busy else None

    @property
    def all_envs(self) -> int:
        """Those of every rank."""
        return self.envs + int(self.elsewhere.get("envs", 0))

    @property
    def queued_bytes(self) -> int:
        return sum(size for size, _ in list(self.queues.values()))

    @property
    def queue_fill(self) -> float:
        return min(1, max((share for _, share in list(self.queues.values())), default=0.0))

    @property
    def named_policies(self) -> dict[str, Score]:
        """None in a run that has only the default one, whose figures are the run's."""
        plain = list(self.policies) == [DEFAULT_POLICY] and not self.lists_policies
        return {} if plain else self.policies

    def of(self, policy: str) -> Score:
        if policy not in self.policies:
            self.policies = self.policies | {policy: Score()}
        return self.policies[policy]

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {
            "seconds": self.seconds,
            "eval_standard_error": self.eval_standard_error,
            "evaluated_updates": self.evaluated_updates,
            "reward_ranges": self.reward_ranges,
            "sizing": {name: score.sizing for name, score in self.policies.items()},
            "policies": {name: score.get_state() for name, score in self.named_policies.items()},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.eval_standard_error = state["eval_standard_error"]
        self.evaluated_updates = state.get("evaluated_updates", self.updates)
        ranges = state.get("reward_ranges", {})
        self.reward_ranges = {name: (low, high) for name, (low, high) in ranges.items()}
        self._started = time.monotonic() - state["seconds"]
        for name, own in (state.get("policies") or {DEFAULT_POLICY: state}).items():
            self.of(name).set_state(own)
            self.of(name).sizing = state.get("sizing", {}).get(name, {})
