"""Converts ML-Agents' files to Rollcast's settings, with a note on each that is not just kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollcast.mlagents import run_settings, source
from rollcast.mlagents.curricula import CurriculaBuilder
from rollcast.mlagents.reader import Reader
from rollcast.mlagents.report import Category, ConversionReport, Note
from rollcast.mlagents.source import Setting
from rollcast.mlagents.trainer_file import TrainerFile
from rollcast_common.data.limits import MAX_POLICIES
from rollcast_common.errors import UsageError

# A policy that lacks one of these keys must reset it, or it would inherit the common model's.
_RESET = {"recurrent": None, "image_layout": "auto"}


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
    report, files = ConversionReport(), [source.read_file(trainer)]
    trainer_file = TrainerFile(report, files[0], behaviours)

    curricula = CurriculaBuilder(report, trainer_file)
    curricula.add_parameters(trainer_file.top.section("parameter_randomization"))
    if sampler:
        files.append(source.read_file(sampler))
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
    policies = {}
    for name, own in trainer_file.behaviours.items():
        undone = {key: value for key, value in _RESET.items() if key in common.model}
        differences = {
            "algo": _difference(own.algo, common.algo),
            "model": _difference(undone | own.model, common.model),
        }
        policies[name] = {key: value for key, value in differences.items() if value}
    return {"algo": common.algo, "model": common.model, "policies": policies}


def _difference(own: dict[str, Any], common: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in own.items() if key not in common or common[key] != value}


def _curriculum_files(report: ConversionReport, path: Path) -> Iterator[Setting]:
    if not path.is_dir():
        yield source.read_file(path)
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
    yield from map(source.read_file, wanted)
