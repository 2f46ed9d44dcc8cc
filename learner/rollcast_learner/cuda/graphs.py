"""Records a function's kernels once, so that one call launches them all."""

import gc
import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import torch

from rollcast_learner.core import collectives

log = logging.getLogger("rollcast")

T = TypeVar("T")

capture_lock = threading.RLock()
"""A capture changes torch's global state, so inference must not run at the same time."""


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
        "%s runs without a CUDA graph, and so more slowly: %s. "
        "--set cuda.graphs=false skips the attempt.",
        what,
        error,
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
