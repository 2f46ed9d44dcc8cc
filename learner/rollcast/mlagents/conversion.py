"""Converts ML-Agents' files to one config file, whose comments report what has changed."""

import io
import itertools
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from rollcast.mlagents import run_settings
from rollcast.mlagents.curricula import CurriculaBuilder
from rollcast.mlagents.reader import Category, ConversionReport, Note, Reader, Setting, read_file
from rollcast.mlagents.trainer_file import TrainerFile
from rollcast_common.data.limits import MAX_POLICIES
from rollcast_common.errors import UsageError, printable
from rollcast_learner.app.config.layers import ConfigLayer, merge
from rollcast_learner.app.config.unity import apply_unity_defaults
from rollcast_learner.app.config.validation import validate
from rollcast_learner.core.config import yaml_text
from rollcast_learner.core.config.yaml_text import Resolver

# A policy that lacks one of these keys must reset it, or it would inherit the common model's.
_RESET = {"recurrent": None, "image_layout": "auto"}
_WIDTH = 98
_BUILT_IN = "as in ML-Agents"
_ORIGINS = {
    "algo": {
        "unroll_length": "time_horizon",
        "batch_size": "buffer_size",
        "minibatches": "buffer_size / batch_size",
        "epochs": "num_epoch",
        "lr": "learning_rate",
        "clip": "epsilon",
        "entropy": "beta",
        "gae_lambda": "lambd",
        "value_clip": "epsilon",
        "initial_temperature": "init_entcoef",
        **dict.fromkeys(("max_kl", "max_grad_norm", "normalize_rewards"), _BUILT_IN),
    },
    "model": {
        "hidden": "hidden_units, num_layers times",
        "normalize_observations": "normalize",
        "cnn": "vis_encode_type",
        "shared_trunk": "shared_critic",
        "recurrent_size": "memory_size / 2",
        **dict.fromkeys(("activation", "initial_log_std"), _BUILT_IN),
    },
}


@dataclass(frozen=True)
class Conversion:
    settings: dict[str, Any]
    notes: list[Note]
    files: list[Path]


def convert(
    trainer: Path,
    curriculum: Path | None = None,
    sampler: Path | None = None,
    behaviours: Sequence[str] = (),
    build: str | None = None,
) -> Conversion:
    report, files = ConversionReport(), [read_file(trainer)]
    trainer_file = TrainerFile(report, files[0], behaviours)

    curricula = CurriculaBuilder(report, trainer_file)
    curricula.add_parameters(trainer_file.top.section("parameter_randomization"))
    if sampler:
        files.append(read_file(sampler))
        curricula.add_parameters(Reader(report, files[-1:]))
    curricula.add_parameters(trainer_file.top.section("environment_parameters"))
    old = [
        entry for layer in trainer_file.top.section("curriculum").layers for entry in layer.children
    ]
    for root in _curriculum_files(report, curriculum) if curriculum else ():
        files.append(root)
        if {"parameters", "thresholds", "measure"} & root.mapping.keys():
            # Before 0.5, a curriculum was one file, under any name.
            name = root.file.name.partition(".")[0]
            chosen = root.file == curriculum and len(behaviours) == 1
            curricula.add_for_behaviour(behaviours[0] if chosen else name, root)
        else:
            report.mark_read(root)
            old += root.children
    for entry in old:
        curricula.add_for_behaviour(entry.key, entry)

    settings = {
        **run_settings.env_settings(trainer_file.top, build),
        **run_settings.other_settings(trainer_file.top),
        **run_settings.steps_and_checkpoints(trainer_file, chosen=bool(behaviours)),
        **_policies(trainer_file),
        **run_settings.self_play_settings(trainer_file),
        "curricula": curricula.build(),
    }
    if (count := len(trainer_file.behaviours)) > MAX_POLICIES:
        problem = f"a run has at most {MAX_POLICIES} policies, and this has {count}."
        report.error(files[0], f"{problem} Name each behaviour of the scene with --behavior.")
    filled = {key: value for key, value in settings.items() if value != {}}
    return Conversion(filled, report.finish(files), [root.file for root in files])


def _policies(trainer_file: TrainerFile) -> dict[str, Any]:
    """Makes the defaults, or else the first behaviour, common. `policies` holds what differs."""
    common = trainer_file.default or next(iter(trainer_file.behaviours.values()))
    # A policy cannot switch one of these off, so it is common only if all behaviours have it.
    everyone = trainer_file.behaviours.values()
    signals = {k: v for k, v in common.signals.items() if all(k in own.signals for own in everyone)}
    policies = {}
    for name, own in trainer_file.behaviours.items():
        undone = {key: value for key, value in _RESET.items() if key in common.model}
        # A policy with another algorithm takes nothing from the common one.
        inherited = common.algo if own.algo["name"] == common.algo["name"] else {}
        differences = {
            "algo": _difference(own.algo, inherited),
            "model": _difference(undone | own.model, common.model),
        }
        policies[name] = {key: value for key, value in differences.items() if value}
        policies[name] |= _difference(own.signals, signals)
    return {"algo": common.algo, "model": common.model, **signals, "policies": policies}


