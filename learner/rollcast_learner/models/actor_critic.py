"""A policy and a value function over one observation."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rollcast_common.data.contract import Contract, next_name
from rollcast_common.data.spaces import Spaces, Spec
from rollcast_common.errors import UsageError
from rollcast_learner.core.batch import Rows, Tensors
from rollcast_learner.models import custom
from rollcast_learner.models.acting import ActingModule
from rollcast_learner.models.actions import LOG_PROB, ActionDistribution, ActionHead, RawAction
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.encoders import (
    build_encoder,
    describe_encoder,
    encoder_input,
    orthogonal,
)
from rollcast_learner.models.preprocessing import EncoderInputs, Preprocessor, join
from rollcast_learner.models.recurrent import RecurrentCore, scan, state_spec

_LAST_ACTION = "state/action"
MAX_LOGITS = 1 << 22
"""A batch with more logits than this is run in parts, so that only one part's are in memory."""


@dataclass(frozen=True)
class _Entropies(ActionDistribution):
    """What is kept of a distribution over so many choices that its probabilities are not."""

    entropies: Tensor

    def entropy(self) -> Tensor:
        return self.entropies


class Prediction(NamedTuple):
    """What the model makes of the rows that were acted on."""

    policy: ActionDistribution
    log_prob: Tensor
    """[T, B], of the actions that were taken."""
    value: Tensor
    """[T, B]."""
    bootstrap: Tensor
    """[B], the value of the last observed row."""


