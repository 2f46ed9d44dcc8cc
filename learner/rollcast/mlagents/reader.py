"""Reads ML-Agents' files setting by setting, and records what became of each.

A setting that nothing has read by the end is reported as unknown.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from rollcast_common.errors import UsageError, printable, suggest
from rollcast_learner.core.config import yaml_text
from rollcast_learner.core.config.yaml_text import new_yaml

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(eq=False)
class Setting:
    """A key and its value. An item of a list has the list's key."""

    file: Path
    line: int
    key: str
    value: "str | list[Setting] | dict[str, Setting] | None"
    """A scalar stays text until its key says what it is. ML-Agents reads YAML 1.1, in which `no`
    is false, and yet a behaviour may be called `No` or `1e3`."""
    replaced: "list[Setting]" = field(default_factory=list)
    """Earlier settings of keys that this mapping repeats. ML-Agents takes the last."""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def mapping(self) -> "dict[str, Setting]":
        return self.value if isinstance(self.value, dict) else {}

    @property
    def children(self) -> "list[Setting]":
        return self.value if isinstance(self.value, list) else list(self.mapping.values())


def read_file(path: Path) -> Setting:
    # This is only for its errors. Its values would keep the first of a repeated key.
    yaml_text.read_file(path)
    root = new_yaml().compose(path.read_bytes())
    if not isinstance(root, MappingNode) or not root.value:
        raise UsageError(f"{path}:1: the file has no settings. Give one that ML-Agents reads.")
    return _parse(path, path.name, root, root)


def _parse(path: Path, key: str, start: Node, node: Node) -> Setting:
    entry = Setting(path, start.start_mark.line + 1, key, None)
    if isinstance(node, SequenceNode):
        entry.value = [_parse(path, key, item, item) for item in node.value]
    elif isinstance(node, MappingNode):
        own: dict[str, Setting] = {}
        inherited: dict[str, Setting] = {}
        for name, value in node.value:
            child = _parse(path, str(name.value).strip(), name, value)
            if child.key == "<<":
                for base in child.value if isinstance(child.value, list) else [child]:
                    inherited = base.mapping | inherited
                continue
            if child.key in own:
                entry.replaced.append(own[child.key])
            own[child.key] = child
        entry.value = inherited | own
    elif node.tag != "tag:yaml.org,2002:null":
        entry.value = node.value
    return entry


class Category(Enum):
    """The headings of the report, in its order."""

    CHECK = "Check before you train"
    UNKNOWN = "Not understood, and left out"
    DROPPED = "No counterpart, and left out"
    CHANGED = "Carried over, with another meaning"
    UNUSED = "Not needed"


@dataclass(frozen=True)
class Note:
    category: Category
    reason: str
    entries: list[Setting]
    """The settings that the note is about, with all that is under them. It may have none."""


class ConversionReport:
    def __init__(self) -> None:
        self._read: set[Setting] = set()
        self._noted: set[Setting] = set()
        self._notes: dict[tuple[Category, str], list[Setting]] = {}
        self._locations: dict[str, str] = {}
        self._problems: dict[str, None] = {}

    def mark_read(self, entry: Setting) -> None:
        """Records that a setting is carried over. Its children must each be read too."""
        self._read.add(entry)

    def was_read(self, entry: Setting) -> bool:
        return entry in self._read

    def add_known_key(self, key: str, section: str) -> None:
        """Remembers a key of ML-Agents, to suggest it for one that is misspelt or misplaced."""
        self._locations.setdefault(key, section)

    def note(self, category: Category, reason: str, *entries: Setting) -> None:
        self._notes.setdefault((category, reason), []).extend(entries)
        self._noted.update(entries)

    def error(self, entry: Setting, problem: str) -> None:
        """Records a problem without raising it, so that all problems are reported together."""
        self._problems[printable(f"{entry.place}: {problem}", 1000)] = None

    def raise_problems(self) -> None:
        if len(problems := list(self._problems)) > 1:
            raise UsageError("\n  ".join([f"There are {len(problems)} problems:", *problems]))
        if problems:
            raise UsageError(problems[0])

    def finish(self, files: Iterable[Setting]) -> list[Note]:
        """Returns all notes in the report's order, or raises `UsageError` with all problems."""
        self.raise_problems()
        for root in files:
            self._note_unread(root)
        notes = [Note(category, reason, found) for (category, reason), found in self._notes.items()]
        return sorted(notes, key=lambda note: list(Category).index(note.category))

    def _note_unread(self, entry: Setting) -> None:
        if entry in self._noted:
            return
        if entry not in self._read:
            self.note(Category.UNKNOWN, self._explain_unknown(entry.key), entry)
            return
        if entry.replaced:
            reason = "It is set again further down, and the last one counts."
            self.note(Category.UNUSED, reason, *entry.replaced)
        for child in entry.children:
            self._note_unread(child)

    def _explain_unknown(self, key: str) -> str:
        if key not in self._locations:
            return "ML-Agents has no such setting." + suggest(key, self._locations)
        return f"ML-Agents does not look for it here, but {self._locations[key]}."


