"""What an evaluation's episodes say of each policy, and of the run."""

import math
from statistics import fmean

from rollcast_common.steps import Episodes
from rollcast_learner.config.casting import is_frozen, policy_name
from rollcast_learner.config.run import Config


def score(played: Episodes, config: Config) -> tuple[list[float], dict[str, float]]:
    """Each episode's return, and each policy's mean over the episodes that it took part in.

    With several agents, an episode's return is the mean over the policies that are trained, of the
    mean over their agents.
    """
    by_policy: dict[str, list[list[float]]] = {}
    for agent_type, returns in played.agent_types.items():
        by_policy.setdefault(policy_name(config, agent_type), []).append(returns)
    columns = {name: list(map(_mean, zip(*rows, strict=True))) for name, rows in by_policy.items()}
    trained = [returns for name, returns in columns.items() if not is_frozen(config, name)]
    if len(columns) < 2 or not trained:
        overall = played.returns
    else:
        # An episode can end before any trained agent has had a turn.
        means = map(_mean, zip(*trained, strict=True))
        overall = [0.0 if math.isnan(mean) else mean for mean in means]
    return overall, {name: _mean(tuple(returns)) for name, returns in columns.items()}


def _mean(values: tuple[float, ...]) -> float:
    known = [value for value in values if math.isfinite(value)]
    return fmean(known) if known else math.nan
