"""What `evaluate` returns."""

import dataclasses
import json
import math
from dataclasses import dataclass

import numpy as np

from rollcast.playing.matches import Score
from rollcast_common.data.steps import CUT, Episodes
from rollcast_common.envs.spec import DEFAULT_POLICY
from rollcast_learner.core.config.task import TaskConfig
from rollcast_learner.core.ratings import Z_95
from rollcast_learner.core.screening import is_valid_number
from rollcast_learner.training.scoring import describe_exceptions, score, were_cut

# Student's t for 95%, from 1 degree of freedom on. Beyond these, a series is as close.
_T_95 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A baseline's episodes on the same seeds, and how much more the run earned in them."""

    name: str
    mean_return: float
    returns: list[float]
    metrics: dict[str, float]
    difference: float
    """The mean over the seeds of the run's return less the baseline's."""
    interval: tuple[float, float] | None
    """The paired 95% interval of that mean, by Student's t. One episode gives none."""

    @classmethod
    def of(cls, name: str, own: "Evaluation", theirs: "Evaluation") -> "Comparison":
        pairs = zip(own.returns, theirs.returns, strict=True)
        leads = [a - b for a, b in pairs if is_valid_number(a) and is_valid_number(b)]
        mean, interval = _mean(leads), None
        if (degrees := len(leads) - 1) > 0:
            half = _t_95(degrees) * float(np.std(leads, ddof=1)) / math.sqrt(len(leads))
            interval = mean - half, mean + half
        return cls(
            name=name,
            mean_return=theirs.mean_return,
            returns=theirs.returns,
            metrics=theirs.metrics,
            difference=mean,
            interval=interval,
        )

    def __str__(self) -> str:
        span = " (95% interval {:+.4g} to {:+.4g})".format(*self.interval) if self.interval else ""
        return (
            f"On the same seeds, {self.name.removeprefix('__main__:')} earns "
            f"{self.mean_return:.5g}. The difference is {self.difference:+.4g}{span}."
        )


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The result of `evaluate`. Returns are the env's own, before any wrapper changed them."""

    mean_return: float
    std_return: float
    episodes: int
    returns: list[float]
    lengths: list[int]
    steps: int
    """How many steps the policy was trained on, or 0 for a function."""
    policies: dict[str, float] = dataclasses.field(default_factory=dict)
    """If the run has several policies, this holds the mean return of each one's agents."""
    left_out: int = 0
    """How many of the `returns` are NaN, infinite or huge, and so count towards no mean."""
    cut: list[bool] = dataclasses.field(default_factory=list)
    """Whether each episode was cut off at the limit of steps, before it had ended."""
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    """The mean of each of `env.metrics`, and of what the episode callbacks return."""
    episode_metrics: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    """Their value in each episode, or NaN."""
    baseline: Comparison | None = None

    @staticmethod
    def from_episodes(played: Episodes, config: TaskConfig, steps: int) -> "Evaluation":
        returns, by_policy = score(played, config)
        counted = [*filter(is_valid_number, returns)]
        metrics = {name: values for name, values in played.metrics.items() if name != CUT}
        return Evaluation(
            mean_return=_mean(counted),
            std_return=float(np.std(counted or math.nan)),
            episodes=len(returns),
            returns=returns,
            lengths=played.lengths,
            steps=steps,
            policies={} if by_policy.keys() <= {DEFAULT_POLICY} else by_policy,
            left_out=len(returns) - len(counted),
            cut=were_cut(played),
            metrics={name: _mean([*filter(math.isfinite, own)]) for name, own in metrics.items()},
            episode_metrics=metrics,
        )

    def to_json(self) -> str:
        # JSON has no NaN or infinity, which an env may pay.
        plain = json.loads(json.dumps(dataclasses.asdict(self)), parse_constant=lambda _: None)
        return json.dumps(plain)

    def __str__(self) -> str:
        counted = [*filter(is_valid_number, self.returns)]
        low, high = min(counted, default=math.nan), max(counted, default=math.nan)
        lines = [
            f"Mean return {self.mean_return:.5g} (deviation {self.std_return:.3g}, from "
            f"{low:.5g} to {high:.5g}) over {len(counted)} episodes of "
            f"{np.mean(self.lengths):,.0f} steps"
            f"{f', with the policy of step {self.steps:,}' if self.steps else ''}."
            f"{describe_exceptions(self.left_out, sum(self.cut), max(self.lengths))}",
            *_listed(self.policies),
            *_listed(self.metrics),
        ]
        if self.baseline:
            lines += [str(self.baseline), *_listed(self.baseline.metrics)]
        return "\n".join(lines)


@dataclass(frozen=True, kw_only=True)
class Match(Evaluation, Score):
    """The result of `evaluate` against an opponent. The returns are those of the run's side."""

    opponent: str
    seats: dict[str, Score]
    """The run's score with each team."""

    def __str__(self) -> str:
        seats = (f"  As {seat}: {own.describe()}" for seat, own in self.seats.items())
        heading = f"Against {self.opponent}: {self.describe()}"
        return "\n".join([heading, *seats, Evaluation.__str__(self)])


def join_episodes(parts: list[Episodes]) -> Episodes:
    """Returns the episodes of all shares, with NaN for what one of them lacks."""

    def join(columns: list[dict[str, list[float]]]) -> dict[str, list[float]]:
        return {
            name: [
                value
                for part, own in zip(parts, columns, strict=True)
                for value in own.get(name, [math.nan] * len(part.returns))
            ]
            for name in dict.fromkeys(name for own in columns for name in own)
        }

    return Episodes(
        [earned for part in parts for earned in part.returns],
        [length for part in parts for length in part.lengths],
        metrics=join([part.metrics for part in parts]),
        agent_types=join([part.agent_types for part in parts]),
    )


def _listed(means: dict[str, float]) -> list[str]:
    return [f"  {name}: {mean:.5g}" for name, mean in means.items()]


def _mean(values: list[float]) -> float:
    return float(np.mean(values or math.nan))


def _t_95(degrees: int) -> float:
    if degrees <= len(_T_95):
        return _T_95[degrees - 1]
    z = Z_95  # This is Fisher's expansion about the normal quantile.
    terms = (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, 2.555
    return z + sum(term / degrees**power for power, term in enumerate(terms, 1))
