"""Dry runs on made-up data, which compare a CUDA graph's result with the eager one."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from rollcast_common.data.spaces import Array
from rollcast_common.data.steps import FIRST, MID, TERMINATED
from rollcast_common.data.unrolls import Unroll
from rollcast_learner.models.acting import ActingModule, TorchPolicy, example_inputs

_EXAMPLES = 32
_EPISODE_ROWS = 7


def example_unroll(policy: ActingModule, length: int, columns: int, seed: int) -> Unroll:
    """Returns short episodes of arbitrary observations and rewards, with the policy's actions."""
    contract, random = policy.contract, np.random.default_rng(seed)
    inputs = example_inputs(contract, _EXAMPLES)
    outputs = TorchPolicy(policy, torch.device("cpu")).act(inputs)
    rows = random.integers(_EXAMPLES, size=(length + 1, columns))
    unroll = Unroll.zeros(contract, length, columns)
    for leaf in contract.spaces.observation:
        newest: Array = inputs[leaf.name][:, -1] if leaf.stack else inputs[leaf.name]
        unroll.observation[leaf.name] = newest[rows]
    for name, array in (unroll.action | unroll.extras).items():
        array[...] = outputs[name][rows[:-1]]
    if unroll.mask is not None:
        unroll.mask[...] = True
    unroll.reward[...] = random.standard_normal(rows.shape)
    age = (np.arange(length + 1)[:, None] + np.arange(columns)) % _EPISODE_ROWS
    unroll.kind[...] = np.select([age == 0, age == _EPISODE_ROWS - 1], [FIRST, TERMINATED], MID)
    return unroll


def dry_run(module: nn.Module, work: Callable[[], object]) -> list[Tensor]:
    """Returns how `work` changes each tensor of a module, and restores them and the RNG state."""
    tensors = [tensor.detach() for tensor in (*module.parameters(), *module.buffers())]
    saved = [tensor.clone() for tensor in tensors]
    with torch.random.fork_rng({tensor.device for tensor in tensors if tensor.is_cuda}):
        try:
            work()
            # A constant may be infinite, as an action's bound is.
            return [
                torch.where(now == then, 0, now.double() - then.double())
                for now, then in zip(tensors, saved, strict=True)
            ]
        finally:
            for tensor, then in zip(tensors, saved, strict=True):
                tensor.copy_(then)


def largest_relative_error(actual: list[Tensor], expected: list[Tensor]) -> float:
    """Returns the largest relative error in any tensor's change, or NaN if one is not finite."""
    errors = [
        (ours - theirs).norm() / (theirs.norm() + 1e-9)
        for ours, theirs in zip(actual, expected, strict=True)
    ]
    return torch.stack(errors).max().item()
