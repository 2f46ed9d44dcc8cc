"""Settings that change over a run."""

import contextlib
import functools
import inspect
import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeAlias, overload

import numpy as np
from pydantic import Field, model_serializer, model_validator

from rollcast_common.errors import RollcastError, wrap_user_errors
from rollcast_common.user_code import references
from rollcast_common.user_code.callbacks import as_number
from rollcast_learner.core.config.section import Fraction, NonNegative, Section

if TYPE_CHECKING:
    from torch import Tensor

Points: TypeAlias = tuple[tuple[float, float], ...]

_SAMPLES = 10_000
_TOLERANCE = 1e-3


class Schedule(Section):
    """A number that changes over the run.

    In a config, a plain number is a constant, a list has the `points`, and a function of the
    progress is stored as points that follow it to within a thousandth of its value.
    """

    is_one_value: ClassVar[bool] = True

    start: NonNegative
    end: NonNegative
    shape: Literal["linear", "cosine", "exponential"] = "linear"
    over: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the run after which `end` is reached."""
    points: tuple[tuple[Fraction, NonNegative], ...] = ()
    """Pairs of progress and value, which straight lines join in place of `shape`."""

    @property
    def is_zero(self) -> bool:
        return not (self.start or self.end or any(value for _, value in self.points))

    def scaled(self, factor: float) -> Self:
        points = tuple((progress, value * factor) for progress, value in self.points)
        ends = {"start": self.start * factor, "end": self.end * factor}
        return self.model_copy(update=ends | {"points": points})

    @overload
    def at(self, progress: float) -> float: ...

    @overload
    def at(self, progress: "Tensor") -> "Tensor | float": ...

    def at(self, progress: Any) -> Any:
        """Returns the value once this share of the run is done. It never waits for a GPU."""
        start, end, plain = self.start, self.end, isinstance(progress, int | float)
        if self.points and plain:
            xs, ys = zip(*self.points, strict=True)
            return float(np.interp(progress, xs, ys))
        if self.points:
            begins, lengths, rises = _ramps(self.points, progress.device)
            risen = ((progress - begins) / lengths).clamp(0, 1) @ rises
            return (start + risen).clamp(min=0).to(progress.dtype)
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
    def _from_short_form(cls, value: Any) -> Any:
        if isinstance(value, dict | Schedule):
            return value
        if callable(value) or (isinstance(value, str) and references.is_reference(value)):
            value = _trace(value)
        with contextlib.suppress(ValueError, TypeError):
            if isinstance(value, list | tuple) and len(value) > 1:
                (_, start), *_, (_, end) = value
                return {"start": start, "end": end, "points": value}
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
    def _check_shape(self) -> "Schedule":
        if self.shape == "exponential" and not (self.start and self.end):
            raise ValueError("an exponential schedule cannot start or end at 0")
        if any(one[0] >= other[0] for one, other in itertools.pairwise(self.points)):
            raise ValueError("the progress should rise from each point to the next")
        if self.points and (self.start, self.end) != (self.points[0][1], self.points[-1][1]):
            raise ValueError("give the points alone, as a list in place of this mapping")
        return self

    @model_serializer(mode="wrap")
    def _to_short_form(self, as_mapping: Any) -> Any:
        if self.points:
            return [list(point) for point in self.points]
        if self.start == self.end:
            return self.start
        return {key: value for key, value in as_mapping(self).items() if key != "points"}


def constant(value: float) -> Schedule:
    return Schedule(start=value, end=value)


@functools.cache
def _ramps(points: Points, device: Any) -> tuple["Tensor", ...]:
    """Returns where each line begins, its length and its rise. A CUDA graph keeps reading them."""
    import torch

    progress, values = torch.tensor(points, dtype=torch.float64, device=device).T
    return progress[:-1], progress.diff(), values.diff()


def _trace(code: str | Callable[[float], float]) -> list[list[float]]:
    """Returns few points of a function, between which straight lines stay close to it."""
    xs = np.arange(_SAMPLES + 1) / _SAMPLES
    try:
        function = references.resolve(code) if isinstance(code, str) else code
        with wrap_user_errors("the schedule failed"):
            # Stable-Baselines3's schedules count down, and their parameter says so.
            counts_down = "remaining" in next(iter(inspect.signature(function).parameters), "")
            given = (xs[::-1] if counts_down else xs).tolist()
            ys = np.array([as_number("value", function(x)) for x in given])
    except RollcastError as error:
        raise ValueError(error) from None
    if (bad := ~(np.isfinite(ys) & (ys > -1e-12))).any():
        at = bad.argmax()
        raise ValueError(f"the schedule gives {ys[at]:g} for {given[at]:g}, and not 0 or more")
    ys = ys.clip(min=0)
    allowed = _TOLERANCE * np.maximum(ys, _TOLERANCE * ys.max()) + 1e-300
    kept, spans = {0, _SAMPLES}, [(0, _SAMPLES)]
    while spans:  # This is Ramer, Douglas and Peucker's simplification.
        first, last = spans.pop()
        span = slice(first, last + 1)
        errors = abs(ys[span] - np.linspace(ys[first], ys[last], last - first + 1))
        if (errors > allowed[span]).any():
            kept.add(worst := first + int(errors.argmax()))
            spans += [(first, worst), (worst, last)]
    return [[float(xs[index]), float(f"{ys[index]:.6g}")] for index in sorted(kept)]
