"""The `curricula` section of the config."""

import itertools
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from rollcast_common.envs.lessons import check_parameter
from rollcast_learner.core.config.section import Section, Text, as_plain_data

T = TypeVar("T")
Measure = Literal["reward", "progress"]
Smoothing = Annotated[float, Field(ge=0, lt=1)]


class CurriculumConfig(Section):
    """Lessons that set env parameters. The last four keys take one value, or one per threshold."""

    parameters: dict[Text, Any]
    """For each name, a list with a value for each lesson, or one value for all. A value is a
    constant, `{uniform: [low, high]}`, `{gaussian: [mean, deviation]}` or
    `{ranges: [[low, high], ...]}`."""
    thresholds: list[float] = Field(default_factory=list)
    """What the measure must exceed to end each lesson but the last."""
    measure: list[Measure] = Field(default_factory=lambda: ["reward"])  # type: ignore[arg-type]
    """`reward`, the mean return of the lesson's latest episodes, or `progress`, from 0 to 1."""
    min_lesson_length: list[Annotated[int, Field(ge=0)]] = Field(default_factory=lambda: [100])
    """The episodes that a lesson lasts at least, and that `reward` is the mean of."""
    smoothing: list[Smoothing] = Field(default_factory=lambda: [0.0])
    """The weight that `reward`'s earlier value keeps, at each episode."""
    policy: list[Text | None] = Field(default_factory=lambda: [None])  # type: ignore[arg-type]
    """Whose episodes count. Default: those of every policy that is trained."""

    @property
    def last_lesson(self) -> int:
        return len(self.thresholds)

    def values(self, lesson: int) -> dict[str, Any]:
        """Returns the env parameters that this lesson sets."""
        return {
            name: given[lesson] if isinstance(given, list) else given
            for name, given in self.parameters.items()
        }

    @field_validator(
        "thresholds", "measure", "min_lesson_length", "smoothing", "policy", mode="before"
    )
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [value]

    @field_validator("parameters", mode="before")
    @classmethod
    def _check_plain(cls, value: Any) -> Any:
        return as_plain_data(value)

    @model_validator(mode="after")
    def _check_lessons(self) -> Self:
        steps = self.last_lesson
        if not self.parameters:
            raise ValueError("parameters is empty, so its lessons would set nothing")
        for name, given in self.parameters.items():
            if isinstance(given, list) and len(given) != steps + 1:
                raise ValueError(
                    f"{steps} threshold(s) make {steps + 1} lesson(s), but {name} has "
                    f"{len(given)} value(s)"
                )
            for value in given if isinstance(given, list) else [given]:
                check_parameter(value)
        for key in ("measure", "min_lesson_length", "smoothing", "policy"):
            if not (count := len(getattr(self, key))) or count not in (1, steps):
                raise ValueError(f"{key} should have one value, or one for each threshold")
        for threshold, measure in zip(self.thresholds, itertools.cycle(self.measure)):
            if measure == "progress" and not 0 <= threshold <= 1:
                raise ValueError(f"progress runs from 0 to 1, so {threshold:g} is no threshold")
        return self


def for_lesson(values: list[T], lesson: int) -> T:
    """Returns a lesson's value of a setting that has one for each lesson, or one for all."""
    return values[lesson % len(values)]
