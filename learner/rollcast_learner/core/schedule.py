"""Settings that change over a run."""

import contextlib
import math
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, overload

from pydantic import Field, model_serializer, model_validator

from rollcast_learner.core.config.section import NonNegative, Section

if TYPE_CHECKING:
    from torch import Tensor


class Schedule(Section):
    """A number that changes over the run. A plain number in a config is a constant."""

    is_one_value: ClassVar[bool] = True

    start: NonNegative
    end: NonNegative
    shape: Literal["linear", "cosine", "exponential"] = "linear"
    over: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the run after which `end` is reached."""

    @overload
    def at(self, progress: float) -> float: ...

    @overload
    def at(self, progress: "Tensor") -> "Tensor | float": ...

    def at(self, progress: Any) -> Any:
        """Returns the value once this share of the run is done. It never waits for a GPU."""
        start, end, plain = self.start, self.end, isinstance(progress, int | float)
        if start == end:
            return start
        done: Any = min(1.0, progress / self.over) if plain else (progress / self.over).clamp(max=1)
        if self.shape == "exponential":
            power: Any = math.log(end / start) * done
            return start * (math.exp(power) if plain else power.exp())
        if self.shape == "cosine":
            angle: Any = math.pi * done
            done = (1 - (math.cos(angle) if plain else angle.cos())) / 2
        return start + (end - start) * done

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, value: Any) -> Any:
        if isinstance(value, dict | Schedule):
            return value
        with contextlib.suppress(ValueError):
            value = float(value) if isinstance(value, str) else value
        if (
            isinstance(value, bool)
            or not isinstance(value, int | float)
            or not 0 <= value < math.inf
        ):
            raise ValueError(
                "should be a number from 0 up, or a schedule like {start: 3e-4, end: 0}"
            )
        return {"start": value, "end": value}

    @model_validator(mode="after")
    def _check_exponential(self) -> "Schedule":
        if self.shape == "exponential" and not (self.start and self.end):
            raise ValueError("an exponential schedule cannot start or end at 0")
        return self

    @model_serializer(mode="wrap")
    def _to_number(self, as_mapping: Any) -> Any:
        return self.start if self.start == self.end else as_mapping(self)


def constant(value: float) -> Schedule:
    return Schedule(start=value, end=value)
