"""Turns the episodes of an evaluation into a score for the run and one for each policy."""

import math
from collections.abc import Sequence
from statistics import fmean

from rollcast_common.data.steps import CUT, Episodes
from rollcast_learner.core.config.task import TaskConfig
from rollcast_learner.core.screening import is_valid_number


def score(
    played: Episodes, config: TaskConfig, outliers: Sequence[int] = ()
) -> tuple[list[float], dict[str, float]]:
    """Returns each episode's return, and each policy's mean over the episodes that it played.

    With several agents, an episode's return is the mean over the policies that are trained, of the
    mean over their agents. The policies' means leave out the episodes whose return is NaN or
    huge, and those whose indices are in `outliers`.
    """
    by_policy: dict[str, list[list[float]]] = {}
    for agent_type, returns in played.agent_types.items():
        by_policy.setdefault(config.policy_name(agent_type), []).append(returns)
    columns = {name: list(map(_mean, zip(*rows, strict=True))) for name, rows in by_policy.items()}
    trained = [returns for name, returns in columns.items() if not config.is_frozen(name)]
    if len(columns) < 2 or not trained:
        overall = played.returns
    else:
        # An episode can end before any trained agent has had a turn.
        means = map(_mean, zip(*trained, strict=True))
        overall = [
            (0.0 if math.isnan(mean) else mean) if is_valid_number(of_all) else of_all
            for mean, of_all in zip(means, played.returns, strict=True)
        ]
    counted = [
        i for i, earned in enumerate(overall) if is_valid_number(earned) and i not in outliers
    ]
    return overall, {name: _mean([own[i] for i in counted]) for name, own in columns.items()}


def were_cut(played: Episodes) -> list[bool]:
    """Returns for each episode whether its actor reported it as cut off at the step limit."""
    return [flag == 1 for flag in played.metrics.get(CUT, [0] * len(played.returns))]


def describe_exceptions(left_out: int, cut: int, max_steps: int) -> str:
    """Returns sentences on the episodes that a mean return leaves out, or that were cut off."""
    return (
        f" {left_out} more did not count, for a reward that was NaN or an outlier."
        * bool(left_out)
        + f" {cut} had not ended, and {'was' if cut == 1 else 'were'} cut off at {max_steps:,} "
        "steps (eval.max_episode_steps)." * bool(cut)
    )


def _mean(values: Sequence[float]) -> float:
    known = [value for value in values if math.isfinite(value)]
    return fmean(known) if known else math.nan
