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
"""Held by a capture, which changes torch's global state, and by inference, which that upsets."""


class GraphError(Exception):
    """The function cannot be captured, or its graph does not do what it does."""


def capture(function: Callable[[], T]) -> Callable[[], T]:
    """A function that repeats this one's kernels, on the same memory, and returns the same object.

    Call it on a stream, on which the function has already run: libraries set themselves up on
    first use, and that cannot be captured.
    """
    graph = torch.cuda.CUDAGraph()
    with capture_lock, _undisturbed():
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            result = function()
            graph.capture_end()
        except Exception as error:
            _abandon(graph)
            raise GraphError(_reason(error)) from error

    def replay() -> T:
        graph.replay()
        return result

    return replay


def capture_on_all_ranks(function: Callable[[], T]) -> Callable[[], T]:
    """For a function that holds collectives, whose replay no rank may attempt alone."""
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
def _undisturbed() -> Iterator[None]:
    """Keeps out the two things that make CUDA itself reject a capture.

    One is a wait for the GPU, which torch can refuse before CUDA sees it. The other is the garbage
    collector, should it free an older graph.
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


def _abandon(graph: torch.cuda.CUDAGraph) -> None:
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
