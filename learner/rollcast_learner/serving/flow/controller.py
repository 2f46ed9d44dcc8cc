"""What flow control knows of each group: its credits, and how fast it collects."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(slots=True)
class Credit:
    deadline: int
    rows: int = 0
    """What it holds of the pool."""
    expired: bool = False


@dataclass(eq=False)
class Account:
    """One group's standing with the pool."""

    columns: int
    depth: int
    """The most credits that it may hold. More than one hide the network's round trip."""
    on_credit: Callable[[], None]
    credits: deque[Credit] = field(default_factory=deque)
    busy_since: float = 0.0
    first_slot: int = 0
    follows: bool = False
    """Whether another group of the same envs sets its pace."""
    on_weights: Callable[[], None] = lambda: None
    """Sends it the newest weights, if it needs them to be sent."""
    on_length: Callable[[int], None] | None = None
    """Tells it how long its unrolls are to be, if it can change that."""
    length: int = 0
    """Of its unrolls."""
    width: float = 0.0
    """The columns of its recent unrolls, which leave out slots that had nothing to report."""
    step_seconds: float = 0.0
    """What one step of its recent unrolls took. 0 until it has delivered one."""
    slowest_step: float = 0.0
    straggles: bool = False
