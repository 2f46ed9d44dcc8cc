"""Drives a buffer without a trainer."""

import math

import torch

from rollcast_learner.buffers.base import BufferSetup


def setup_for(contract, device="cpu"):
    return BufferSetup(contract, torch.device(device), math.inf)


def add_and_sample(buffer, unrolls, version=0):
    """Returns an iterator over the batches that are due once the unrolls have been added."""
    buffer.add(unrolls, version)
    return buffer.sample()
