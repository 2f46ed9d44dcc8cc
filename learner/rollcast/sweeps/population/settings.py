"""Chooses the values with which members begin, and perturbs those that they take from others."""

import math
import random
from typing import Any

from rollcast.sweeps.config import Point, Range, SweepConfig

_LEAST_STEP, _GREATEST_STEP = 0.05, 0.2
"""How far a perturbation moves a value, as a share of its range."""


def first_points(sweep: SweepConfig, seed: int) -> list[Point]:
    """Returns a Latin hypercube, so that even a few members cover the whole of each range."""
    rng, size = random.Random(seed), sweep.population
    points: list[Point] = [{} for _ in range(size)]
    for key, values in sweep.parameters.items():
        for point, stratum in zip(points, rng.sample(range(size), size), strict=True):
            point[key] = _value_at(values, (stratum + rng.random()) / size)
    return points


def perturb(sweep: SweepConfig, point: Point, rng: random.Random) -> Point:
    """Moves each value a step up or down its range. A listed value may move to a neighbour."""
    return {key: _moved(values, point[key], rng) for key, values in sweep.parameters.items()}


def _moved(values: list[Any] | Range, value: Any, rng: random.Random) -> Any:
    if isinstance(values, list):
        index = values.index(value)
        return rng.choice(values[max(0, index - 1) : index + 2])
    low, high, now = (math.log(v) if values.log else v for v in (values.low, values.high, value))
    if low == high:
        return value
    step = rng.choice((-1, 1)) * rng.uniform(_LEAST_STEP, _GREATEST_STEP)
    place = (now - low) / (high - low) + step
    moved = _value_at(values, min(1, max(0, place)))
    if values.is_integer and moved == value:
        return int(min(values.high, max(values.low, value + math.copysign(1, step))))
    return moved


def _value_at(values: list[Any] | Range, place: float) -> Any:
    """Returns the value at a place from 0 to 1. A float gets three digits, to be easy to read."""
    if isinstance(values, list):
        return values[int(place * len(values))]
    low, high = values.low, values.high
    value = low * (high / low) ** place if values.log else low + (high - low) * place
    if values.is_integer:
        return round(value)
    # A narrow range, such as 0.999 to 0.9999, needs more digits.
    narrowness = math.log10(abs(value) / (high - low)) if value and high > low else 0
    return float(min(high, max(low, float(f"{value:.{3 + max(0, math.ceil(narrowness))}g}"))))
