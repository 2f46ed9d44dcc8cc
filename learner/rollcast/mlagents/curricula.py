"""Converts curricula and samplers, by behaviour (up to 0.17) or by parameter (since then)."""

import math
from dataclasses import dataclass, field
from typing import Any

from rollcast.mlagents.reader import Category, ConversionReport, Reader, Setting, items, number
from rollcast.mlagents.trainer_file import TrainerFile

_SAMPLERS = ("constant", "uniform", "gaussian", "multirangeuniform", "multirange_uniform")
_MEASURES = ("reward", "progress")
_SMOOTHING = 0.25
_LEFT_OUT = "It waits on a behaviour that --behavior does not name."


@dataclass
class _Draft:
    name: str
    entry: Setting | None
    parameters: dict[str, Any] = field(default_factory=dict)
    thresholds: list[float] = field(default_factory=list)
    criteria: list[dict[str, Any]] = field(default_factory=list)
    """The criteria for each lesson but the last, or one set for all lessons."""


class CurriculaBuilder:
    def __init__(self, report: ConversionReport, trainer_file: TrainerFile) -> None:
        self._report = report
        self._trainer_file = trainer_file
        # Rollcast sets parameters only through curricula, so constant ones go in a single lesson.
        self._fixed = _Draft("fixed", None)
        self._all = [self._fixed]
        self._owners: dict[str, tuple[_Draft, Setting]] = {}

    def add_parameters(self, section: Reader) -> None:
        """Adds `environment_parameters` or the older samplers. A later setting wins."""
        reason = "Rollcast does not redraw parameters at an interval of steps."
        section.note(Category.DROPPED, reason, "resampling-interval")
        for entry in (entry for layer in section.layers for entry in layer.children):
            if "curriculum" in entry.mapping:
                self._add_lessons(entry)
            elif entry.key != "resampling-interval":
                self._set(self._fixed, entry, _read_value(self._report, entry))

    def add_for_behaviour(self, name: str, entry: Setting) -> None:
        """Adds a curriculum of the older kind, which has a list of values for each parameter."""
        report = self._report
        if not self._trainer_file.use_in_curriculum(name, entry):
            report.note(Category.UNUSED, _LEFT_OUT, entry)
            return
        given, curriculum = Reader(report, [entry], "in a curriculum"), _Draft(name, entry)
        criteria = self._criteria(given, name)
        curriculum.criteria.append(criteria)
        listed = given.require("thresholds")
        curriculum.thresholds = [self._threshold(item, criteria) for item in items(report, listed)]
        lessons = len(curriculum.thresholds) + 1
        if lessons == 1:
            reason = "There is only one lesson."
            given.note(Category.UNUSED, reason, "measure", "min_lesson_length", "signal_smoothing")
        given.require("parameters")
        for layer in given.section("parameters").layers:
            if not layer.children:
                report.note(Category.UNUSED, "This curriculum sets no parameter.", entry)
            for parameter in layer.mapping.values():
                values = [number(report, item) for item in items(report, parameter)]
                if len(values) != lessons and listed and isinstance(parameter.value, list):
                    report.error(
                        parameter,
                        f"{parameter.key} has {len(values)} value(s), but {lessons - 1} "
                        f"threshold(s) make {lessons} lesson(s). Give one value for each.",
                    )
                self._set(curriculum, parameter, values)
        self._all.append(curriculum)

    def build(self) -> dict[str, Any]:
        """Returns the `curricula` section of the config."""
        written: dict[str, Any] = {}
        for curriculum in (each for each in self._all if each.parameters):
            name = curriculum.name
            while name in written:
                name += "_"
            settings: dict[str, Any] = {"parameters": curriculum.parameters}
            written[name] = settings
            if curriculum.thresholds:
                settings["thresholds"] = curriculum.thresholds
                for key in curriculum.criteria[0]:
                    values = [criteria[key] for criteria in curriculum.criteria]
                    settings[key] = values if len(set(values)) > 1 else values[0]
        return written

    def _add_lessons(self, entry: Setting) -> None:
        report, curriculum = self._report, _Draft(entry.key, entry)
        listed = Reader(report, [entry], "under a parameter's name").find("curriculum")
        lessons = [Reader(report, [item], "in a lesson") for item in items(report, listed)]
        if not lessons:
            if not listed or listed.value == []:
                report.error(entry, f"the curriculum of {entry.key} has no lesson. Add one.")
            return
        for lesson in lessons[:-1]:
            if not lesson.require("completion_criteria"):
                continue
            given = lesson.section("completion_criteria")
            named = given.require("behavior")
            if named and not self._trainer_file.use_in_curriculum(given.text("behavior"), named):
                report.note(Category.UNUSED, _LEFT_OUT, entry)
                return
        values = []
        for lesson in lessons:
            lesson.note(Category.DROPPED, "Lessons go by their number, from 0.", "name")
            values += [_read_value(report, value)] if (value := lesson.require("value")) else []
        for given in (lesson.section("completion_criteria") for lesson in lessons[:-1]):
            curriculum.criteria.append(criteria := self._criteria(given, given.text("behavior")))
            threshold = given.find("threshold")
            curriculum.thresholds.append(self._threshold(threshold, criteria) if threshold else 0)
            given.drop_flag("require_reset", "A new lesson does not cut episodes short.")
        lessons[-1].note(Category.UNUSED, "The last lesson never ends.", "completion_criteria")
        self._set(curriculum, entry, values)
        self._all.append(curriculum)

    def _criteria(self, given: Reader, behaviour: str) -> dict[str, Any]:
        measure = given.choice("measure", _MEASURES, "reward")
        smoothed = given.flag("signal_smoothing", default=True) and measure == "reward"
        if measure == "progress":
            given.note(Category.UNUSED, "Only reward is smoothed.", "signal_smoothing")
            reason = "progress is the whole run's share of `steps`, not one behaviour's of its own."
            given.note(Category.CHANGED, reason, "measure")
        else:
            reason = (
                "The mean reward is over exactly this many episodes (at least 1), all begun in the "
                "lesson. ML-Agents took the largest of the behaviour's, and any episode."
            )
            given.note(Category.CHANGED, reason, "min_lesson_length")
        if smoothed:
            reason = "Rollcast smooths at each episode, not each step, so a lesson may last longer."
            given.note(Category.CHANGED, reason, "signal_smoothing")
        return {
            "measure": measure,
            "min_lesson_length": given.integer("min_lesson_length", 0, low=0),
            "smoothing": _SMOOTHING if smoothed else 0,
            "policy": behaviour,
        }

    def _threshold(self, entry: Setting, criteria: dict[str, Any]) -> float:
        value = number(self._report, entry)
        if criteria["measure"] == "progress" and not 0 <= value <= 1:
            problem = f"progress runs from 0 to 1, so {value:g} is no threshold."
            self._report.error(entry, f"{problem} Give a share of max_steps, or measure reward.")
        return value

    def _set(self, curriculum: _Draft, entry: Setting, value: Any) -> None:
        if entry.key in self._owners:
            earlier, replaced = self._owners[entry.key]
            del earlier.parameters[entry.key]
            reason = f"{entry.key} is set at {entry.place} too, and only that one counts."
            gone = earlier.entry if earlier.entry and not earlier.parameters else replaced
            self._report.note(Category.CHECK, reason, gone)
        self._owners[entry.key] = curriculum, entry
        curriculum.parameters[entry.key] = value


