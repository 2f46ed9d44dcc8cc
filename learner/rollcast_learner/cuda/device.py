"""Sets up a GPU's kernels, precision and streams, and explains when its memory runs out."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from rollcast_common.errors import RollcastError
from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.models.preprocessing import Preprocessor

# Older cards only emulate bfloat16.
_AMPERE = (8, 0)


def choose_kernels(reproducible: bool) -> None:
    """Makes torch use deterministic kernels. That holds for the whole process."""
    torch.backends.cudnn.deterministic = True
    if reproducible:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.backends.cudnn.benchmark = False
        torch.use_deterministic_algorithms(True, warn_only=True)


def use_bfloat16(module: nn.Module, device: torch.device) -> None:
    if torch.cuda.get_device_capability(device) >= _AMPERE:
        for part in module.modules():
            if isinstance(part, Preprocessor):
                part.low_precision = True


@contextmanager
def explain_out_of_memory(config: AlgoConfig) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        advice = f"Lower algo.batch_size ({config.batch_size})"
        if parts := getattr(config, "microbatches", None):
            advice += f", or raise algo.microbatches ({parts}) to learn the same in less memory"
        # Keep what torch wanted and what was free. Its advice on the allocator seldom helps.
        sizes = str(error).rstrip(".").split(". ")[1:3]
        raise RollcastError(". ".join(["The GPU is out of memory", advice, *sizes]) + ".") from None


class CudaStream:
    """A stream whose work is finished when a `with stream():` block ends.

    Uploads, updates and inference each have a stream and a thread, so they overlap on the GPU, and
    whatever one thread hands to another is complete. On a CPU, a stream does nothing.
    """

    def __init__(self, device: torch.device, urgent: bool = False) -> None:
        """An urgent stream's kernels go first, and its thread spins rather than sleeps."""
        self._stream = None
        if device.type == "cuda":
            self._stream = torch.cuda.Stream(device, priority=-1 if urgent else 0)
            self._stream.wait_stream(torch.cuda.current_stream(device))
            self._done = torch.cuda.Event(blocking=not urgent)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        if self._stream is None:
            yield
            return
        with torch.cuda.stream(self._stream):
            yield
        self._done.record(self._stream)
        self._done.synchronize()
