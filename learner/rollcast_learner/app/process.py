"""Keeps Python's own housekeeping out of a learner's way."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# The trainer gives up the GIL in each of torch's operations, and waits this long to get it back
# from a busy serving thread. Python's own 5 ms would make an update several times as slow.
_SWITCH_SECONDS = 1e-4

_frozen_for_good = False


def own_process() -> None:
    """For a command. No collection looks at what it makes, which saves a third of its time."""
    global _frozen_for_good
    if "torch" not in sys.modules:
        gc.disable()
        importlib.import_module("torch")
        gc.freeze()
        gc.enable()
        _frozen_for_good = True


@contextmanager
def tuned_for_training() -> Iterator[None]:
    """A full collection would stop both threads, to look at all that importing torch has made."""
    with ExitStack() as stack:
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()
        if not _frozen_for_good:
            stack.callback(gc.unfreeze)
        yield
