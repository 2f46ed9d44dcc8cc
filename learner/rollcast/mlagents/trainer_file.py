"""Which behaviours a trainer file has, in either format, and which of them are imported."""

from collections.abc import Sequence

from rollcast.mlagents import flat_format
from rollcast.mlagents.behaviours import Behaviour, translate
from rollcast.mlagents.reader import Section
from rollcast.mlagents.report import Ledger, Verdict
from rollcast.mlagents.source import Entry
from rollcast_common.data.limits import MAX_METRIC_NAME
from rollcast_common.errors import UsageError, suggest


class Cast:
    def __init__(self, ledger: Ledger, root: Entry, chosen: Sequence[str]) -> None:
        self._ledger = ledger
        self._chosen = chosen
        self.old = _is_old(root)
        """Whether it is the flat format, with nothing but behaviours at the top level."""
        self.top = Section(ledger, [] if self.old else [root], "at the top level")
        if self.old:
            ledger.read(root)
            self._sections = root.mapping
            self._defaults = root.mapping.get("default")
        else:
            layers = self.top.section("behaviors").layers
            self._sections = layers[0].mapping if layers else {}
            self._defaults = self.top.find("default_settings")

        self.common = self._translate(None) if self._defaults else None
        """For a behaviour that has no section."""
        self.behaviours: dict[str, Behaviour] = {}
        self.taught: list[str] = []
        """Those that a curriculum names."""
        listed = [name for name, entry in self._sections.items() if entry is not self._defaults]
        if not self.old and "default" in listed and len(listed) > 1 and "default" not in chosen:
            listed.remove("default")
            reason = "Under behaviors, that is only a name. Defaults go under default_settings."
            ledger.note(Verdict.UNKNOWN, reason, self._sections["default"])
        for name in chosen or listed:
            if name not in self._sections and not self.common:
                hint = suggest(name, listed) or f" It has {', '.join(listed)}."
                raise UsageError(f"--behavior: {root.file} has no behaviour {name!r}.{hint}")
            self._add(name)
        others = (self._sections[name] for name in listed)
        if left := [entry for entry in others if not ledger.was_read(entry)]:
            ledger.note(Verdict.IDLE, "--behavior does not name it.", *left)
        if not (self.behaviours or self.common):
            ledger.raise_problems()
            place = root.mapping.get("behaviors", root).place
            raise UsageError(f"{place}: there is no behaviour. Indent each under `behaviors:`.")

    def admit(self, name: str, entry: Entry) -> bool:
        """Whether a curriculum may wait on this behaviour, which `entry` names."""
        if name not in self._sections and not self.common:
            hint = suggest(name, self._sections) or f" There are {', '.join(self._sections)}."
            if entry.key == entry.file.name:
                hint += " Name the curriculum's file after its behaviour."
            self._ledger.refuse(entry, f"the trainer file has no behaviour {name!r}.{hint}")
            return False
        if self._chosen and name not in self._chosen:
            return False
        if name not in self.behaviours:
            self._add(name)
        if name not in self.taught:
            self.taught.append(name)
        return True

    def _add(self, name: str) -> None:
        if name in self._sections and not (name.isprintable() and 0 < len(name) <= MAX_METRIC_NAME):
            problem = f"should be at most {MAX_METRIC_NAME} printable characters. Rename it."
            self._ledger.refuse(self._sections[name], f"a behaviour's name {problem}")
        if name not in self._sections:
            self._ledger.note(
                Verdict.CHECK,
                f"The trainer file has no section for {name}, so it gets the defaults. Unless the "
                f"scene has a behaviour of that name, nothing that waits on it will advance."
                + suggest(name, self._sections),
            )
        self.behaviours[name] = self._translate(self._sections.get(name))

    def _translate(self, entry: Entry | None) -> Behaviour:
        ledger, home = self._ledger, "under a behaviour's name"
        layers = [layer for layer in (self._defaults, entry) if layer]
        if self.old:
            layers = [flat_format.follow_aliases(ledger, self._sections, layer) for layer in layers]
        # Files that were half upgraded have flat sections under `behaviors`.
        if self.old or (entry and not self._defaults and _is_flat(entry)):
            return translate(flat_format.nest(ledger, layers), old=True)
        defaults = Section(ledger, [self._defaults], home) if self._defaults else None
        return translate(Section(ledger, layers, home), defaults)


def _is_flat(entry: Entry) -> bool:
    return "trainer" in entry.mapping and not _is_nested(entry)


def _is_nested(entry: Entry) -> bool:
    return bool({"trainer_type", "hyperparameters", "network_settings"} & entry.mapping.keys())


def _is_old(root: Entry) -> bool:
    """Raises `UsageError` for a file of neither format."""
    if {"behaviors", "default_settings"} & root.mapping.keys():
        return False
    for entry in (root, *root.children):
        if entry is not root and any(map(_is_nested, entry.children)):
            raise UsageError(f"{entry.place}: {entry.key} should be `behaviors`, spelt just so.")
        if _is_nested(entry):
            fix = "Indent the settings under `behaviors:` and the behaviour's name."
            raise UsageError(f"{entry.place}: `behaviors` is missing. {fix}")
        for mark, kind in (("thresholds", "curriculum"), ("sampler-type", "sampler")):
            if mark in entry.mapping:
                fix = f"Give it as --{kind}, after the trainer file."
                raise UsageError(f"{entry.place}: this is a {kind} file. {fix}")
    if not any("trainer" in entry.mapping for entry in root.children):
        raise UsageError(
            f"{root.place}: this is no ML-Agents trainer file. One has `behaviors:` at the top "
            "level, or, up to ML-Agents 0.16, a section such as `default:` with `trainer:` in it."
        )
    return True
