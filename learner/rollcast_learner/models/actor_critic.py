"""The base of all networks that have a stochastic policy and a value function."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rollcast_common.data.contract import next_name
from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import UsageError
from rollcast_learner.core.batch import Rows, Tensors
from rollcast_learner.models.acting import ActingModule, Shapes
from rollcast_learner.models.actions import LOG_PROB, ActionDistribution, ActionHead, RawAction
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.preprocessing import Preprocessor

MAX_LOGITS = 1 << 22
"""A batch with more logits than this is run in parts, so that only one part's are in memory."""


class Prediction(NamedTuple):
    """The model's output for the rows of a batch that were acted on."""

    policy: ActionDistribution
    log_prob: Tensor  # [T, B], of the actions that were taken
    value: Tensor  # [T, B]
    bootstrap: Tensor  # [B], the value of the last observed row


@dataclass(frozen=True)
class _EntropyOnly(ActionDistribution):
    """Stands in for a distribution with too many choices to keep their probabilities."""

    entropies: Tensor

    def entropy(self) -> Tensor:
        return self.entropies


class ActorCritic(ActingModule):
    """Preprocesses observations and samples actions. A subclass defines `step` and `unroll`."""

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.critic_only = (*self.critic_only, *config.critic_only)
        self.features = Preprocessor(self.acting_spaces(spaces), config)
        self.actions = ActionHead(spaces, config.initial_log_std)
        self.declare_state(spaces, {})

    def declare_state(self, spaces: Spaces, state: Shapes) -> None:
        """Declares a recurrent network's state, as `ActingModule.declare` describes it."""
        uniform, normal = self.actions.uniform_noise, self.actions.normal_noise
        extras: Shapes = {"log_prob": (), "sample": (normal,)} if normal else {"log_prob": ()}
        self.declare(spaces, state=state, extras=extras, uniform_noise=uniform, normal_noise=normal)
        self.contract = replace(self.contract, slow_noise=self.config.slow_noise)

    @abstractmethod
    def step(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensors]:
        """Returns the policy's [N, outputs] for N agents, and their next state as `state/NAME`."""

    @abstractmethod
    def unroll(self, rows: Rows, length: int) -> tuple[Tensor, Tensor]:
        """Returns the policy's [length · B, outputs] for the first rows, and every row's value."""

    def hidden_weights(self) -> list[Tensor]:
        """Returns the weight matrices of the hidden layers, which Muon may train."""
        return []

    def zero_values(self) -> None:
        """Makes a new network's values 0 for every observation, if it knows how."""

    def act(self, inputs: Mapping[str, Tensor]) -> Tensors:
        outputs, state = self.step(inputs)
        policy = self.actions.distribution(outputs, inputs.get("mask"))
        action = policy.sample(inputs, inputs["exploration"])
        return {LOG_PROB: policy.log_prob(action)} | self.act_outputs(action, state)

    def act_outputs(self, action: RawAction, state: Tensors) -> Tensors:
        """Names an action and the state from `step` as `act` returns them."""
        return self.actions.to_env(action) | {next_name(name): s for name, s in state.items()}

    def encode(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Returns [N, features] for another network to read, with any images already encoded."""
        if self.features.images:
            raise UsageError(
                "Images are read here through the policy's encoder, which model.custom does not "
                "expose. Give your network as model.encoder instead."
            )
        return self.features.vector(observation)

    def predict(self, rows: Rows, parts: int = 1) -> Prediction:
        """Runs the network on a batch, with the activations of one of `parts` parts at a time."""
        logits = rows.length * rows.first.shape[1] * self.actions.uniform_noise
        if logits <= 2 * MAX_LOGITS:
            return self._predict(rows, parts)

        def summarize(part: Rows) -> tuple[Tensor, ...]:
            policy, log_prob, value, bootstrap = self._predict(part, 1)
            return policy.entropy(), log_prob, value, bootstrap[None]

        parts = max(parts, -(-logits // MAX_LOGITS))
        entropy, log_prob, value, bootstrap = _in_parts(summarize, rows, parts)
        policy = _EntropyOnly(None, None, self.actions.log_std, entropy)
        return Prediction(policy, log_prob, value, bootstrap[0])

    def distribution(self, rows: Rows) -> ActionDistribution:
        """Returns the policy for the rows that were acted on, with all its probabilities."""
        return self._predict(rows.seen(slice(rows.length)), 1).policy

    def _predict(self, rows: Rows, parts: int) -> Prediction:
        length = rows.length
        outputs, values = self._unroll(rows) if parts == 1 else _in_parts(self._unroll, rows, parts)
        mask = None if rows.mask is None else rows.mask[:length]
        policy = self.actions.distribution(outputs, mask)
        log_prob = policy.log_prob(self.actions.from_env(rows.action, rows.extras))
        return Prediction(policy, log_prob, values[:length], values[-1])

    def _unroll(self, rows: Rows) -> tuple[Tensor, ...]:
        """Returns `unroll`'s results with axes of time and column."""
        length, columns = rows.length, rows.first.shape[1]
        outputs, values = self.unroll(rows, length)
        return outputs.reshape(length, columns, -1), values.reshape(-1, columns)


def _in_parts(run: Callable[[Rows], tuple[Tensor, ...]], rows: Rows, parts: int) -> list[Tensor]:
    """Joins what `run` returns for each part of the columns, without keeping its activations.

    Each part is run again in the backward pass, which adds its gradient to the others'. That way
    the loss still sees the whole batch, which it needs for normalisation.
    """
    # The random state, which dropout needs, cannot be read while a CUDA graph is being captured.
    capturing = rows.first.is_cuda and torch.cuda.is_current_stream_capturing()
    results = [
        checkpoint(
            lambda part, _: run(part),
            part,
            part.first,  # A tensor tells `checkpoint` which device's random state to keep.
            use_reentrant=False,
            preserve_rng_state=not capturing,
        )
        for part in rows.split(parts)
    ]
    return [torch.cat(each, dim=1) for each in zip(*results, strict=True)]
