"""From ML-Agents' files to Rollcast's settings, with a note on each that is not simply kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollcast.mlagents import run_settings, source
from rollcast.mlagents.curricula import Curricula
from rollcast.mlagents.reader import Section
from rollcast.mlagents.report import Ledger, Note, Verdict
from rollcast.mlagents.source import Entry
from rollcast.mlagents.trainer_file import Cast
from rollcast_common.data.limits import MAX_POLICIES
from rollcast_common.errors import UsageError

# What undoes a key of the common model, for a policy that does without it.
_WITHOUT = {"recurrent": None, "image_layout": "auto"}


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
    ledger, files = Ledger(), [source.read(trainer)]
    cast = Cast(ledger, files[0], behaviours)

    curricula = Curricula(ledger, cast)
    curricula.add_parameters(cast.top.section("parameter_randomization"))
    if sampler:
        files.append(source.read(sampler))
        curricula.add_parameters(Section(ledger, files[-1:]))
    curricula.add_parameters(cast.top.section("environment_parameters"))
    old = [entry for layer in cast.top.section("curriculum").layers for entry in layer.children]
    for root in _curriculum_files(ledger, curriculum) if curriculum else ():
        files.append(root)
        if {"parameters", "thresholds", "measure"} & root.mapping.keys():
            # Before 0.5, a curriculum was one file, under any name.
            assigned = root.file == curriculum and len(behaviours) == 1
            curricula.add_old(behaviours[0] if assigned else root.file.name.partition(".")[0], root)
        else:
            ledger.read(root)
            old += root.children
    for entry in old:
        curricula.add_old(entry.key, entry)

    settings = {
        **run_settings.players(cast.top, build),
        **run_settings.housekeeping(cast.top),
        **run_settings.budget(ledger, cast, chosen=bool(behaviours)),
        **_policies(cast),
        "curricula": curricula.section(),
    }
    if len(cast.behaviours) > MAX_POLICIES:
        problem = f"a run has at most {MAX_POLICIES} policies, and this has {len(cast.behaviours)}."
        ledger.refuse(files[0], f"{problem} Name each behaviour of the scene with --behavior.")
    filled = {key: value for key, value in settings.items() if value != {}}
    return Conversion(filled, ledger.close(files), [root.file for root in files])


def _policies(cast: Cast) -> dict[str, Any]:
    """The defaults, or else the first behaviour, and under `policies` what differs from that."""
    common = cast.common or next(iter(cast.behaviours.values()))
    policies = {}
    for name, own in cast.behaviours.items():
        undone = {key: value for key, value in _WITHOUT.items() if key in common.model}
        differences = {
            "algo": _difference(own.algo, common.algo),
            "model": _difference(undone | own.model, common.model),
        }
        policies[name] = {key: value for key, value in differences.items() if value}
    return {"algo": common.algo, "model": common.model, "policies": policies}


def _difference(own: dict[str, Any], common: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in own.items() if key not in common or common[key] != value}


def _curriculum_files(ledger: Ledger, path: Path) -> Iterator[Entry]:
    if not path.is_dir():
        yield source.read(path)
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
        ledger.note(Verdict.UNKNOWN, reason)
    yield from map(source.read, wanted)
