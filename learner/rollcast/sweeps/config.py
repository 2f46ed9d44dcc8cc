"""The `sweep` section of a config file, and the trials that it stands for."""

import itertools
import json
import math
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from rollcast_common.errors import redaction, suggest
from rollcast_learner.core.config.section import Count, Fraction, Section, Text, as_plain_data

Point = dict[str, Any]
"""A value for each swept key."""

_MAX_POINTS = 100_000
_MAX_PARAMETERS = 50
_MAX_SEEDS = 10_000
_MAX_POPULATION = 256
_MAX_ROUNDS = 200
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_SET_BY_THE_SWEEP = ("seed", "run_dir", "port", "metrics_port")


class Range(Section):
    """A range to sample. It holds integers if both ends are written as `1`, not `1.0` or `1e0`."""

    low: int | float
    high: int | float
    log: bool = False

    @property
    def is_integer(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    @property
    def size(self) -> float:
        return self.high - self.low + 1 if self.is_integer or self.low == self.high else math.inf

    @property
    def examples(self) -> list[float]:
        """Two values to check. They avoid float ends, since `1e3` would pass for an integer."""
        if self.is_integer:
            return [self.low, self.high]
        return [self.low + (self.high - self.low) * k / math.pi for k in (1, 3)]

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("the ends do not fit")
        return self


class SweepConfig(Section):
    """What `rollcast sweep` varies. The rest of the file is an ordinary config."""

    parameters: dict[Text, list[Any] | Range]
    """By dotted key: a list of values, or for a search also `{low: A, high: B, log: true}`."""
    search: Literal["grid", "random", "tpe", "pbt"] = "grid"
    """`grid` tries every combination, `random` some, and `tpe` those that look best after the
    results so far. `pbt` is population-based training."""
    samples: Count = 20
    """How many different combinations `random` or `tpe` tries."""
    seeds: Annotated[int, Field(ge=1, le=_MAX_SEEDS)] = 1
    """Trials of each combination, with the seeds from `seed`, or 0, up."""
    metric: Text | None = None
    """A key of `metrics.jsonl`. Default: `rating` in self-play, `eval_return` if evaluation is on,
    and else `mean_return`."""
    goal: Literal["max", "min"] = "max"
    """`max` or `min`: whether the metric's last value should be high or low."""
    early_stopping: bool = True
    """In a search: from 30% of its length on, stop a trial that is below the median of others."""
    cores: Count = 2
    """Cores for each trial. This and `gpus` decide how many trials run at once."""
    gpus: Fraction | None = None
    """The share of a GPU, and of its memory, for each trial. Default: one, if there is any."""
    name: Text | None = None
    """A pattern for trials' folders, such as `lr{algo.lr}`. Default: the keys and their values."""
    population: Annotated[int, Field(ge=2, le=_MAX_POPULATION)] = 8
    """With `pbt`: how many members are trained."""
    rounds: Annotated[int, Field(ge=1, le=_MAX_ROUNDS)] = 10
    """With `pbt`: the run has this many equal parts, and the members are ranked after each."""
    replace: Annotated[float, Field(gt=0, le=0.5)] = 0.25
    """With `pbt`: the share of the members that take a strong one's weights after a round."""
    resident: Count | None = None
    """With `pbt`: the most members that one command keeps in memory. Default: as many as fit."""

    @property
    def size(self) -> float:
        """How many combinations there are."""
        return math.prod(
            float(len(v) if isinstance(v, list) else v.size) for v in self.parameters.values()
        )

    def grid(self) -> Iterator[Point]:
        """Yields every combination. For a search, these are only examples from its space."""
        values = (v if isinstance(v, list) else v.examples for v in self.parameters.values())
        return (
            dict(zip(self.parameters, each, strict=True)) for each in itertools.product(*values)
        )

    def without_secrets(self, point: Point) -> Point:
        """Returns the point as names and tables show it, with a number for each secret."""
        return {
            key: f"secret-{values.index(value) + 1}"
            if isinstance(values := self.parameters[key], list) and _holds_secret(key, value)
            else value
            for key, value in point.items()
        }

    def folder_name(self, point: Point) -> str:
        ends = [key.rpartition(".")[2] for key in point]
        keys = ends if len(set(ends)) == len(ends) else point
        name = ",".join(
            f"{key}={format_value(value)}" for key, value in zip(keys, point.values(), strict=True)
        )
        if self.name:
            name = _PLACEHOLDER.sub(lambda found: format_value(point[found[1]]), self.name)
        return re.sub(r"[^\w.,=+-]+", "_", name)[:120].strip("._") or "_"

    @field_validator("parameters", mode="before")
    @classmethod
    def _check_parameters(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not given:
            raise ValueError(
                "should map config keys to their values, as in {algo.lr: [1e-3, 3e-4]}"
            )
        if len(given) > _MAX_PARAMETERS:
            raise ValueError(f"a sweep varies at most {_MAX_PARAMETERS} keys")
        for key, values in given.items():
            if key in _SET_BY_THE_SWEEP:
                raise ValueError(f"{key} is set by the sweep itself; see sweep.seeds")
            if isinstance(values, dict) and values.keys() <= Range.model_fields.keys():
                _check_range(key, values)
            elif not isinstance(values, list) or not values:
                raise ValueError(f"{key} needs a list of values, or {{low: A, high: B}}")
            elif len({json.dumps(value) for value in as_plain_data(values)}) < len(values):
                raise ValueError(f"{key} has a value twice")
        return given

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        for key in _PLACEHOLDER.findall(self.name or ""):
            if key not in self.parameters:
                raise ValueError(
                    f"name uses {key!r}, which is not swept.{suggest(key, self.parameters)}"
                )
        if self.search == "pbt" and self.name:
            raise ValueError("name cannot go with search: pbt, since a member's values change")
        if self.search != "grid":
            return self
        if any(isinstance(values, Range) for values in self.parameters.values()):
            raise ValueError("a grid needs lists of values; for ranges, set search: random or tpe")
        if (size := self.size) > _MAX_POINTS:
            raise ValueError(
                f"the grid has {size:,.12g} points, and the limit is {_MAX_POINTS:,}; set search: "
                "random or tpe"
            )
        names = set()
        for point in self.grid():
            if (name := self.folder_name(self.without_secrets(point)).lower()) in names:
                raise ValueError(
                    "two points would share a folder; give a name that tells them apart"
                )
            names.add(name)
        return self


def _holds_secret(key: str, value: Any) -> bool:
    return not isinstance(value, int | float) and any(redaction.find_secrets(value, key))


def _check_range(key: str, values: dict[str, Any]) -> None:
    try:
        Range.model_validate(values)
    except ValidationError:
        raise ValueError(
            f"{key} needs two numbers, with low at most high, and above 0 if log is true"
        ) from None


def format_value(value: Any) -> str:
    """Rounds a float, unless it is short enough that the user may have typed it."""
    if isinstance(value, float):
        return text if float(text := f"{value:.8g}") == value else f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
