"""Records what became of each setting, and lists those that nothing has read as unknown."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from rollcast.mlagents.source import Setting
from rollcast_common.errors import UsageError, printable, suggest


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
