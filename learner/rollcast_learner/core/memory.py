"""The memory that a rank of the learner has left."""

from rollcast_common.process.machine import free_memory
from rollcast_learner.core import collectives


def available_bytes() -> int:
    """Returns this rank's share of the free memory, which the machine's ranks divide evenly."""
    return free_memory() // collectives.count_local_ranks()


def format_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"
