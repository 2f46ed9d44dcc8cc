"""CUDA streams that cannot race with each other."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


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
        self.wait()

    def wait(self) -> None:
        if self._stream is not None:
            self._done.record(self._stream)
            self._done.synchronize()
