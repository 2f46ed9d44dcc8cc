"""Turns a sweep's parameters into Optuna's, and has Optuna choose their values."""

import json
from collections.abc import Collection
from functools import partial
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import PartialFixedSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from rollcast.sweeps.config import Point, Range, SweepConfig

_MOST_DRAWS = 1000


class Sampler:
    """Listed values are kept as JSON, since Optuna takes no lists or mappings."""

    def __init__(self, sweep: SweepConfig, study: optuna.Study) -> None:
        self._study = study
        self._distributions = {key: _distribution(v) for key, v in sweep.parameters.items()}
        self._listed = {key for key, v in sweep.parameters.items() if isinstance(v, list)}
        self._search = TPESampler(constant_liar=True) if sweep.search == "tpe" else RandomSampler()

    def begin(self, point: Point) -> tuple[optuna.Trial, Point]:
        """Returns a new trial, with sampled values for the keys that `point` lacks."""
        fixed = {key: json.dumps(v) if key in self._listed else v for key, v in point.items()}
        self._study.sampler = PartialFixedSampler(fixed, self._search)
        trial = self._study.ask(self._distributions)
        return trial, self._point(trial.params)

    def begin_another(self, tried: Collection[Point]) -> tuple[optuna.Trial, Point]:
        """Returns a trial of an untried point, drawn at random if the search repeats itself."""
        trial, point = self.begin({})
        if point not in tried:
            return trial, point
        repeat = self._study.tell(trial, state=TrialState.FAIL)
        draw = partial(RandomSampler().sample_independent, self._study, repeat)
        for _ in range(_MOST_DRAWS):
            point = self._point({key: draw(key, d) for key, d in self._distributions.items()})
            if point not in tried:
                break
        return self.begin(point)

    def _point(self, params: dict[str, Any]) -> Point:
        return {
            key: json.loads(params[key]) if key in self._listed else params[key]
            for key in self._distributions
        }


def _distribution(values: list[Any] | Range) -> BaseDistribution:
    if isinstance(values, list):
        return CategoricalDistribution([json.dumps(value) for value in values])
    if values.is_integer:
        return IntDistribution(int(values.low), int(values.high), values.log)
    return FloatDistribution(values.low, values.high, values.log)
