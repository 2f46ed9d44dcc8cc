"""The `algo.replay` section of the config."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from rollcast_learner.core.config.section import Count, Fraction, Positive, Section, is_auto

_AUTO_KEYS = frozenset({"capacity", "batch_size", "ratio"})


class ReplayConfig(Section):
    """Batches that are drawn from the newest steps: transitions, or with memory sequences."""

    capacity: Count = 100_000
    """Rows to keep, on all learners together: one for each step, and one more for each episode.
    Unless you set it, it is lowered to what fits into 40% of the free memory."""
    batch_size: Count = 256
    """Transitions in each gradient step, on all learners together."""
    ratio: Positive = 1 / 32
    """Gradient steps for each step that is collected."""
    warmup: Annotated[int, Field(ge=0)] = 1000
    """Steps to store before learning begins."""
    n_step: Count = 1
    """Rewards that a target adds up before it bootstraps."""
    priority_exponent: Fraction = 0.0
    """A transition or sequence is drawn in proportion to this power of its last error."""
    importance_exponent: Fraction = 0.6
    """How much of the bias from those priorities the loss undoes."""
    sequence_length: Count = 32
    """With memory: the rows of a sequence that are learned from. At least an unroll is taken."""
    burn_in: Annotated[int, Field(ge=0)] = 16
    """With memory: the rows before those, which only bring the stored state up to date."""
    save: bool = True
    """Save it with the checkpoints, each of which adds what is new. Under `defaults: 1`, false."""
    on_gpu: bool | None = None
    """Keep observations and actions on the GPU, if there is one. Default: if they take at most 40%
    of its free memory."""

    @property
    def open_keys(self) -> frozenset[str]:
        """The keys that the run may choose, since the user has left them out or set `auto`."""
        return _AUTO_KEYS - self.model_fields_set

    @model_validator(mode="before")
    @classmethod
    def _read_given_keys(cls, value: Any) -> Any:
        """Accepts a `ReplayConfig` where an algorithm has a subclass with other defaults.

        A size that is `auto` counts as not given.
        """
        if isinstance(value, ReplayConfig):
            return value.model_dump(exclude_unset=True)
        if isinstance(value, dict):
            return {k: v for k, v in value.items() if not (k in _AUTO_KEYS and is_auto(v))}
        return value

    @model_validator(mode="after")
    def _check_warmup(self) -> Self:
        if self.warmup > self.capacity:
            raise ValueError(f"warmup ({self.warmup}) should be at most capacity ({self.capacity})")
        return self
