"""Reads and checks a sweep's file."""

import hashlib
import itertools
import json
import operator
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rollcast.sweeps.config import Point, SweepConfig
from rollcast.sweeps.population.checks import check_population
from rollcast_actor.adapters.registry import find_env
from rollcast_common.errors import UsageError, redaction
from rollcast_learner.app.config.bare_words import resolve_bare_words
from rollcast_learner.app.config.launch import prepare_launch
from rollcast_learner.app.config.layers import ConfigLayer, merge, setting_layers
from rollcast_learner.app.config.root import Config
from rollcast_learner.app.config.validation import validate_as
from rollcast_learner.core.config.arguments import holds_arguments
from rollcast_learner.core.run_files import CONFIG_FILE
from rollcast_learner.storage.format import migrate_config

FINGERPRINT_FILE = ".fingerprint"
_RELEASE_DEFAULTS = {"auto_size": False, "flow": {"max_lag": 4}, "env": {"legacy": True}}
_POINTS_TRIED = 32
_INCIDENTAL = ("seeds", "samples", "cores", "gpus", "early_stopping", "resident")
_OF_A_POPULATION = ("population", "rounds", "replace")
_OF_THE_MACHINE = ("device", "threads", "actor_threads")
MAY_CHANGE = (*(f"sweep.{key}" for key in _INCIDENTAL), *_OF_THE_MACHINE)
"""The settings that may differ when a sweep is resumed, and between its machines."""


class _File(BaseModel):
    sweep: SweepConfig


@dataclass(frozen=True)
class SweepPlan:
    sweep: SweepConfig
    base: ConfigLayer
    """All settings but the `sweep` section."""
    examples: list[Config]
    """The config of one trial, and then the same config with each swept device and env."""
    with_text_words: "SweepPlan | None" = None
    """The same plan with `no`, `off` and `None` as text, as release 0.1.0 read them."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """The defaults of the release that began the sweep, where today's differ."""

    @property
    def example(self) -> Config:
        return self.examples[0]

    @property
    def metric(self) -> str:
        of_returns = "eval_return" if self.example.eval.enabled else "mean_return"
        return self.sweep.metric or ("rating" if self.example.self_play else of_returns)

    @property
    def seeds(self) -> range:
        first = (self.example.seed or 0) if self.base.values.get("seed") is not None else 0
        return range(first, first + self.sweep.seeds)

    @property
    def is_private(self) -> bool:
        """True if a trial's settings have arguments for the user's code, which may be secrets."""
        return holds_arguments(self.base.values) or self.names_are_private

    @property
    def names_are_private(self) -> bool:
        """True if text among those arguments is swept, and so appears in the folders' names."""
        return any(
            holds_arguments(ConfigLayer.from_setting(key, value, "").values)
            for key, values in self.sweep.parameters.items()
            for value in (values if isinstance(values, list) else ())
            if not isinstance(value, int | float | None)
        )

    def values(self, point: Point) -> dict[str, Any]:
        return merge([ConfigLayer(self.defaults, {}), *_layers(self.base, point)]).values

    def fingerprint(self) -> str:
        """Returns a hash of all the settings that make trials comparable."""
        base = {key: v for key, v in self.base.values.items() if key not in _OF_THE_MACHINE}
        # Stored sweeps of the other kinds were hashed before these keys existed.
        unused = () if self.sweep.search == "pbt" else _OF_A_POPULATION
        own = self.sweep.model_dump(mode="json", exclude={*_INCIDENTAL, *unused, "metric"})
        # The order of the parameters numbers a grid's points.
        parts = base, own, list(self.sweep.parameters)
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def read_plan(file: Path, settings: list[str]) -> SweepPlan:
    """Reads a sweep's file, and refuses it only if its first few combinations are all invalid."""
    whole = merge([ConfigLayer.from_file(file), *setting_layers({}, settings)])
    if "sweep" not in whole.values:
        raise UsageError(
            f"{file} has no sweep section, such as sweep: {{parameters: {{algo.lr: [1e-3, 3e-4]}}}}"
        )
    redaction.remember(redaction.find_secrets(whole.values))
    own = ConfigLayer({"sweep": whole.values.pop("sweep")}, whole.origins, whole.problems)
    written, errors = (validate_as(_File, own).sweep, whole), []
    sweep, whole = _with_words_settled(*written)
    for point in itertools.islice(sweep.grid(), _POINTS_TRIED):
        try:
            example = _config(whole, point)
        except UsageError as error:
            errors.append(error)
        else:
            if "eval_" in (sweep.metric or "") and not example.eval.enabled:
                raise UsageError(f"sweep.metric {sweep.metric} needs eval.every_steps.")
            if sweep.search == "pbt":
                check_population(sweep, example)
            examples = [example, *_variants(sweep, whole, point)]
            return SweepPlan(sweep, whole, examples, SweepPlan(*written, examples))
    raise errors[0]


def plan_for_folder(plan: SweepPlan, folder: Path) -> SweepPlan:
    """Returns the plan under which further trials can be compared with those in the folder.

    Trials of release 0.1.0 got `no`, `off` and `None` as text, and had other defaults.
    """
    with suppress(OSError):
        fingerprint = (folder / FINGERPRINT_FILE).read_text()
        if plan.with_text_words and plan.with_text_words.fingerprint() == fingerprint:
            plan = plan.with_text_words
    for file in itertools.islice(folder.glob(f"*/seed-*/{CONFIG_FILE}"), 1):
        trial = migrate_config(ConfigLayer.from_file(file).values)
        released = _RELEASE_DEFAULTS if trial["env"]["legacy"] and not trial["auto_size"] else {}
        if trial["defaults"] == 1:
            return replace(plan, defaults={"defaults": 1} | released)
    return plan


def _with_words_settled(sweep: SweepConfig, base: ConfigLayer) -> tuple[SweepConfig, ConfigLayer]:
    """Resolves words such as `no`, since trials get JSON, which cannot say they had no quotes."""
    first = next(sweep.grid())

    def settled(key: str, value: Any) -> Any:
        whole = merge(_layers(base, first | {key: value})).values
        found = resolve_bare_words(ConfigLayer.from_setting(key, value, "").values, whole)
        return reduce(operator.getitem, key.split("."), found)

    parameters = {
        key: [settled(key, value) for value in values] if isinstance(values, list) else values
        for key, values in sweep.parameters.items()
    }
    values = resolve_bare_words(base.values, merge(_layers(base, first)).values)
    return sweep.model_copy(update={"parameters": parameters}), replace(base, values=values)


def _variants(sweep: SweepConfig, base: ConfigLayer, point: Point) -> Iterator[Config]:
    for key in ("device", "env", "env.id"):
        for value in values if isinstance(values := sweep.parameters.get(key), list) else ():
            with suppress(UsageError):
                yield _config(base, point | {key: value})


def _config(base: ConfigLayer, point: Point) -> Config:
    return prepare_launch(None, _layers(base, point), find_env=find_env).config


def _layers(base: ConfigLayer, point: Point) -> list[ConfigLayer]:
    origins = {key: base.origins.get(("sweep", "parameters", key), "sweep") for key in point}
    swept = [ConfigLayer.from_setting(key, value, origins[key]) for key, value in point.items()]
    return [base, *swept]
