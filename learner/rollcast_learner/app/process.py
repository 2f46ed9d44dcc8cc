"""Tunes Python and the allocator for training. What cannot be undone is left to the commands."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rollcast_common.process.machine import keep_freed_memory

# The trainer gives up the GIL in each of torch's operations, and waits this long to get it back
# from a busy serving thread. Python's own 5 ms would make an update several times as slow.
_SWITCH_SECONDS = 1e-4

_is_own_process = False


def own_process() -> None:
    """Imports torch for a command, and notes that the process may be changed for good.

    A process that has torch already is somebody else's program, and is left alone.
    """
    global _is_own_process
    if "torch" not in sys.modules:
        _is_own_process = True
        gc.disable()  # Collections would take a third of the import's time.
        importlib.import_module("torch")
        gc.freeze()
        gc.enable()


@contextmanager
def tuned_for_training() -> Iterator[None]:
    if _is_own_process:
        keep_freed_memory()
        gc.freeze()  # A full collection would stop both threads to look at all that was imported.
    before = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(before)
