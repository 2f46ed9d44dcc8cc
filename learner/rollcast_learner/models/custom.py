"""Builds, checks and runs the user's own encoders and models."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from rollcast_common.data.spaces import Leaf, LeafKind, Spaces, nest
from rollcast_common.errors import UsageError, wrap_user_errors
from rollcast_common.user_code import references
from rollcast_learner.core.batch import Rows, Tensors
from rollcast_learner.core.config.arguments import read_variables
from rollcast_learner.models.actor_critic import ActorCritic
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.layers import scan
from rollcast_learner.models.preprocessing import Preprocessor


class Model(nn.Module):
    """A whole network of your own, named by `model.custom`.

    It is built as `YourModel(observation_space, action_space, outputs, **model.kwargs)`. It may
    use anything that torch has: if it does not export to ONNX, it runs on the learner.
    """

    state_shapes: Mapping[str, Sequence[int]] = {}
    """For a recurrent model: the shape of each part of one agent's state. Each starts as zeros."""

    def forward(
        self, observation: Any, state: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Computes one step of N agents.

        Args:
            observation: Tensors of [N, ...], nested like the observation space. Discrete parts are
                int64. All else is float32, and already normalised.
            state: [N, ...] for each of `state_shapes`.

        Returns:
            The policy's [N, outputs]: the logits of every discrete choice, side by side, and then
            the means of the continuous actions. The value, [N]. The next state.
        """
        raise NotImplementedError


class CustomActorCritic(ActorCritic):
    """Wraps the user's `Model`."""

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        super().__init__(spaces, config)
        reference, outputs = str(config.custom), self.actions.outputs
        self.model = build(reference, self.features, gymnasium_space(spaces.action), outputs)
        shapes = self._state_shapes = getattr(self.model, "state_shapes", {})
        self.declare_state(spaces, shapes)

        state = {name: torch.zeros(2, *shape) for name, shape in shapes.items()}
        result = call_on_blank(reference, self.model, self.features, state)
        if not (isinstance(result, tuple) and len(result) == 3 and isinstance(result[2], dict)):
            raise UsageError(
                f"{reference} should return (outputs, value, state), with a dict as the state."
            )
        parts = [("outputs", result[0], [2, outputs]), ("value", result[1], [2])]
        parts += [(f"state[{k!r}]", result[2].get(k), [2, *shape]) for k, shape in shapes.items()]
        for part, value, shape in parts:
            if shape_of(value) != str(shape):
                raise UsageError(
                    f"For 2 rows, {reference} should return {part} of shape {shape}, "
                    f"not {shape_of(value)}."
                )

    def describe(self) -> Iterator[str]:
        yield f"your {self.config.custom}"

    def step(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensors]:
        (outputs, _), state = self._call(inputs, inputs)
        return outputs, state

    def unroll(self, rows: Rows, length: int) -> tuple[Tensor, Tensor]:
        def step(t: int, state: Tensors) -> tuple[tuple[Tensor, Tensor], Tensors]:
            return self._call({name: leaf[t] for name, leaf in rows.observation.items()}, state)

        if self._state_shapes:
            outputs, values = map(torch.cat, zip(*scan(step, rows.first, rows.state), strict=True))
        else:
            (outputs, values), _ = self._call(rows.flat_observation(), {})
        return outputs[: length * rows.first.shape[1]], values

    def _call(
        self, observation: Mapping[str, Tensor], state: Mapping[str, Tensor]
    ) -> tuple[tuple[Tensor, Tensor], Tensors]:
        own = {name: state[f"state/{name}"] for name in self._state_shapes}
        outputs, value, new = self.model(self.features.nested(observation), own)
        return (outputs, value), {f"state/{name}": new[name] for name in self._state_shapes}


def gymnasium_space(leaves: Sequence[Leaf]) -> gym.Space[Any]:
    """Returns the space as the policy sees it, with any stacked frames."""

    def space(part: Any) -> gym.Space[Any]:
        if isinstance(part, dict):
            return gym.spaces.Dict([(key, space(child)) for key, child in part.items()])
        if isinstance(part, tuple):
            return gym.spaces.Tuple(map(space, part))
        shape = part.seen_shape
        low, high = (np.broadcast_to(bound.reshape(part.shape), shape) for bound in part.bounds())
        if part.kind is LeafKind.BINARY:
            return gym.spaces.MultiBinary(shape)
        if part.kind is LeafKind.BOX:
            dtype = part.dtype.type
            return gym.spaces.Box(low.astype(dtype), high.astype(dtype), shape, dtype)
        counts, start = (high - low + 1).astype(np.int64), low.astype(np.int64)
        if shape:
            return gym.spaces.MultiDiscrete(counts, start=start)
        return gym.spaces.Discrete(int(counts), start=int(start))

    return space(nest({leaf.name: leaf for leaf in leaves}))


def blank_observation(spaces: Spaces, rows: int) -> dict[str, Tensor]:
    """Returns raw observations that are as near to zero as their space allows."""
    blank = {}
    for leaf in spaces.observation:
        one = np.clip(0, *leaf.bounds()).astype(leaf.dtype).reshape(leaf.shape)
        blank[leaf.name] = torch.tensor(np.broadcast_to(one, (rows, *leaf.seen_shape)))
    return blank


def build(reference: str, features: Preprocessor, *arguments: Any) -> nn.Module:
    """Calls the user's class with the observation space, `arguments` and `model.kwargs`."""
    space = gymnasium_space(features.spaces.observation)
    with wrap_user_errors(f"{reference} could not be built"):
        factory = references.resolve(reference)
        module = factory(space, *arguments, **read_variables(features.config.kwargs))
    if not isinstance(module, nn.Module):
        raise UsageError(f"{reference} should be a torch.nn.Module, not {type(module).__name__}.")
    return module


@torch.no_grad()
def call_on_blank(reference: str, module: nn.Module, features: Preprocessor, *inputs: Any) -> Any:
    """Runs the module on two blank observations, without changing its statistics."""
    observation = features.nested(blank_observation(features.spaces, 2))
    modes = {part: part.training for part in module.modules()}
    with wrap_user_errors(f"{reference} failed on its first input"):
        result = module.eval()(observation, *inputs)
    for part, training in modes.items():
        part.training = training
    return result


def train_in_eval_mode(module: nn.Module) -> None:
    """Turns dropout off and holds batch normalisation's statistics, as they are when it acts."""
    module.eval()
    for part in module.modules():
        if isinstance(part, nn.RNNBase):  # cuDNN has no backward pass for one in evaluation mode.
            part.train().dropout = 0.0


def shape_of(value: Any) -> str:
    return str(list(value.shape)) if isinstance(value, Tensor) else f"a {type(value).__name__}"
