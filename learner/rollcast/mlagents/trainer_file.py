"""Finds the behaviours in a trainer file of either format, and converts the chosen ones."""

from collections.abc import Sequence

from rollcast.mlagents import flat_format
from rollcast.mlagents.behaviours import BehaviourConfig, translate
from rollcast.mlagents.reader import Reader
from rollcast.mlagents.report import Category, ConversionReport
from rollcast.mlagents.source import Setting
from rollcast_common.data.limits import MAX_METRIC_NAME
from rollcast_common.errors import UsageError, suggest


class TrainerFile:
    def __init__(self, report: ConversionReport, root: Setting, chosen: Sequence[str]) -> None:
        self._report = report
        self._chosen = chosen
        self.flat = _is_flat_format(root)
        """True for the format up to 0.16, which has nothing but behaviours at the top level."""
        self.top = Reader(report, [] if self.flat else [root], "at the top level")
        if self.flat:
            report.mark_read(root)
            self._sections = root.mapping
            self._defaults = root.mapping.get("default")
        else:
            layers = self.top.section("behaviors").layers
            self._sections = layers[0].mapping if layers else {}
            self._defaults = self.top.find("default_settings")

        self.default = self._translate(None) if self._defaults else None
        """The settings for a behaviour that has no section, if the file has any."""
        self.behaviours: dict[str, BehaviourConfig] = {}
        self.with_curriculum: list[str] = []
        listed = [name for name, entry in self._sections.items() if entry is not self._defaults]
        if not self.flat and "default" in listed and len(listed) > 1 and "default" not in chosen:
            listed.remove("default")
            reason = "Under behaviors, that is only a name. Defaults go under default_settings."
            report.note(Category.UNKNOWN, reason, self._sections["default"])
        for name in chosen or listed:
            if name not in self._sections and not self.default:
                hint = suggest(name, listed) or f" It has {', '.join(listed)}."
                raise UsageError(f"--behavior: {root.file} has no behaviour {name!r}.{hint}")
            self._add(name)
        others = (self._sections[name] for name in listed)
        if left := [entry for entry in others if not report.was_read(entry)]:
            report.note(Category.UNUSED, "--behavior does not name it.", *left)
        if not (self.behaviours or self.default):
            report.raise_problems()
            place = root.mapping.get("behaviors", root).place
            raise UsageError(f"{place}: there is no behaviour. Indent each under `behaviors:`.")

    def use_in_curriculum(self, name: str, entry: Setting) -> bool:
        """Imports the behaviour that a curriculum names in `entry`. Returns False if it cannot."""
        if name not in self._sections and not self.default:
            hint = suggest(name, self._sections) or f" There are {', '.join(self._sections)}."
            if entry.key == entry.file.name:
                hint += " Name the curriculum's file after its behaviour."
            self._report.error(entry, f"the trainer file has no behaviour {name!r}.{hint}")
            return False
        if self._chosen and name not in self._chosen:
            return False
        if name not in self.behaviours:
            self._add(name)
        if name not in self.with_curriculum:
            self.with_curriculum.append(name)
        return True

    def _add(self, name: str) -> None:
        if name in self._sections and not (name.isprintable() and 0 < len(name) <= MAX_METRIC_NAME):
            problem = f"should be at most {MAX_METRIC_NAME} printable characters. Rename it."
            self._report.error(self._sections[name], f"a behaviour's name {problem}")
        if name not in self._sections:
            self._report.note(
                Category.CHECK,
                f"The trainer file has no section for {name}, so it gets the defaults. Unless the "
                f"scene has a behaviour of that name, nothing that waits on it will advance."
                + suggest(name, self._sections),
            )
        self.behaviours[name] = self._translate(self._sections.get(name))

    def _translate(self, entry: Setting | None) -> BehaviourConfig:
        report, location = self._report, "under a behaviour's name"
        layers = [layer for layer in (self._defaults, entry) if layer]
        if self.flat:
            layers = [flat_format.follow_aliases(report, self._sections, layer) for layer in layers]
        # Files that were half upgraded have flat sections under `behaviors`.
        if self.flat or (entry and not self._defaults and _is_flat(entry)):
            return translate(flat_format.nest(report, layers), flat=True)
        defaults = Reader(report, [self._defaults], location) if self._defaults else None
        return translate(Reader(report, layers, location), defaults)


def _is_flat(entry: Setting) -> bool:
    return "trainer" in entry.mapping and not _is_nested(entry)


def _is_nested(entry: Setting) -> bool:
    return bool({"trainer_type", "hyperparameters", "network_settings"} & entry.mapping.keys())


def _is_flat_format(root: Setting) -> bool:
    """True for the flat format. Raises `UsageError` for a file of neither format."""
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
