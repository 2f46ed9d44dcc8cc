"""Curricula by behaviour (up to 0.17) and by parameter (since), as the `curricula` section."""

from dataclasses import dataclass, field
from typing import Any

from rollcast.mlagents.reader import Section, items, number
from rollcast.mlagents.report import Ledger, Verdict
from rollcast.mlagents.samplers import read_value
from rollcast.mlagents.source import Entry
from rollcast.mlagents.trainer_file import Cast

_MEASURES = ("reward", "progress")
_SMOOTHING = 0.25
_LEFT_OUT = "It waits on a behaviour that --behavior does not name."


@dataclass
class _Curriculum:
    name: str
    entry: Entry | None
    parameters: dict[str, Any] = field(default_factory=dict)
    thresholds: list[float] = field(default_factory=list)
    criteria: list[dict[str, Any]] = field(default_factory=list)
    """Of each lesson but the last, or one for all."""


class Curricula:
    def __init__(self, ledger: Ledger, cast: Cast) -> None:
        self._ledger = ledger
        self._cast = cast
        # Rollcast sets parameters through curricula alone, so these make one with one lesson.
        self._fixed = _Curriculum("fixed", None)
        self._all = [self._fixed]
        self._owners: dict[str, tuple[_Curriculum, Entry]] = {}

    def add_parameters(self, section: Section) -> None:
        """`environment_parameters`, or the older samplers. Later settings beat earlier ones."""
        reason = "Rollcast does not redraw parameters at an interval of steps."
        section.note(Verdict.DROPPED, reason, "resampling-interval")
        for entry in (entry for layer in section.layers for entry in layer.children):
            if "curriculum" in entry.mapping:
                self._add_lessons(entry)
            elif entry.key != "resampling-interval":
                self._set(self._fixed, entry, read_value(self._ledger, entry))

    def add_old(self, name: str, entry: Entry) -> None:
        """One of the old kind: the behaviour's, with a list of values for each parameter."""
        ledger = self._ledger
        if not self._cast.admit(name, entry):
            ledger.note(Verdict.IDLE, _LEFT_OUT, entry)
            return
        given, curriculum = Section(ledger, [entry], "in a curriculum"), _Curriculum(name, entry)
        criteria = self._criteria(given, name)
        curriculum.criteria.append(criteria)
        listed = given.require("thresholds")
        curriculum.thresholds = [self._threshold(item, criteria) for item in items(ledger, listed)]
        lessons = len(curriculum.thresholds) + 1
        if lessons == 1:
            reason = "There is only one lesson."
            given.note(Verdict.IDLE, reason, "measure", "min_lesson_length", "signal_smoothing")
        given.require("parameters")
        for layer in given.section("parameters").layers:
            if not layer.children:
                ledger.note(Verdict.IDLE, "This curriculum sets no parameter.", entry)
            for parameter in layer.mapping.values():
                values = [number(ledger, item) for item in items(ledger, parameter)]
                if len(values) != lessons and listed and isinstance(parameter.value, list):
                    ledger.refuse(
                        parameter,
                        f"{parameter.key} has {len(values)} value(s), but {lessons - 1} "
                        f"threshold(s) make {lessons} lesson(s). Give one value for each.",
                    )
                self._set(curriculum, parameter, values)
        self._all.append(curriculum)

    def section(self) -> dict[str, Any]:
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

    def _add_lessons(self, entry: Entry) -> None:
        ledger, curriculum = self._ledger, _Curriculum(entry.key, entry)
        listed = Section(ledger, [entry], "under a parameter's name").find("curriculum")
        lessons = [Section(ledger, [item], "in a lesson") for item in items(ledger, listed)]
        if not lessons:
            if not listed or listed.value == []:
                ledger.refuse(entry, f"the curriculum of {entry.key} has no lesson. Add one.")
            return
        for lesson in lessons[:-1]:
            if not lesson.require("completion_criteria"):
                continue
            given = lesson.section("completion_criteria")
            named = given.require("behavior")
            if named and not self._cast.admit(given.text("behavior"), named):
                ledger.note(Verdict.IDLE, _LEFT_OUT, entry)
                return
        values = []
        for lesson in lessons:
            lesson.note(Verdict.DROPPED, "Lessons go by their number, from 0.", "name")
            values += [read_value(ledger, value)] if (value := lesson.require("value")) else []
        for given in (lesson.section("completion_criteria") for lesson in lessons[:-1]):
            curriculum.criteria.append(criteria := self._criteria(given, given.text("behavior")))
            threshold = given.find("threshold")
            curriculum.thresholds.append(self._threshold(threshold, criteria) if threshold else 0)
            given.drop_switch("require_reset", "A new lesson does not cut episodes short.")
        lessons[-1].note(Verdict.IDLE, "The last lesson never ends.", "completion_criteria")
        self._set(curriculum, entry, values)
        self._all.append(curriculum)

    def _criteria(self, given: Section, behaviour: str) -> dict[str, Any]:
        measure = given.word("measure", _MEASURES, "reward")
        smoothed = given.flag("signal_smoothing", default=True) and measure == "reward"
        if measure == "progress":
            given.note(Verdict.IDLE, "Only reward is smoothed.", "signal_smoothing")
            reason = "progress is the whole run's share of `steps`, not one behaviour's of its own."
            given.note(Verdict.CHANGED, reason, "measure")
        else:
            reason = (
                "The mean reward is over exactly this many episodes (at least 1), all begun in the "
                "lesson. ML-Agents took the largest of the behaviour's, and any episode."
            )
            given.note(Verdict.CHANGED, reason, "min_lesson_length")
        if smoothed:
            reason = "Rollcast smooths at each episode, not each step, so a lesson may last longer."
            given.note(Verdict.CHANGED, reason, "signal_smoothing")
        return {
            "measure": measure,
            "min_lesson_length": given.whole("min_lesson_length", 0, low=0),
            "smoothing": _SMOOTHING if smoothed else 0,
            "policy": behaviour,
        }

    def _threshold(self, entry: Entry, criteria: dict[str, Any]) -> float:
        value = number(self._ledger, entry)
        if criteria["measure"] == "progress" and not 0 <= value <= 1:
            problem = f"progress runs from 0 to 1, so {value:g} is no threshold."
            self._ledger.refuse(entry, f"{problem} Give a share of max_steps, or measure reward.")
        return value

    def _set(self, curriculum: _Curriculum, entry: Entry, value: Any) -> None:
        if entry.key in self._owners:
            loser, lost = self._owners[entry.key]
            del loser.parameters[entry.key]
            reason = f"{entry.key} is set at {entry.place} too, and only that one counts."
            gone = loser.entry if loser.entry and not loser.parameters else lost
            self._ledger.note(Verdict.CHECK, reason, gone)
        self._owners[entry.key] = curriculum, entry
        curriculum.parameters[entry.key] = value
