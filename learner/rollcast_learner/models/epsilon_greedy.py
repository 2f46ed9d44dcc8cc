"""A policy that takes the action of the highest value, or with probability ε any allowed one."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from rollcast_common.data.contract import UNIFORM
from rollcast_common.data.spaces import Spaces
from rollcast_learner.core.batch import Rows, Tensors
from rollcast_learner.models.acting import ActingModule
from rollcast_learner.models.actions import RawAction
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.standard import actor_critic

EPSILON = "extra/epsilon"
_NEVER = -1e30


class QValues(NamedTuple):
    """Q(s, a) = V(s) + Σ A(s, a[k]), over the K discrete elements of an action."""

    state: Tensor  # [T, B]
    advantages: Tensor  # [T, B, K, the most choices of any element]
    allowed: Tensor  # bool, of the same shape

    def of(self, choices: Tensor) -> Tensor:
        """Returns Q [T, B] of the actions [T, B, K]."""
        return self.state + self.advantages.gather(-1, choices[..., None]).sum((-2, -1))

    def best(self) -> Tensor:
        """Returns the allowed actions [T, B, K] of the highest value."""
        return torch.where(self.allowed, self.advantages, _NEVER).argmax(-1)

    def mean(self) -> Tensor:
        """Returns the expected Q [T, B] of a random allowed action."""
        means = (self.advantages * self.allowed).sum(-1) / self.allowed.sum(-1)
        return self.state + means.sum(-1)


class EpsilonGreedyPolicy(ActingModule):
    """Reads any model's two heads as a dueling network's (Wang et al., 2016).

    The policy head gives the advantages, which is all that acting needs. `exploration` is ε.
    """

    def __init__(self, spaces: Spaces, config: ModelConfig, training_exploration: float) -> None:
        super().__init__()
        self.network = actor_critic(spaces, config)
        self.training_exploration = training_exploration
        inner = self.network.contract
        state = {spec.name.removeprefix("state/"): spec.shape for spec in inner.state}
        # The first random number decides whether to explore, and the others what to do then.
        noise = 1 + inner.uniform_noise
        self.declare(spaces, state=state, extras={"epsilon": ()}, uniform_noise=noise)

    def describe(self) -> Iterator[str]:
        yield from self.network.describe()
        yield "its heads are a dueling network's"

    def act(self, inputs: Mapping[str, Tensor]) -> Tensors:
        outputs, state = self.network.step(inputs)
        advantages = self.network.actions.by_element(outputs, 0)
        noise, epsilon = inputs[UNIFORM], inputs["exploration"]
        random = noise[:, 1:].reshape(-1, *map(int, advantages.shape[1:]))
        scores = torch.where((noise[:, 0] < epsilon).reshape(-1, 1, 1), random, advantages)
        choices = torch.where(self._allowed(inputs.get("mask")), scores, _NEVER).argmax(-1)
        return {EPSILON: epsilon.clone()} | self.network.act_outputs(RawAction(choices), state)

    def choices(self, rows: Rows) -> Tensor:
        """Returns the actions [T, B, K] that were taken."""
        choices = self.network.actions.from_env(rows.action, rows.extras).discrete
        assert choices is not None
        return choices

    def values(self, rows: Rows, when: slice) -> QValues:
        """Returns the values of the rows `when`. Without memory, the others are not computed."""
        if not self.contract.state:
            rows, when = rows.seen(when), slice(None)
        actions, shape = self.network.actions, rows.first.shape
        outputs, state = self.network.unroll(rows, len(rows.first))
        advantages = actions.by_element(outputs.reshape(*shape, -1)[when], 0)
        advantages = advantages - advantages.sum(-1, True) / (actions.last_index[:, None] + 1)
        mask = None if rows.mask is None else rows.mask[when]
        if mask is not None:
            # An element with nothing to choose adds nothing to Q, and so learns nothing.
            advantages = advantages * actions.by_element(mask.float(), 0).amax(-1, True)
        allowed = self._allowed(mask)
        return QValues(state.reshape(shape)[when], advantages, allowed.expand_as(advantages))

    def values_around_actions(self, rows: Rows) -> tuple[QValues, QValues]:
        """Returns the values before each action, and without a gradient those after it."""
        if self.contract.state:  # One pass over time serves both.
            parts = self.values(rows, slice(None))
            return QValues(*(p[:-1] for p in parts)), QValues(*(p[1:].detach() for p in parts))
        before = self.values(rows, slice(-1))
        with torch.no_grad():
            return before, self.values(rows, slice(1, None))

    def _allowed(self, mask: Tensor | None) -> Tensor:
        """Returns the allowed choices. An element that has none is left with its first."""
        actions = self.network.actions
        if mask is None:
            return ~actions.padding
        ranks = actions.by_element(torch.where(mask, 0.0, actions.forbidden), -math.inf)
        return ranks >= ranks.amax(-1, True)
