"""The last action and reward, as further inputs of a recurrent core."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rollcast_learner.core.batch import Rows
from rollcast_learner.models.actions import ActionHead

LAST_ACTION = "state/action"


def feedback_for_step(inputs: Mapping[str, Tensor]) -> list[Tensor]:
    return _features(inputs[LAST_ACTION], inputs["reward"])


def feedback_for_rows(rows: Rows, actions: ActionHead) -> list[Tensor]:
    """Returns what `feedback_for_step` gave at each row, with the rows flattened."""
    taken = actions.as_features(actions.from_env(rows.action, rows.extras))
    last_action = torch.cat([rows.state[LAST_ACTION][None], taken])[: len(rows.first)]
    last_action = last_action * ~rows.first[..., None]
    return _features(last_action.flatten(0, 1), rows.reward.flatten())


def _features(last_action: Tensor, reward: Tensor) -> list[Tensor]:
    """The logarithm makes rewards of any scale fit for a network."""
    return [last_action, (reward.sign() * (reward.abs() + 1).log())[:, None]]
