"""A curriculum's env parameters, as the learner sends them and an episode gets them."""

import math
import random
from dataclasses import dataclass
from typing import Any

SAMPLERS = {
    "uniform": "[low, high]",
    "gaussian": "[mean, deviation]",
    "ranges": "[[low, high], ...]",
}


@dataclass(frozen=True)
class Lesson:
    """The env parameters that the current lessons of all curricula set."""

    revision: int
    """The revision rises whenever any curriculum advances."""
    parameters: dict[str, Any]
    """Each value is a constant, or a sampler: a mapping with one key of `SAMPLERS`."""

    def draw(self, rng: random.Random) -> dict[str, Any]:
        return {name: _draw(value, rng) for name, value in self.parameters.items()}


@dataclass
class CurrentLesson:
    """Holds the lesson that envs look up when an episode begins."""

    lesson: Lesson | None = None


def check_parameter(value: Any) -> None:
    """Raises `ValueError` for a mapping that is not a valid sampler."""
    if not isinstance(value, dict):
        return
    if len(value) != 1 or (kind := next(iter(value))) not in SAMPLERS:
        forms = ", ".join(f"{{{name}: {form}}}" for name, form in SAMPLERS.items())
        raise ValueError(f"{value} is no sampler; there are {forms}")
    pairs = value[kind] if kind == "ranges" else [value[kind]]
    if not (isinstance(pairs, list) and pairs and all(map(_is_pair, pairs))):
        raise ValueError(f"{kind} takes {SAMPLERS[kind]}, not {value[kind]}")
    if any(second < (0 if kind == "gaussian" else first) for first, second in pairs):
        fault = "a negative deviation" if kind == "gaussian" else "a high below its low"
        raise ValueError(f"{value} has {fault}")


def _is_pair(pair: Any) -> bool:
    return (
        isinstance(pair, list)
        and len(pair) == 2
        and all(type(number) in (int, float) and math.isfinite(number) for number in pair)
    )


def _draw(value: Any, rng: random.Random) -> Any:
    match value:
        case {"uniform": [low, high]}:
            return rng.uniform(low, high)
        case {"gaussian": [mean, deviation]}:
            return rng.gauss(mean, deviation)
        case {"ranges": ranges}:
            widths = [high - low for low, high in ranges]
            return rng.uniform(*rng.choices(ranges, widths if any(widths) else None)[0])
    return value
