"""Rearranges the flat trainer sections of ML-Agents up to 0.16 as later releases nest them."""

from dataclasses import replace

from rollcast.mlagents.behaviours import NO_CURIOSITY, OTHER_TRAINERS_KEYS, PPO_KEYS
from rollcast.mlagents.reader import Reader, text
from rollcast.mlagents.report import Category, ConversionReport
from rollcast.mlagents.source import Setting
from rollcast_common.errors import suggest

_NETWORK = ("normalize", "hidden_units", "num_layers", "vis_encode_type")
_MEMORY = ("memory_size", "sequence_length")
_CURIOSITY = ("curiosity_strength", "curiosity_enc_size")
_UNMOVED = (
    *("max_steps", "time_horizon", "summary_freq", "keep_checkpoints", "threaded", "init_path"),
    *("reward_signals", "self_play", "behavioral_cloning", "pretraining"),
)
_PATHS = ("summary_path", "model_path")
KEYS = (
    *("trainer", "gamma", "use_recurrent", "use_curiosity"),
    *(*PPO_KEYS, *OTHER_TRAINERS_KEYS, *_NETWORK, *_MEMORY, *_CURIOSITY, *_UNMOVED, *_PATHS),
)


def follow_aliases(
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


def nest(report: ConversionReport, layers: list[Setting]) -> Reader:
    """Returns the nested form. Layers are not merged in depth, not even their `reward_signals`."""
    Reader(report, layers)  # This marks them as read, and checks that they are mappings.
    given = {key: entry for layer in layers for key, entry in layer.mapping.items()}

    def group(value: dict[str, Setting]) -> Setting:
        return replace(layers[-1], value=value)

    def pick(keys: tuple[str, ...]) -> dict[str, Setting]:
        return {key: given[key] for key in keys if key in given}

    flat = Reader(report, [group(given)])
    for key in (key for key in given if key not in KEYS):
        reason = "ML-Agents passed over it too." + suggest(key, KEYS)
        report.note(Category.UNKNOWN, reason, given[key])
    flat.note(Category.UNUSED, "ML-Agents replaced it with a path of its own.", *_PATHS)

    network = pick(_NETWORK)
    if flat.flag("use_recurrent"):
        network["memory"] = group(pick(_MEMORY))
    else:
        flat.note(Category.UNUSED, "It only counts where use_recurrent is on.", *_MEMORY)
    if flat.flag("use_curiosity"):
        flat.note(Category.CHECK, NO_CURIOSITY, "use_curiosity", *_CURIOSITY)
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
        nested["reward_signals"] = group({"extrinsic": group(pick(("gamma",)))})
    return Reader(report, [group(nested)], "under a behaviour's name")