class ActorCritic(ActingModule):
    """What lies around any network: the observation's features, and the action's distribution."""

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.features = Preprocessor(spaces, config)
        self.actions = ActionHead(spaces, config.initial_log_std)

    def act(self, inputs: Mapping[str, Tensor]) -> Tensors:
        outputs, state = self.step(inputs)
        policy = self.actions.distribution(outputs, inputs.get("mask"))
        taken = policy.draw(inputs, inputs["exploration"])
        return {LOG_PROB: policy.log_prob(taken)} | self.answer(taken, state)

    def answer(self, taken: RawAction, state: Tensors) -> Tensors:
        """What `act` returns for this action, after `step` has given this state."""
        if self.config.feed_action_reward:
            state[_LAST_ACTION] = self.actions.as_features(taken)
        return self.actions.answer(taken) | {next_name(name): s for name, s in state.items()}

    def encode(self, observation: Mapping[str, Tensor]) -> Tensor:
        """[N, features] for another network to read: what the encoder makes of any images."""
        if self.features.images:
            raise UsageError(
                "Images are read here through the policy's encoder, which model.custom does not "
                "expose. Give your network as model.encoder instead."
            )
        vector: Tensor = self.features(observation, one_hot=True).vector
        return vector

    def predict(self, rows: Rows, parts: int = 1) -> Prediction:
        """With `parts`, only that share of the network's activations is in memory at a time."""
        logits = rows.length * rows.first.shape[1] * self.actions.uniform_noise
        if logits <= 2 * MAX_LOGITS:
            return self._predict(rows, parts)

        def summarize(part: Rows) -> tuple[Tensor, ...]:
            policy, log_prob, value, bootstrap = self._predict(part, 1)
            return policy.entropy(), log_prob, value, bootstrap[None]

        parts = max(parts, -(-logits // MAX_LOGITS))
        entropy, log_prob, value, bootstrap = _in_parts(summarize, rows, parts)
        policy = _Entropies(None, None, self.actions.log_std, entropy)
        return Prediction(policy, log_prob, value, bootstrap[0])

    def _predict(self, rows: Rows, parts: int) -> Prediction:
        length, columns = rows.length, rows.first.shape[1]
        taken = self.actions.taken(rows.action, rows.extras)
        outputs, values = (
            self.unroll(rows, taken, length)
            if parts == 1
            else _in_parts(self._unroll_part, rows, parts)
        )
        values = values.reshape(-1, columns)
        mask = None if rows.mask is None else rows.mask[:length]
        policy = self.actions.distribution(outputs.reshape(length, columns, -1), mask)
        return Prediction(policy, policy.log_prob(taken), values[:length], values[-1])

    @abstractmethod
    def step(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensors]:
        """The policy's outputs and the next state, for one row of each slot."""

    @abstractmethod
    def unroll(self, rows: Rows, taken: RawAction, length: int) -> tuple[Tensor, Tensor]:
        """The policy's outputs for the first `length` rows, and every row's value, flat."""

    def _unroll_part(self, part: Rows) -> tuple[Tensor, ...]:
        taken = self.actions.taken(part.action, part.extras)
        outputs, values = self.unroll(part, taken, part.length)
        columns = part.first.shape[1]
        return outputs.reshape(part.length, columns, -1), values.reshape(-1, columns)

    def _declare(self, spaces: Spaces, state: list[Spec]) -> None:
        actions = self.actions
        self.contract = Contract(
            spaces, tuple(state), actions.extras, actions.uniform_noise, actions.normal_noise
        )


def _in_parts(run: Callable[[Rows], tuple[Tensor, ...]], rows: Rows, parts: int) -> list[Tensor]:
    """Join what `run` returns for each part of the columns, without keeping its activations.

    Each part is run again in the backward pass, which adds its gradient to the others'. The loss so
    still sees the whole batch, as its normalisation must.
    """
    # The random state, which dropout needs, cannot be read while a graph is being captured.
    recording = rows.first.is_cuda and torch.cuda.is_current_stream_capturing()
    results = [
        checkpoint(
            lambda part, _: run(part),
            part,
            part.first,  # A tensor tells `checkpoint` whose random state to keep.
            use_reentrant=False,
            preserve_rng_state=not recording,
        )
        for part in rows.split(parts)
    ]
    return [torch.cat(each, dim=1) for each in zip(*results, strict=True)]


class _Standard(ActorCritic):
    """Encoder, recurrent core if any, and a linear head: for the policy, and for the value."""

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        super().__init__(spaces, config)
        shared = bool(self.features.images) if config.shared_trunk is None else config.shared_trunk
        self.trunk, size = build_encoder(self.features, spaces, config)
        self.value_trunk = None if shared else build_encoder(self.features, spaces, config)[0]
        self.core: RecurrentCore | None = None
        self.value_core: RecurrentCore | None = None
        state = []
        if config.feed_action_reward:
            state.append(state_spec("action", self.actions.feature_size))
            size += self.actions.feature_size + 1
        if config.recurrent:
            self.core = RecurrentCore(config.recurrent, size, config.recurrent_size, "policy")
            self.value_core = (
                None
                if shared
                else RecurrentCore(config.recurrent, size, config.recurrent_size, "value")
            )
            state += [spec for core in (self.core, self.value_core) if core for spec in core.state]
            size = config.recurrent_size
        # A small last layer starts the policy off close to uniform.
        self.policy_head = orthogonal(nn.Linear(size, self.actions.outputs), gain=0.01)
        self.value_head = orthogonal(nn.Linear(size, 1), gain=1.0)
        self._declare(spaces, state)

    def describe(self) -> Iterator[str]:
        config = self.config
        yield from describe_encoder(self.features, config)
        if config.recurrent:
            yield f"{config.recurrent.upper()} of {config.recurrent_size}"
        yield f"policy and value {'share a' if self.value_trunk is None else 'each have a'} trunk"

    def encode(self, observation: Mapping[str, Tensor]) -> Tensor:
        if not (self.features.images or self.config.encoder):
            return super().encode(observation)
        encoded: Tensor = self.trunk(self._read(observation))
        return encoded

    def _read(self, observation: Mapping[str, Tensor]) -> Any:
        return encoder_input(self.features, self.config, observation)

    def step(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensors]:
        state: Tensors = {}
        read = self._read(inputs)
        hidden = self.trunk(read)
        if self.core:
            fed = (
                _feedback(inputs[_LAST_ACTION], inputs["reward"])
                if self.config.feed_action_reward
                else []
            )
            hidden, state = self.core.step(join([hidden, *fed]), inputs)
            if self.value_core and self.value_trunk is not None:
                # The learner needs the value's state at the start of each unroll too.
                state |= self.value_core.step(join([self.value_trunk(read), *fed]), inputs)[1]
        return self.policy_head(hidden), state

    def unroll(self, rows: Rows, taken: RawAction, length: int) -> tuple[Tensor, Tensor]:
        read, acted, fed = (
            self._read(rows.flat_observation()),
            length * rows.first.shape[1],
            [],
        )
        if self.config.feed_action_reward:
            actions = torch.cat([rows.state[_LAST_ACTION][None], self.actions.as_features(taken)])
            last_action = actions[: len(rows.first)] * ~rows.first[..., None]
            fed = _feedback(last_action.flatten(0, 1), rows.reward.flatten())

        if self.value_trunk is not None and not self.core and isinstance(read, EncoderInputs):
            # The last row is there only to be valued.
            outputs = self.policy_head(self.trunk(read.head(acted)))
            return outputs, self.value_head(self.value_trunk(read))

        def through(trunk: nn.Module, core: RecurrentCore | None) -> Tensor:
            hidden: Tensor = trunk(read)
            return core.unroll(join([hidden, *fed]), rows.first, rows.state) if core else hidden

        hidden = through(self.trunk, self.core)
        value_hidden = (
            hidden if self.value_trunk is None else through(self.value_trunk, self.value_core)
        )
        return self.policy_head(hidden)[:acted], self.value_head(value_hidden)


def _feedback(last_action: Tensor, reward: Tensor) -> list[Tensor]:
    """The logarithm makes rewards of any scale a fit input."""
    return [last_action, (reward.sign() * (reward.abs() + 1).log())[:, None]]


class _Custom(ActorCritic):
    """The user's `Model`."""

    def __init__(self, spaces: Spaces, config: ModelConfig, reference: str) -> None:
        super().__init__(spaces, config)
        seen, done = map(custom.gymnasium_space, (spaces.observation, spaces.action))
        self.model = custom.build(reference, seen, done, self.actions.outputs, **config.kwargs)
        shapes = getattr(self.model, "state_shapes", {})
        self._state = {name: state_spec(name, *shape) for name, shape in shapes.items()}
        self._declare(spaces, list(self._state.values()))

        state = {name: torch.zeros(2, *shape) for name, shape in shapes.items()}
        observation = self.features.nested(custom.blank_observation(spaces, 2))
        result = custom.try_out(reference, self.model, observation, state)
        if not (isinstance(result, tuple) and len(result) == 3 and isinstance(result[2], dict)):
            raise UsageError(
                f"{reference} should return (outputs, value, state), with a dict as the state."
            )
        expected = {"outputs": [2, self.actions.outputs], "value": [2]}
        expected |= {f"state[{name!r}]": [2, *shape] for name, shape in shapes.items()}
        for (part, shape), value in zip(
            expected.items(), [*result[:2], *map(result[2].get, shapes)], strict=True
        ):
            if custom.shape_of(value) != str(shape):
                raise UsageError(
                    f"For 2 rows, {reference} should return {part} of shape {shape}, "
                    f"not {custom.shape_of(value)}."
                )

    def describe(self) -> Iterator[str]:
        yield f"your {self.config.custom}"

    def step(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensors]:
        (outputs, _), state = self._call(inputs, inputs)
        return outputs, state

    def unroll(self, rows: Rows, taken: RawAction, length: int) -> tuple[Tensor, Tensor]:
        def step(t: int, state: Tensors) -> tuple[tuple[Tensor, Tensor], Tensors]:
            return self._call({name: leaf[t] for name, leaf in rows.observation.items()}, state)

        if self._state:
            outputs, values = map(torch.cat, zip(*scan(step, rows.first, rows.state), strict=True))
        else:
            (outputs, values), _ = self._call(rows.flat_observation(), {})
        return outputs[: length * rows.first.shape[1]], values

    def _call(
        self, observation: Mapping[str, Tensor], state: Mapping[str, Tensor]
    ) -> tuple[tuple[Tensor, Tensor], Tensors]:
        own = {key: state[spec.name] for key, spec in self._state.items()}
        outputs, value, new = self.model(self.features.nested(observation), own)
        return (outputs, value), {spec.name: new[key] for key, spec in self._state.items()}


def actor_critic(spaces: Spaces, model: ModelConfig) -> ActorCritic:
    """The network that `model` describes, as a policy that samples its actions."""
    return _Custom(spaces, model, model.custom) if model.custom else _Standard(spaces, model)