def _read_value(report: ConversionReport, entry: Setting) -> Any:
    """Returns a parameter's value: a number, or a sampler in any of its spellings."""
    if not isinstance(entry.value, dict):
        return number(report, entry)
    sampler = Reader(report, [entry], "in a sampler")
    # Up to 0.17, the key has a hyphen and the sampler's parameters stand beside it.
    key = "sampler-type" if "sampler-type" in entry.value else "sampler_type"
    if not sampler.require(key):
        return 0
    kind = sampler.choice(key, _SAMPLERS, "constant")
    given = sampler
    if key == "sampler_type" and sampler.require("sampler_parameters"):
        given = sampler.section("sampler_parameters")
    given.note(Category.DROPPED, "Samplers have no seeds of their own, only the run's.", "seed")

    def any_number(key: str, default: float) -> float:
        return given.number(key, default, low=-math.inf)

    if kind == "constant":
        return any_number("value", 0)
    if kind == "gaussian":
        return {"gaussian": [any_number("mean", 1), given.number("st_dev", 1)]}
    if kind == "uniform":
        bounds = [any_number("min_value", 0), any_number("max_value", 1)]
        if bounds[0] > bounds[1]:
            report.error(entry, "min_value ({}) should be at most max_value ({}).".format(*bounds))
        return {"uniform": bounds}
    intervals = items(report, given.find("intervals"))
    return {"ranges": [_interval(report, interval) for interval in intervals] or [[0, 1]]}


def _interval(report: ConversionReport, entry: Setting) -> list[float]:
    report.mark_read(entry)
    pair = [number(report, bound) for bound in entry.children]
    if len(pair) != 2 or pair[0] > pair[1] or entry.mapping:
        report.error(entry, "intervals should be pairs of low and high, like [[1, 2], [5, 8]].")
    return pair
