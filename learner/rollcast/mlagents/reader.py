"""Reads typed values from settings, and records in the report what has been read."""

import math
from collections.abc import Collection, Sequence

from rollcast.mlagents.report import Category, ConversionReport
from rollcast.mlagents.source import Setting
from rollcast_common.errors import suggest

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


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
