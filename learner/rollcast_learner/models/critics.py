"""The parts of an off-policy actor-critic: a backbone that both read, and a group of critics."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from rollcast_common.data.contract import next_name
from rollcast_common.data.spaces import Spaces
from rollcast_learner.core.batch import Rows, Tensors
from rollcast_learner.models.actions import ActionHead, RawAction
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.encoders import build_encoder
from rollcast_learner.models.feedback import LAST_ACTION, feedback_for_rows, feedback_for_step
from rollcast_learner.models.layers import RecurrentCore, join
from rollcast_learner.models.preprocessing import Preprocessor


class Backbone(nn.Module):
    """Makes one vector of an observation, with any CNN or user's encoder, and any memory.

    It has no MLP, so for a plain vector without memory it only normalises.
    """

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        super().__init__()
        self.features = Preprocessor(spaces, config)
        self.actions = ActionHead(spaces)
        self.encoder, self.size = build_encoder(self.features, hidden=())
        self._encodes = bool(self.features.images or config.encoder)
        self._feeds = config.feed_action_reward
        self.core: RecurrentCore | None = None
        self.state_shapes = {"action": (self.actions.feature_size,)} if self._feeds else {}
        """What to `declare` as the policy's state."""
        if config.recurrent:
            inputs = self.size + self._feeds * (self.actions.feature_size + 1)
            self.core = RecurrentCore(config.recurrent, inputs, config.recurrent_size, "memory")
            self.state_shapes |= self.core.state_shapes
            self.size += self.core.size

    def describe(self) -> Iterator[str]:
        yield from self.features.describe()
        if kind := self.features.config.recurrent:
            yield f"{kind.upper()} of {self.features.config.recurrent_size}"

    def step(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensors]:
        """Returns [N, size] for the inputs of `act`, and the state to give to `act_outputs`."""
        encoded = self.encoder(self.features(inputs))
        if not self.core:
            return encoded, {}
        fed = feedback_for_step(inputs) if self._feeds else []
        memory, state = self.core.step(join([encoded, *fed]), inputs)
        return join([encoded, memory]), state

    def act_outputs(self, action: RawAction, state: Tensors) -> Tensors:
        """Names an action and the state from `step` as `act` returns them."""
        if self._feeds:
            state = state | {LAST_ACTION: self.actions.as_features(action)}
        return self.actions.to_env(action) | {next_name(name): s for name, s in state.items()}

    def unroll(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Returns [T · B, size] twice: before each action, and without a gradient after it."""
        columns = rows.first.shape[1]
        if self._encodes and rows.length == 1 and not self.core:
            # Half of the rows need no backward pass.
            before = self._encode(rows.seen(slice(1)))
            with torch.no_grad():
                return before, self._encode(rows.seen(slice(1, 2)))
        hidden = self._encode(rows)
        if self.core:
            fed = feedback_for_rows(rows, self.actions) if self._feeds else []
            hidden = join([hidden, self.core.unroll(join([hidden, *fed]), rows.first, rows.state)])
        return hidden[:-columns], hidden[columns:].detach()

    def _encode(self, rows: Rows) -> Tensor:
        encoded: Tensor = self.encoder(self.features(rows.flat_observation()))
        return encoded


class CriticEnsemble(nn.Module):
    """MLPs that value any action. Their layers are stacked, so that one product serves them all.

    Continuous parts are inputs. Each discrete choice has an output, and the chosen ones add up, so
    the mean value under a policy takes one pass. Layer normalisation bounds the values of actions
    that were never tried.
    """

    def __init__(
        self, inputs: int, actions: ActionHead, hidden: Sequence[int], count: int = 2
    ) -> None:
        super().__init__()
        sizes = (inputs + actions.normal_noise, *hidden, 1 + actions.uniform_noise)
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for before, after in pairwise(sizes):
            bound = 1 / math.sqrt(before)
            self.weights.append(torch.empty(count, before, after).uniform_(-bound, bound))
            self.biases.append(torch.empty(count, 1, after).uniform_(-bound, bound))
        with torch.no_grad():
            self.weights[-1].mul_(0.1)
            self.biases[-1].zero_()
        self._count = count

    def forward(
        self, hidden: Tensor, continuous: Tensor | None, choices: Tensor | None, fixed: bool = False
    ) -> Tensor:
        """Returns each critic's values, [count, N].

        Args:
            continuous: [N, Q], within ±1.
            choices: [N, K, C], each choice's probability, or one-hot for an action that was taken.
            fixed: Compute no gradient for the weights, as in a policy's step.
        """
        values = hidden if continuous is None else torch.cat([hidden, continuous], dim=1)
        values = values.expand(self._count, -1, -1)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if depth:
                values = nn.functional.layer_norm(values, values.shape[-1:]).relu_()
            if fixed:
                weight, bias = weight.detach(), bias.detach()
            values = torch.baddbmm(bias, values, weight)
        if choices is None:
            return values.squeeze(-1)
        return values[..., 0] + (values[..., 1:] * choices.flatten(1)).sum(-1)
