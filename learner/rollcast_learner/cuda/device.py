"""Chooses the GPU's kernels and precision, and explains when its memory runs out."""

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
