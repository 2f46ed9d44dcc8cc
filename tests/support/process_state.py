"""Reads all that a library could change in its caller's process, to compare it afterwards."""

import ctypes
import gc
import logging
import os
import platform
import random
import resource
import signal
import sys
import threading
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import torch


class _MallocInfo(ctypes.Structure):
    _fields_ = [
        ("before", ctypes.c_int * 3),
        ("mapped_blocks", ctypes.c_int),
        ("after", ctypes.c_int * 6),
    ]


def maps_large_blocks():
    """True if glibc asks the kernel for each large block, as it does unless it is told not to."""
    if platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL(None)
    libc.mallinfo.restype, libc.malloc.restype = _MallocInfo, ctypes.c_void_p
    before = libc.mallinfo().mapped_blocks
    block = libc.malloc(512 << 20)
    after = libc.mallinfo().mapped_blocks
    libc.free(ctypes.c_void_p(block))
    return after > before


def _logger(name):
    logger = logging.getLogger(name)
    return logger.level, logger.propagate, list(logger.handlers), list(logger.filters)


def _threads():
    """Leaves out one serving loop and one poller: gRPC needs them for the life of the process."""
    names = Counter(thread.name.split()[-1] for thread in threading.enumerate())
    return names - Counter(["serving", "(_poll_wrapper)"])


def snapshot():
    process = psutil.Process()
    return {
        "Python's generator": hash(random.getstate()),
        "numpy's generator": hash(np.random.get_state()[1].tobytes()) + np.random.get_state()[2],
        "torch's generator": hash(torch.get_rng_state().numpy().tobytes()),
        "torch's threads": torch.get_num_threads(),
        "torch's modes": (torch.is_grad_enabled(), torch.get_default_dtype()),
        "torch's determinism": torch.get_deterministic_debug_mode(),
        "cuDNN": (torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark),
        "numpy's errors": np.geterr(),
        "allocator": maps_large_blocks(),
        "open-file limit": resource.getrlimit(resource.RLIMIT_NOFILE),
        "open files": process.open_files(),
        "listening ports": [c.laddr for c in process.net_connections() if c.status == "LISTEN"],
        "child processes": [child.cmdline() for child in process.children(recursive=True)],
        "threads": _threads(),
        "working directory": Path.cwd(),
        "variables": set(os.environ.items()),
        "sys.path": list(sys.path),
        "streams": (sys.stdin, sys.stdout, sys.stderr),
        "hooks": (sys.excepthook, threading.excepthook, warnings.showwarning),
        "switch interval": sys.getswitchinterval(),
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 1000),
        "signals": {number: signal.getsignal(number) for number in signal.valid_signals()},
        "logging": (_logger(""), _logger("rollcast")),
        "warnings": set(warnings.filters),
    }


@contextmanager
def unchanged(what):
    """Fails if the block changes any of it, or replaces a module that had been imported."""
    before, modules = snapshot(), dict(sys.modules)
    yield
    after = snapshot()
    changes = {
        name: old ^ after[name] if isinstance(old, set) else (old, after[name])
        for name, old in before.items()
        if old != after[name]
    }
    assert not changes, f"{what} changed {changes}"
    assert all(sys.modules.get(name) is module for name, module in modules.items())
