"""Typed reading of a mapping, in which whatever is read is entered in the ledger."""

import math
from collections.abc import Collection, Sequence

from rollcast.mlagents.report import Ledger, Verdict
from rollcast.mlagents.source import Entry
from rollcast_common.errors import suggest

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Section:
    """Mappings laid over each other at every depth, as a behaviour is over `default_settings`."""

    def __init__(self, ledger: Ledger, layers: Sequence[Entry], home: str = "") -> None:
        self.ledger = ledger
        self.layers = layers
        self._home = home or (f"under {layers[-1].key}" if layers else "")
        for layer in layers:
            ledger.read(layer)
            if not isinstance(layer.value, dict | None):
                ledger.refuse(layer, f"{layer.key} should have `key: value` lines under it.")

    def __bool__(self) -> bool:
        return bool(self.layers)

    @property
    def names(self) -> list[str]:
        return list({name: None for layer in self.layers for name in layer.mapping})

    def find(self, key: str) -> Entry | None:
        """The entry that counts, unless it is null."""
        return next(reversed(self._stack(key)), None)

    def all(self, *keys: str) -> list[Entry]:
        return [entry for key in keys if (entry := self.find(key))]

    def section(self, key: str) -> "Section":
        return Section(self.ledger, self._stack(key), f"under {key}")

    def require(self, key: str) -> Entry | None:
        if not (entry := self.find(key)) and self.layers:
            here, hint = self.layers[-1], suggest(key, set(self.names) - {key})
            fix = hint.replace("Did you mean", "Is it misspelt as") or " Add it."
            self.ledger.refuse(here, f"{here.key} has no {key}.{fix}")
        return entry

    def number(self, key: str, default: float, low: float = 0, high: float = math.inf) -> float:
        return number(self.ledger, entry, low, high) if (entry := self.find(key)) else default

    def whole(self, key: str, default: int, low: int = 1, high: float = math.inf) -> int:
        if not (entry := self.find(key)):
            return default
        if (value := number(self.ledger, entry, low, high)) != int(value):
            self.ledger.refuse(entry, f"{entry.key} should be a whole number, but is {value}.")
        return int(value)

    def flag(self, key: str, default: bool = False) -> bool:
        if not (entry := self.find(key)):
            return default
        if (word := text(self.ledger, entry).lower()) not in _FLAGS and word:
            self.ledger.refuse(entry, f"{entry.key} should be true or false, but is {word!r}.")
        return _FLAGS.get(word, default)

    def text(self, key: str, default: str = "") -> str:
        return text(self.ledger, entry) if (entry := self.find(key)) else default

    def word(self, key: str, choices: Collection[str], default: str, fix: str = "") -> str:
        word = self.text(key).lower()
        if word and word not in choices and (entry := self.find(key)):
            problem = f"{entry.key} should be one of {', '.join(choices)}, but is {word!r}."
            self.ledger.refuse(entry, problem + (suggest(word, choices) or fix))
        return word if word in choices else default

    def note(self, verdict: Verdict, reason: str, *keys: str) -> None:
        """About those of the keys that are set."""
        if entries := self.all(*keys):
            self.ledger.note(verdict, reason, *entries)

    def drop_switch(self, key: str, reason: str) -> None:
        """For a feature that Rollcast lacks, which is no loss while it is off."""
        on = self.flag(key)
        self.note(Verdict.DROPPED if on else Verdict.IDLE, reason if on else "Off or unset.", key)

    def _stack(self, key: str) -> list[Entry]:
        self.ledger.know(key, self._home)
        stack: list[Entry] = []
        for entry in (layer.mapping[key] for layer in self.layers if key in layer.mapping):
            stack = [] if entry.value is None else [*stack, entry]
            if entry.value is None:
                self.ledger.note(Verdict.IDLE, "Off or unset.", entry)
        return stack


def text(ledger: Ledger, entry: Entry) -> str:
    ledger.read(entry)
    if isinstance(entry.value, str) and entry.value.strip():
        return entry.value.strip()
    ledger.refuse(entry, f"{entry.key} should have one value: a number or a word.")
    return ""


def number(ledger: Ledger, entry: Entry, low: float = -math.inf, high: float = math.inf) -> float:
    """After a refusal, any number in range, for reading to go on with."""
    given = text(ledger, entry)
    try:
        # A large seed would lose digits as a float.
        value = int(given) if given.lstrip("-").isdecimal() and len(given) < 20 else float(given)
    except ValueError:
        value = math.nan
    if math.isfinite(value) and low <= value <= high:
        return value
    if math.isfinite(value):
        bounds = f"from {low:g} to {high:g}" if high < math.inf else f"at least {low:g}"
        ledger.refuse(entry, f"{entry.key} should be {bounds}, but is {given}.")
    elif given:
        problem = f"{entry.key} should be a number, written like 0.5, 20000 or 3e-4"
        ledger.refuse(entry, f"{problem}, but is {given!r:.60}.")
    return max(low, min(1, high))


def items(ledger: Ledger, entry: Entry | None) -> list[Entry]:
    if entry is None:
        return []
    ledger.read(entry)
    if isinstance(entry.value, list):
        return entry.value
    ledger.refuse(entry, f"{entry.key} should be a list: `[a, b]`, or lines that begin with `- `.")
    return []