class Reader:
    """Reads mappings of which later ones override earlier ones, at every depth."""

    def __init__(
        self, report: ConversionReport, layers: Sequence[Setting], location: str = ""
    ) -> None:
        self.report = report
        self.layers = layers
        self._location = location or (f"under {layers[-1].key}" if layers else "")
        for layer in layers:
            report.mark_read(layer)
            if not isinstance(layer.value, dict | None):
                report.error(layer, f"{layer.key} should have `key: value` lines under it.")

    def __bool__(self) -> bool:
        return bool(self.layers)

    @property
    def names(self) -> list[str]:
        return list({name: None for layer in self.layers for name in layer.mapping})

    def find(self, key: str) -> Setting | None:
        """Returns the setting that counts, or None if it is absent or null."""
        return next(reversed(self._stack(key)), None)

    def find_all(self, *keys: str) -> list[Setting]:
        return [entry for key in keys if (entry := self.find(key))]

    def section(self, key: str) -> "Reader":
        return Reader(self.report, self._stack(key), f"under {key}")

    def require(self, key: str) -> Setting | None:
        if not (entry := self.find(key)) and self.layers:
            here, hint = self.layers[-1], suggest(key, set(self.names) - {key})
            fix = hint.replace("Did you mean", "Is it misspelt as") or " Add it."
            self.report.error(here, f"{here.key} has no {key}.{fix}")
        return entry

    def number(self, key: str, default: float, low: float = 0, high: float = math.inf) -> float:
        return number(self.report, entry, low, high) if (entry := self.find(key)) else default

    def integer(self, key: str, default: int, low: int = 1, high: float = math.inf) -> int:
        if not (entry := self.find(key)):
            return default
        if (value := number(self.report, entry, low, high)) != int(value):
            self.report.error(entry, f"{entry.key} should be a whole number, but is {value}.")
        return int(value)

    def flag(self, key: str, default: bool = False) -> bool:
        if not (entry := self.find(key)):
            return default
        if (word := text(self.report, entry).lower()) not in _FLAGS and word:
            self.report.error(entry, f"{entry.key} should be true or false, but is {word!r}.")
        return _FLAGS.get(word, default)

    def text(self, key: str, default: str = "") -> str:
        return text(self.report, entry) if (entry := self.find(key)) else default

    def choice(self, key: str, choices: Collection[str], default: str, fix: str = "") -> str:
        word = self.text(key).lower()
        if word and word not in choices and (entry := self.find(key)):
            problem = f"{entry.key} should be one of {', '.join(choices)}, but is {word!r}."
            self.report.error(entry, problem + (suggest(word, choices) or fix))
        return word if word in choices else default

    def note(self, category: Category, reason: str, *keys: str) -> None:
        """Adds a note about those of the keys that are set."""
        if entries := self.find_all(*keys):
            self.report.note(category, reason, *entries)

    def drop_flag(self, key: str, reason: str) -> None:
        """Notes the flag of a feature that Rollcast lacks, which is no loss while it is off."""
        if self.flag(key):
            self.note(Category.DROPPED, reason, key)
        else:
            self.note(Category.UNUSED, "Off or unset.", key)

    def _stack(self, key: str) -> list[Setting]:
        self.report.add_known_key(key, self._location)
        stack: list[Setting] = []
        for entry in (layer.mapping[key] for layer in self.layers if key in layer.mapping):
            stack = [] if entry.value is None else [*stack, entry]
            if entry.value is None:
                self.report.note(Category.UNUSED, "Off or unset.", entry)
        return stack


def text(report: ConversionReport, entry: Setting) -> str:
    report.mark_read(entry)
    if isinstance(entry.value, str) and entry.value.strip():
        return entry.value.strip()
    report.error(entry, f"{entry.key} should have one value: a number or a word.")
    return ""


def number(
    report: ConversionReport, entry: Setting, low: float = -math.inf, high: float = math.inf
) -> float:
    """Returns the value. After an error it returns any number in range, to read on with."""
    given = text(report, entry)
    try:
        # A large seed would lose digits as a float.
        value = int(given) if given.lstrip("-").isdecimal() and len(given) < 20 else float(given)
    except ValueError:
        value = math.nan
    if math.isfinite(value) and low <= value <= high:
        return value
    if math.isfinite(value):
        bounds = f"from {low:g} to {high:g}" if high < math.inf else f"at least {low:g}"
        report.error(entry, f"{entry.key} should be {bounds}, but is {given}.")
    elif given:
        problem = f"{entry.key} should be a number, written like 0.5, 20000 or 3e-4"
        report.error(entry, f"{problem}, but is {given!r:.60}.")
    return max(low, min(1, high))


def items(report: ConversionReport, entry: Setting | None) -> list[Setting]:
    if entry is None:
        return []
    report.mark_read(entry)
    if isinstance(entry.value, list):
        return entry.value
    report.error(entry, f"{entry.key} should be a list: `[a, b]`, or lines that begin with `- `.")
    return []
