"""Sums and means over the ranks of a learner. With a single rank they change nothing.

Every rank makes every update, each on its own batch. So whatever an update takes from its batch
and keeps must pass through here, and all ranks must make the same calls in the same order.
`Optimizer` and `Normalizer` do that for gradients and statistics.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor

from rollcast_common.errors import RollcastError


class LostRankError(RollcastError):
    """Another rank has ended or fallen silent, so training cannot go on."""


# This rank's weight in a mean. It is a tensor so that a CUDA graph reads its current value.
_weight: Tensor | None = None


@contextmanager
def distributed(device: torch.device) -> Iterator[None]:
    """Within the block, this module's functions use torch's default process group."""
    global _weight
    _weight = torch.full((), 1 / dist.get_world_size(), device=device)
    try:
        yield
    finally:
        _weight = None


@contextmanager
def detect_lost_rank() -> Iterator[None]:
    """Turns the failure of a collective within the block into a `LostRankError`."""
    try:
        yield
    except RuntimeError as error:
        detail = str(error).strip().partition("\n")[0][:300]
        raise LostRankError(
            f"Another rank of the learner is gone; its own output says why. Start them all again "
            f"with --resume. ({detail})"
        ) from None


def is_distributed() -> bool:
    return _weight is not None


def count_ranks() -> int:
    return 1 if _weight is None else dist.get_world_size()


def own_rank() -> int:
    return 0 if _weight is None else dist.get_rank()


def count_local_ranks() -> int:
    """Returns the number of ranks on this machine."""
    return 1 if _weight is None else int(os.environ.get("LOCAL_WORLD_SIZE") or 1)


def set_rank_weight(amount: int) -> int:
    """Weighs this rank by its amount of data in later means, and returns all ranks' total."""
    if _weight is None:
        return amount
    total = int(sum_over_ranks(torch.tensor(amount)))
    _weight.fill_(amount / max(1, total))
    if _weight.is_cuda:
        torch.cuda.current_stream().synchronize()  # Updates run on a stream of their own.
    return total


def sum_over_ranks(tensor: Tensor) -> Tensor:
    """Replaces the tensor by its sum over the ranks."""
    if _weight is not None:
        with detect_lost_rank():
            dist.all_reduce(tensor)
    return tensor


def mean_over_ranks(tensor: Tensor) -> Tensor:
    """Replaces the tensor by its weighted mean over the ranks."""
    if _weight is not None:
        # A rank without data must count for nothing, even if it has computed NaN.
        sum_over_ranks(tensor.mul_(_weight).masked_fill_(_weight == 0, 0))
    return tensor
