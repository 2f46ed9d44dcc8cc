"""What became of each setting. One that nothing read or explained is listed as unknown."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from rollcast.mlagents.source import Entry
from rollcast_common.errors import UsageError, printable, suggest


class Verdict(Enum):
    """The headings of the report, in its order."""

    CHECK = "Check before you train"
    UNKNOWN = "Not understood, and left out"
    DROPPED = "No counterpart, and left out"
    CHANGED = "Carried over, with another meaning"
    IDLE = "Not needed"


@dataclass(frozen=True)
class Note:
    verdict: Verdict
    reason: str
    entries: list[Entry]
    """The settings that it is about, with all that is under them. None, if they are defaults."""


class Ledger:
    def __init__(self) -> None:
        self._read: set[Entry] = set()
        self._noted: set[Entry] = set()
        self._notes: dict[tuple[Verdict, str], list[Entry]] = {}
        self._homes: dict[str, str] = {}
        self._problems: dict[str, None] = {}

    def read(self, entry: Entry) -> None:
        """Its value is carried over. For a list or mapping, each child answers for itself."""
        self._read.add(entry)

    def was_read(self, entry: Entry) -> bool:
        return entry in self._read

    def know(self, key: str, section: str) -> None:
        """A key that ML-Agents has, to suggest for one that is misspelt or out of place."""
        self._homes.setdefault(key, section)

    def note(self, verdict: Verdict, reason: str, *entries: Entry) -> None:
        self._notes.setdefault((verdict, reason), []).extend(entries)
        self._noted.update(entries)

    def refuse(self, entry: Entry, problem: str) -> None:
        """Reading goes on, so that all problems are reported together."""
        self._problems[printable(f"{entry.place}: {problem}", 1000)] = None

    def raise_problems(self) -> None:
        if len(problems := list(self._problems)) > 1:
            raise UsageError("\n  ".join([f"There are {len(problems)} problems:", *problems]))
        if problems:
            raise UsageError(problems[0])

    def close(self, files: Iterable[Entry]) -> list[Note]:
        self.raise_problems()
        for root in files:
            self._sweep(root)
        notes = [Note(verdict, reason, found) for (verdict, reason), found in self._notes.items()]
        return sorted(notes, key=lambda note: list(Verdict).index(note.verdict))

    def _sweep(self, entry: Entry) -> None:
        if entry in self._noted:
            return
        if entry not in self._read:
            self.note(Verdict.UNKNOWN, self._guess(entry.key), entry)
            return
        if entry.replaced:
            reason = "It is set again further down, and the last one counts."
            self.note(Verdict.IDLE, reason, *entry.replaced)
        for child in entry.children:
            self._sweep(child)

    def _guess(self, key: str) -> str:
        if key not in self._homes:
            return "ML-Agents has no such setting." + suggest(key, self._homes)
        return f"ML-Agents does not look for it here, but {self._homes[key]}."
