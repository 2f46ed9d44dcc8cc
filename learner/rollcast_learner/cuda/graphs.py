"""Records kernels as a CUDA graph, and checks the graph with dry runs on made-up data."""

import gc
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from rollcast_common.data.spaces import Array
from rollcast_common.data.steps import FIRST, MID, TERMINATED
from rollcast_common.data.unrolls import Unroll
from rollcast_common.logs import log
from rollcast_learner.core import collectives
from rollcast_learner.models.acting import ActingModule, TorchPolicy, example_inputs

T = TypeVar("T")

capture_lock = threading.RLock()
"""A capture changes torch's global state, so inference must not run at the same time."""
# The same kernels run either way, but some add up in an order that varies.
_TOLERANCE = 0.02
_EXAMPLES = 32
_EPISODE_ROWS = 7


class GraphError(Exception):
    """The function cannot be captured, or its graph gives other results."""


def capture(function: Callable[[], T]) -> Callable[[], T]:
    """Returns a function that repeats this one's kernels on the same memory, and its result.

    Call it on a stream on which the function has already run: libraries set themselves up on
    first use, and that cannot be captured.
    """
    graph = torch.cuda.CUDAGraph()
    with capture_lock, _guard_capture():
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            result = function()
            graph.capture_end()
        except Exception as error:
            _end_failed_capture(graph)
            raise GraphError(_reason(error)) from error

    def replay() -> T:
        graph.replay()
        return result

    return replay


def capture_on_all_ranks(function: Callable[[], T]) -> Callable[[], T]:
    """Captures a function with collectives in it: either all ranks get a graph, or none does."""
    try:
        replay = capture(function)
    except GraphError:
        collectives.sum_over_ranks(torch.ones(()))
        raise
    if collectives.sum_over_ranks(torch.zeros(())):
        raise GraphError("another rank could not capture it")
    return replay


def warn_no_graph(what: str, error: GraphError) -> None:
    log.warning(
        f"{what} runs without a CUDA graph, and so more slowly: {error}. "
        "--set cuda.graphs=false skips the attempt."
    )


@contextmanager
def _guard_capture() -> Iterator[None]:
    """Prevents the two things that make CUDA itself reject a capture.

    One is a wait for the GPU, which torch can refuse before CUDA sees it. The other is the garbage
    collector freeing an older graph.
    """
    mode, collecting = torch.cuda.get_sync_debug_mode(), gc.isenabled()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode|The CUDA Graph is empty")
        gc.disable()
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)
            if collecting:
                gc.enable()


_rejected: list[torch.cuda.CUDAGraph] = []


def _end_failed_capture(graph: torch.cuda.CUDAGraph) -> None:
    with suppress(RuntimeError):
        graph.capture_end()
        return
    # CUDA has rejected the capture, and torch has not cleaned up: its allocator may still refer to
    # the graph, and its random generator draws nothing until some capture has ended well.
    _rejected.append(graph)
    empty = torch.cuda.CUDAGraph()
    empty.capture_begin(capture_error_mode="thread_local")
    empty.capture_end()


def _reason(error: Exception) -> str:
    if "synchronizing CUDA operation" in str(error):
        return "it waits for the GPU, as .item(), an `if` on a tensor or a copy from the host does"
    return str(error).strip().split("\n")[0].rstrip(".") or type(error).__name__


def example_unroll(policy: ActingModule, length: int, columns: int, seed: int) -> Unroll:
    """Returns short episodes of arbitrary observations and rewards, with the policy's actions."""
    contract, random = policy.contract, np.random.default_rng(seed)
    inputs = example_inputs(contract, _EXAMPLES)
    outputs = TorchPolicy(policy).act(inputs)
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


def check_agreement(actual: list[Tensor], expected: list[Tensor]) -> None:
    """Raises `GraphError` unless a graph's dry run has made the changes that eager code made."""
    if not (error := largest_relative_error(actual, expected)) <= _TOLERANCE:
        raise GraphError(f"the graph's result is {error:.0%} off the eager one")


def largest_relative_error(actual: list[Tensor], expected: list[Tensor]) -> float:
    """Returns the largest relative error in any tensor's change, or NaN if one is not finite."""
    errors = [
        ((ours - theirs).norm() / (theirs.norm() + 1e-9)).cpu()
        for ours, theirs in zip(actual, expected, strict=True)
    ]
    return torch.stack(errors).max().item()
