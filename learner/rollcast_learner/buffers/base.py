"""What an algorithm may ask for in place of fresh unrolls, and the shape of what provides it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Protocol, Self

from pydantic import Field, model_validator

from rollcast_common.data.spaces import Arrays
from rollcast_common.data.unrolls import Unroll
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.config.section import Count, Positive, Section


class ReplayConfig(Section):
    """Batches of one transition to a column, drawn evenly from the newest that were collected."""

    capacity: Count = 100_000
    """Rows to keep, on all learners together: one for each step, and one more for each episode."""
    batch_size: Count = 256
    """Transitions in each gradient step, on all learners together."""
    ratio: Positive = 1 / 32
    """Gradient steps for each step that is collected."""
    warmup: Annotated[int, Field(ge=0)] = 1000
    """Steps to store before learning begins."""
    n_step: Count = 1
    """Rewards that a target adds up before it bootstraps."""
    save: bool = False
    """Keep it in each checkpoint. Otherwise a resumed run warms up again."""

    @model_validator(mode="before")
    @classmethod
    def _from_other(cls, value: Any) -> Any:
        """An algorithm may have a subclass with its own defaults."""
        return value.model_dump(exclude_unset=True) if isinstance(value, ReplayConfig) else value

    @model_validator(mode="after")
    def _check_warmup(self) -> Self:
        if self.warmup > self.capacity:
            raise ValueError(f"warmup ({self.warmup}) should be at most capacity ({self.capacity})")
        return self


@dataclass(frozen=True)
class WholeEpisodes:
    """Batches of episodes that have ended, laid end to end in columns. See `Batch.episodes`."""

    max_length: int = 1000
    """One that is still going after this many steps comes in parts."""


class Buffer(Protocol):
    """Turns fresh unrolls into the batches that an algorithm needs."""

    def batches(self, unrolls: list[Unroll], version: int) -> Iterator[Batch]:
        """Those that are now due: as many on every rank, each weighed among the ranks."""

    def diagnostics(self) -> dict[str, float]: ...

    def get_data(self) -> Arrays: ...

    def set_data(self, shards: list[Arrays], rank: int, ranks: int) -> None: ...