def _difference(own: dict[str, Any], common: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in own.items() if key not in common or common[key] != value}


def _curriculum_files(report: ConversionReport, path: Path) -> Iterator[Setting]:
    if not path.is_dir():
        yield read_file(path)
        return
    try:
        # Unity puts a .meta file beside each asset.
        found = sorted(p for p in path.iterdir() if p.name[0] != "." and p.suffix != ".meta")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    wanted = [p for p in found if p.suffix.lower() == ".json"]
    if not wanted:
        inner = [p for p in found if p.is_dir() or p.suffix in (".yaml", ".yml")]
        hint = f" Give --curriculum one of what is in it, such as {inner[0]}." if inner else ""
        raise UsageError(f"{path} has no curriculum, which is a file called BEHAVIOUR.json.{hint}")
    if others := [p.name for p in found if p not in wanted]:
        reason = f"Of {path}, only the .json files are read, and not {', '.join(others)}."
        report.note(Category.UNKNOWN, reason)
    yield from map(read_file, wanted)


def format_report(conversion: Conversion) -> str:
    lines = []
    for category, notes in itertools.groupby(conversion.notes, lambda note: note.category):
        lines += ["", f"{category.value}:"]
        for note in notes:
            subject = _subject(note, conversion.files[0])
            lines += _wrap(subject or note.reason, "  - ")
            lines += _wrap(note.reason, "    ") if subject else []
    return "\n".join(lines[1:])


def render(conversion: Conversion) -> str:
    names = ", ".join(path.name for path in conversion.files)
    head = f"Imported from ML-Agents' {names}. What differs is listed at the end."
    parts = [_comment("\n".join(_wrap(head, "", "")))]
    # Each section, and each run of plain keys, is a paragraph.
    for _, keys in itertools.groupby(
        conversion.settings.items(), lambda item: isinstance(item[1], dict) and item[0]
    ):
        yaml, text = YAML(pure=True), io.StringIO()
        yaml.width, yaml.Resolver = _WIDTH, Resolver
        yaml.indent(mapping=2, sequence=4, offset=2)
        yaml.representer.add_representer(type(None), _represent_null)
        yaml.dump(_with_layout(dict(keys), ()), text)
        parts.append(text.getvalue())
    return "\n".join([*parts, _comment(format_report(conversion))])


def write(conversion: Conversion, out: Path, force: bool) -> None:
    text = render(conversion)
    # The text itself is checked, as `rollcast train` will read it.
    try:
        layer = ConfigLayer(yaml_text.read_value(text), {(): str(conversion.files[0])})
        apply_unity_defaults(validate(merge([layer])))
    except UsageError as error:
        raise UsageError(f"{error}\nRollcast would refuse that, so nothing was written.") from None
    try:
        if out.exists() and any(map(out.samefile, conversion.files)):
            raise UsageError(f"{out} is one of the files to import. Give another --out.")
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        if isinstance(error, FileExistsError) and out.is_file():
            raise UsageError(f"{out} exists. Give another --out, or --force.") from None
        raise UsageError(f"Cannot write {out}: {error.strerror}. Give another --out.") from None


def _subject(note: Note, trainer: Path) -> str:
    """Returns the note's settings, such as `beta (lines 8, 30), measure (Wall.json line 2)`."""
    places: dict[tuple[str, Path], set[int]] = {}
    for entry in note.entries:
        places.setdefault((entry.key, entry.file), set()).add(entry.line)
    return ", ".join(
        f"{key} ({'' if file == trainer else f'{file.name} '}line{'s' * (len(lines) > 1)} "
        f"{', '.join(map(str, sorted(lines)))})"
        for (key, file), lines in places.items()
    )


def _wrap(text: str, first: str, later: str = "    ") -> list[str]:
    # A line break in a name would otherwise end the comment that it is in.
    return textwrap.wrap(
        printable(text, len(text)),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _comment(text: str) -> str:
    return "".join(f"# {line}".rstrip() + "\n" for line in text.splitlines())


def _represent_null(representer: Any, _: None) -> Any:
    return representer.represent_scalar("tag:yaml.org,2002:null", "null")


def _with_layout(value: Any, keys: tuple[str, ...]) -> Any:
    """Marks schedules, samplers and lists of plain values to be written on one line each."""
    if isinstance(value, list):
        items = CommentedSeq(_with_layout(item, (*keys, "")) for item in value)
        samplers = any(isinstance(item, dict) for item in value)
        items.fa.set_block_style() if samplers else items.fa.set_flow_style()
        return items
    if not isinstance(value, dict):
        return value
    mapping = CommentedMap({key: _with_layout(inner, (*keys, key)) for key, inner in value.items()})
    if len(keys) >= (2 if keys[:1] == ("algo",) else 4):
        mapping.fa.set_flow_style()
    for key, origin in _ORIGINS.get(keys[0], {}).items() if len(keys) == 1 else ():
        if key in mapping and (key, value.get("name")) != ("batch_size", "bc"):
            mapping.yaml_add_eol_comment(origin, key, column=40)
    return mapping
