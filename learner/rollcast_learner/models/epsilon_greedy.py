"""A policy that takes the action of the highest value, or with probability ε any allowed one."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollcast_common.data.contract import UNIFORM, Contract
from rollcast_common.data.spaces import Spaces, Spec
from rollcast_learner.core.batch import Rows, Tensors
from rollcast_learner.models.acting import ActingModule
from rollcast_learner.models.actions import RawAction
from rollcast_learner.models.actor_critic import actor_critic
from rollcast_learner.models.config import ModelConfig

EPSILON = "extra/epsilon"
_NEVER = -1e30


class QValues(NamedTuple):
    """Q(s, a) = V(s) + Σ A(s, a[k]), over the K independent choices of an action."""

    state: Tensor  # [T, B]
    advantages: Tensor  # [T, B, K, the most choices of any]
    allowed: Tensor  # the same, bool

    def of(self, choices: Tensor) -> Tensor:
        """Q of these choices, [T, B, K]."""
        return self.state + self.advantages.gather(-1, choices[..., None]).sum((-2, -1))

    def best(self) -> Tensor:
        return torch.where(self.allowed, self.advantages, _NEVER).argmax(-1)

    def mean(self) -> Tensor:
        """Q of a random action."""
        return self.state + ((self.advantages * self.allowed).sum(-1) / self.allowed.sum(-1)).sum(
            -1
        )


class EpsilonGreedyPolicy(ActingModule):
    """Reads any model's two heads as a dueling network's (Wang et al., 2016).

    The policy head gives the advantages, which is all that acting needs. `exploration` is ε.
    """

    def __init__(self, spaces: Spaces, config: ModelConfig, training_exploration: float) -> None:
        super().__init__()
        self.network = actor_critic(spaces, config)
        self.training_exploration = training_exploration
        inner = self.network.contract
        extras = (Spec(EPSILON, np.dtype(np.float32), ()),)
        self.contract = Contract(spaces, inner.state, extras, inner.uniform_noise + 1)

    def describe(self) -> Iterator[str]:
        yield from self.network.describe()
        yield "its heads are a dueling network's"

    def act(self, inputs: Mapping[str, Tensor]) -> Tensors:
        outputs, state = self.network.step(inputs)
        advantages = self.network.actions.by_choice(outputs, 0)
        noise, epsilon = inputs[UNIFORM], inputs["exploration"]
        lots = noise[:, 1:].reshape(-1, *map(int, advantages.shape[1:]))
        scores = torch.where((noise[:, 0] < epsilon).reshape(-1, 1, 1), lots, advantages)
        choices = torch.where(self._allowed(inputs.get("mask")), scores, _NEVER).argmax(-1)
        return {EPSILON: epsilon.clone()} | self.network.answer(RawAction(choices, None), state)

    def choices(self, rows: Rows) -> Tensor:
        """[T, B, K], of the actions that were taken."""
        choices = self.network.actions.taken(rows.action, rows.extras).choices
        assert choices is not None
        return choices

    def values(self, rows: Rows, when: slice) -> QValues:
        """Of some of the observed rows. Without memory, the others cost nothing."""
        if not self.contract.state:
            rows, when = rows.seen(when), slice(None)
        actions, shape = self.network.actions, rows.first.shape
        taken = (
            actions.taken(rows.action, rows.extras)
            if self.contract.state
            else RawAction(None, None)
        )
        outputs, state = self.network.unroll(rows, taken, len(rows.first))
        advantages = actions.by_choice(outputs.reshape(*shape, -1)[when], 0)
        advantages = advantages - advantages.sum(-1, True) / (actions.last_index[:, None] + 1)
        mask = None if rows.mask is None else rows.mask[when]
        if mask is not None:
            # A part with nothing to choose adds nothing to Q, and so learns nothing.
            advantages = advantages * actions.by_choice(mask.float(), 0).amax(-1, True)
        allowed = self._allowed(mask)
        return QValues(state.reshape(shape)[when], advantages, allowed.expand_as(advantages))

    def _allowed(self, mask: Tensor | None) -> Tensor:
        """A part whose mask forbids everything is left with its first choice."""
        actions = self.network.actions
        if mask is None:
            return ~actions.padding
        ranks = actions.by_choice(torch.where(mask, 0.0, actions.forbidden), -math.inf)
        return ranks >= ranks.amax(-1, True)
