"""Finds the behaviours in a trainer file, and converts the chosen ones.

The flat sections of ML-Agents up to 0.16 are first rearranged as later releases nest them.
"""

from collections.abc import Sequence
from dataclasses import replace

from rollcast.mlagents.behaviours import (
    OTHER_TRAINERS_KEYS,
    PPO_KEYS,
    BehaviourConfig,
    translate,
)
from rollcast.mlagents.reader import Category, ConversionReport, Reader, Setting, text
from rollcast_common.data.limits import MAX_METRIC_NAME
from rollcast_common.errors import UsageError, suggest

_NETWORK = ("normalize", "hidden_units", "num_layers", "vis_encode_type")
_MEMORY = ("memory_size", "sequence_length")
_CURIOSITY = ("curiosity_strength", "curiosity_enc_size")
_UNMOVED = (
    *("max_steps", "time_horizon", "summary_freq", "keep_checkpoints", "threaded", "init_path"),
    *("reward_signals", "self_play", "behavioral_cloning", "pretraining"),
)
_PATHS = ("summary_path", "model_path")
_FLAT_KEYS = (
    *("trainer", "gamma", "use_recurrent", "use_curiosity"),
    *(*PPO_KEYS, *OTHER_TRAINERS_KEYS, *_NETWORK, *_MEMORY, *_CURIOSITY, *_UNMOVED, *_PATHS),
)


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
            layers = [_follow_aliases(report, self._sections, layer) for layer in layers]
        # Files that were half upgraded have flat sections under `behaviors`.
        if self.flat or (entry and not self._defaults and _is_flat(entry)):
            return translate(_nest(report, layers), flat=True)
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


def _follow_aliases(
    report: ConversionReport, sections: dict[str, Setting], entry: Setting
) -> Setting:
    """Returns the section that `entry` stands for, since a section may be the name of another."""
    seen = [entry]
    while isinstance(entry.value, str):
        name = text(report, entry)
        if name not in sections or sections[name] in seen:
            fault = "leads back to it" if name in sections else "is no section of this file"
            fix = suggest(name, sections.keys() - {name, entry.key}) or " Give it settings."
            report.error(entry, f"{entry.key} stands for {name!r}, which {fault}.{fix}")
            return replace(entry, value=None)
        seen.append(entry := sections[name])
    return entry


def _nest(report: ConversionReport, layers: list[Setting]) -> Reader:
    """Returns the nested form. Layers are not merged in depth, not even their `reward_signals`."""
    Reader(report, layers)  # This marks them as read, and checks that they are mappings.
    given = {key: entry for layer in layers for key, entry in layer.mapping.items()}

    def group(value: dict[str, Setting]) -> Setting:
        return replace(layers[-1], value=value)

    def pick(keys: tuple[str, ...]) -> dict[str, Setting]:
        return {key: given[key] for key in keys if key in given}

    flat = Reader(report, [group(given)])
    for key in (key for key in given if key not in _FLAT_KEYS):
        reason = "ML-Agents passed over it too." + suggest(key, _FLAT_KEYS)
        report.note(Category.UNKNOWN, reason, given[key])
    flat.note(Category.UNUSED, "ML-Agents replaced it with a path of its own.", *_PATHS)

    network = pick(_NETWORK)
    if flat.flag("use_recurrent"):
        network["memory"] = group(pick(_MEMORY))
    else:
        flat.note(Category.UNUSED, "It only counts where use_recurrent is on.", *_MEMORY)
    signals = {"extrinsic": group(pick(("gamma",)))}
    if flat.flag("use_curiosity") and not flat.find("reward_signals"):
        # The report still names these by their old keys. The default is that of ML-Agents 0.8.
        strength = given.get("curiosity_strength") or replace(given["use_curiosity"], value="0.01")
        size = {"encoding_size": entry} if (entry := given.get("curiosity_enc_size")) else {}
        signals["curiosity"] = group(pick(("gamma",)) | {"strength": strength} | size)
    else:
        flat.note(Category.UNUSED, "Off or unset.", "use_curiosity")
        flat.note(Category.UNUSED, "It only counts where use_curiosity is on.", *_CURIOSITY)

    nested = pick(_UNMOVED)
    nested["hyperparameters"] = group(pick((*PPO_KEYS, *OTHER_TRAINERS_KEYS)))
    nested["network_settings"] = group(network)
    if "trainer" in given:
        nested["trainer_type"] = given["trainer"]
    if flat.find("reward_signals"):
        flat.note(Category.UNUSED, "Beside reward_signals, the gamma in there counts.", "gamma")
    else:
        nested["reward_signals"] = group(signals)
    return Reader(report, [group(nested)], "under a behaviour's name")
