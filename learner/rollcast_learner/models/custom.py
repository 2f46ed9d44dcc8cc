"""The user's own encoders and models: their base class, and how they are built and checked."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from rollcast_common.data.spaces import Leaf, LeafKind, Spaces, nest
from rollcast_common.errors import UsageError, wrap_user_errors
from rollcast_common.user_code import references
from rollcast_learner.core.config.arguments import read_variables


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
        """One step of N agents.

        Args:
            observation: Tensors of [N, ...], nested like the observation space. Discrete parts are
                int64. All else is float32, and already normalised.
            state: [N, ...] for each of `state_shapes`.

        Returns:
            The policy's [N, outputs]: the logits of every discrete choice, side by side, and then
            the means of the continuous actions. The value, [N]. The next state.
        """
        raise NotImplementedError


def gymnasium_space(leaves: Sequence[Leaf]) -> gym.Space[Any]:
    """The space as the policy sees it, with any stacked frames."""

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
            return gym.spaces.Box(
                low.astype(part.dtype), high.astype(part.dtype), shape, part.dtype.type
            )
        counts, start = (high - low + 1).astype(np.int64), low.astype(np.int64)
        if shape:
            return gym.spaces.MultiDiscrete(counts, start=start)
        return gym.spaces.Discrete(int(counts), start=int(start))

    return space(nest({leaf.name: leaf for leaf in leaves}))


def blank_observation(spaces: Spaces, rows: int) -> dict[str, Tensor]:
    """Raw rows within the space, as near to zero as they can be."""
    blank = {}
    for leaf in spaces.observation:
        one = np.clip(0, *leaf.bounds()).astype(leaf.dtype).reshape(leaf.shape)
        blank[leaf.name] = torch.tensor(np.broadcast_to(one, (rows, *leaf.seen_shape)))
    return blank


def build(reference: str, *arguments: Any, **kwargs: Any) -> nn.Module:
    with wrap_user_errors(f"{reference} could not be built"):
        module = references.resolve(reference)(*arguments, **read_variables(kwargs))
    if not isinstance(module, nn.Module):
        raise UsageError(f"{reference} should be a torch.nn.Module, not {type(module).__name__}.")
    return module


@torch.no_grad()
def try_out(reference: str, module: nn.Module, *inputs: Any) -> Any:
    """Run the module once, without a trace in its statistics."""
    modes = {part: part.training for part in module.modules()}
    with wrap_user_errors(f"{reference} failed on its first input"):
        result = module.eval()(*inputs)
    for part, training in modes.items():
        part.training = training
    return result


def train_in_eval_mode(module: nn.Module) -> None:
    """Turn dropout off and hold batch normalisation's statistics, as they are when it acts."""
    module.eval()
    for part in module.modules():
        if isinstance(part, nn.RNNBase):  # cuDNN has no backward pass for one in evaluation mode.
            part.train().dropout = 0.0


def shape_of(value: Any) -> str:
    return str(list(value.shape)) if isinstance(value, Tensor) else f"a {type(value).__name__}"
