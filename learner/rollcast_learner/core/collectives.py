"""What keeps an algorithm's copies alike on several learners. On one, it does nothing.

Every rank makes every update, each on its own batch. So whatever an update takes from its batch
and keeps must pass through here, and all ranks must make the same calls in the same order.
`Optimizer` and `Normalizer` see to that for gradients and statistics.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor

from rollcast_common.errors import RollcastError


class LostRankError(RollcastError):
    """Nothing can be shared any more."""


# This rank's weight in an average. A tensor, so that a recorded update reads the current one.
_share: Tensor | None = None


@contextmanager
def distributed(device: torch.device) -> Iterator[None]:
    """Share through torch's default process group."""
    global _share
    _share = torch.full((), 1 / dist.get_world_size(), device=device)
    try:
        yield
    finally:
        _share = None


@contextmanager
def detect_lost_rank() -> Iterator[None]:
    """Around a collective, which fails if another rank has ended or fallen silent."""
    try:
        yield
    except RuntimeError as error:
        detail = str(error).strip().partition("\n")[0][:300]
        raise LostRankError(
            f"Another rank of the learner is gone; its own output says why. Start them all again "
            f"with --resume. ({detail})"
        ) from None


def is_distributed() -> bool:
    return _share is not None


def count_ranks() -> int:
    return 1 if _share is None else dist.get_world_size()


def count_local_ranks() -> int:
    """Those that share this machine."""
    return 1 if _share is None else int(os.environ.get("LOCAL_WORLD_SIZE") or 1)


def set_rank_weight(rows: int) -> int:
    """Say how much data this rank has, for the averages that follow. Returns all ranks' sum."""
    if _share is None:
        return rows
    total = int(sum_over_ranks(torch.tensor(rows)))
    _share.fill_(rows / max(1, total))
    if _share.is_cuda:
        torch.cuda.current_stream().synchronize()  # Updates run on a stream of their own.
    return total


def sum_over_ranks(tensor: Tensor) -> Tensor:
    """Replace it by its sum over the ranks."""
    if _share is not None:
        with detect_lost_rank():
            dist.all_reduce(tensor)
    return tensor


def mean_over_ranks(tensor: Tensor) -> Tensor:
    """Replace it by its mean over the ranks, weighted by their data."""
    if _share is not None:
        # A rank without data must count for nothing, even if it has computed NaN.
        sum_over_ranks(tensor.mul_(_share).masked_fill_(_share == 0, 0))
    return tensor
