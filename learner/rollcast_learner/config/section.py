"""The base of every section of the config, and schedules."""

import contextlib
import json
import math
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
LocalPath = Annotated[Path, AfterValidator(Path.expanduser)]
Place = Annotated[
    str, Field(min_length=1), BeforeValidator(lambda p: str(p) if isinstance(p, PurePath) else p)
]


class Section(BaseModel):
    """Settings that are checked when they are made, and never change."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        validate_default=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _tidy(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = str(cls.model_fields[info.field_name or ""].annotation)
        if isinstance(value, bool) and "bool" not in annotation and "Any" not in annotation:
            raise ValueError("should not be true or false")
        if isinstance(value, str) and "Literal" in annotation and "dict" not in annotation:
            return value.strip().lower()
        return value


class Schedule(Section):
    """A number that changes over the run. A plain number in a config is a constant."""

    start: NonNegative
    end: NonNegative
    shape: Literal["linear", "cosine", "exponential"] = "linear"
    over: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the run after which `end` is reached."""

    def at(self, progress: float) -> float:
        """The value when this share of the run is done."""
        done = min(1.0, progress / self.over)
        if self.shape == "exponential":
            return self.start * math.pow(self.end / self.start, done)
        if self.shape == "cosine":
            done = (1 - math.cos(math.pi * done)) / 2
        return self.start + (self.end - self.start) * done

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


def as_plain_data(value: Any) -> Any:
    """The value as it comes back from JSON, in which it is sent and stored, if that is the same."""

    def check_keys(part: Any) -> None:
        if isinstance(part, dict) and not all(isinstance(key, str) for key in part):
            raise TypeError("a mapping's keys should be text")
        for child in (
            part.values()
            if isinstance(part, dict)
            else part
            if isinstance(part, list | tuple)
            else ()
        ):
            check_keys(child)

    try:
        check_keys(value)
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"should hold only finite numbers, text, lists and mappings, since it is kept "
            f"as JSON ({error}); make anything else in your own code"
        ) from None
