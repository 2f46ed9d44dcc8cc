"""Writes and reads one checkpoint. docs/runs.md describes the format."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.numpy

from rollcast_common.data.spaces import Arrays, Spaces
from rollcast_common.errors import UsageError
from rollcast_common.logs import log
from rollcast_common.storage.locations import Location
from rollcast_learner.core.component import join_segments, split_segments
from rollcast_learner.core.config.arguments import holds_arguments
from rollcast_learner.core.run_files import EXPERIENCE
from rollcast_learner.storage.files import sync_folder, write_atomically, write_json

FORMAT_VERSION = 1
MANIFEST = "checkpoint.json"


class DamagedCheckpointError(Exception):
    """A file of a checkpoint is missing, or has changed since it was written."""


@dataclass(frozen=True)
class PolicyState:
    spaces: Spaces
    updates: int
    tensors: Arrays
    """The algorithm's `state_dict`."""
    data: list[Arrays] = field(default_factory=list)
    """Each rank's saved experience, such as its replay. It is read only for a resume."""


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]
    run: dict[str, Any]
    """The stats, and all other state that is not a tensor."""
    policies: dict[str, PolicyState]


def write_checkpoint(
    folder: Path, checkpoint: Checkpoint, segments: Mapping[str, str] | None = None
) -> None:
    """Writes the manifest last, since a folder counts as a checkpoint once it has one.

    `segments` has the checksum of each segment that is on the disk. The others are left out.
    """
    folder.mkdir(parents=True, exist_ok=True)
    policies = {}
    for index, (name, policy) in enumerate(checkpoint.policies.items()):
        policies[name] = {
            **write_arrays(folder, f"policy-{index}", policy.tensors),
            "updates": policy.updates,
            "spaces": policy.spaces.to_json(),
        }
        if any(policy.data):
            policies[name]["data"] = [
                _write_data(folder, f"data-{index}-rank-{rank}", shard, segments or {})
                for rank, shard in enumerate(policy.data)
            ]
    body = {"config": checkpoint.config, "run": checkpoint.run, "policies": policies}
    manifest = {"format_version": FORMAT_VERSION, "sha256": _digest(body), **body}
    write_json(folder / MANIFEST, manifest, private=holds_arguments(checkpoint.config))
    sync_folder(folder.parent)


def read_checkpoint(folder: Location, with_data: bool = False) -> Checkpoint:
    try:
        body = json.loads((folder / MANIFEST).read_bytes())
        if (version := body.pop("format_version")) > FORMAT_VERSION:
            raise UsageError(
                f"{folder} has format version {version}, and this Rollcast reads up to "
                f"{FORMAT_VERSION}. Upgrade Rollcast."
            )
        if body.pop("sha256") != _digest(body):
            raise DamagedCheckpointError(f"{MANIFEST} does not match its checksum")
        policies = {}
        for name, entry in body["policies"].items():
            spaces, tensors = Spaces.from_json(entry["spaces"]), _read_arrays(folder, entry)
            data = [_read_data(folder, shard) for shard in entry.get("data", ()) if with_data]
            policies[name] = PolicyState(spaces, entry["updates"], tensors, data)
        return Checkpoint(migrate_config(body["config"]), body["run"], policies)
    except FileNotFoundError as error:
        raise DamagedCheckpointError(f"{Path(error.filename).name} is missing") from None
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedCheckpointError(f"{MANIFEST} cannot be read ({error!r})") from None


def listed_segments(manifest: bytes) -> dict[str, str]:
    """Returns the checksum of each segment that a checkpoint needs, or nothing if it is damaged."""
    try:
        policies = json.loads(manifest)["policies"].values()
        shards = [shard for policy in policies for shard in policy.get("data", ())]
        return {name: sha for shard in shards for name, sha in shard.get("segments", {}).items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}


def segment_path(name: str) -> str:
    """Returns a segment's file, from the folder of the checkpoints."""
    return f"{EXPERIENCE}/{Path(name).name}.safetensors"


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """Adds the keys that make a config of release 0.1.0 mean today what it meant then."""
    if isinstance(env := config.get("env"), dict):
        config = config | {"env": {"legacy": True} | env}
    # `init_from` takes this section alone. A later run may leave keys out for the spaces to decide.
    if isinstance(model := config.get("model"), dict) and "defaults" not in config:
        config = config | {"model": {"value_layer_norm": False, "slow_noise": 0.0} | model}
    return {"auto_size": False, "defaults": 1} | config


def model_weights(tensors: Arrays) -> Arrays:
    """Returns, of an algorithm's state, the model with its normalisers and its values' units."""
    kept = "policy.", "returns.", "discount_horizon.steps"  # Another task has its own time limit.
    return {key: a for key, a in tensors.items() if key.startswith(kept)}


def weights_sha256(weights: Arrays) -> str:
    """Returns a fingerprint of the names and the values, whatever their order."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode() + b"\0" + weights[name].tobytes())
    return digest.hexdigest()


def _write_data(
    folder: Path, stem: str, data: Arrays, segments: Mapping[str, str]
) -> dict[str, Any]:
    rest, names = split_segments(data)
    listed = {name: segments[name] for name in names if name in segments}
    return write_arrays(folder, stem, rest) | ({"segments": listed} if names else {})


def _read_data(folder: Location, entry: dict[str, Any]) -> Arrays:
    """A damaged segment is left out, since the older checkpoints would need it too.

    Segments are only read from a disk, to which a resume first copies a run in a bucket.
    """
    data = _read_arrays(folder, entry)
    if not isinstance(folder, Path):
        return data
    for name, sha256 in entry.get("segments", {}).items():
        if (arrays := _map_file(path := folder.parent / segment_path(name), sha256)) is None:
            log.warning("%s is missing or damaged, so the replay goes on without its steps.", path)
        else:
            data |= join_segments({name: arrays})
    return data


def _map_file(path: Path, sha256: str) -> Arrays | None:
    """Returns arrays that stay on the disk until they are used, or None for a damaged file."""
    from safetensors.torch import load_file  # Unlike the loader for numpy, it makes no copy.

    if not path.is_file():
        return None
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
            return None
    return {name: tensor.numpy() for name, tensor in load_file(path).items()}


def write_arrays(folder: Path, stem: str, arrays: Arrays) -> dict[str, Any]:
    """Returns the file's name and checksum."""
    file, content = f"{stem}.safetensors", safetensors.numpy.save(arrays)
    write_atomically(folder / file, content)
    return {"file": file, "sha256": hashlib.sha256(content).hexdigest()}


def _read_arrays(folder: Location, entry: dict[str, Any]) -> Arrays:
    content = (folder / Path(entry["file"]).name).read_bytes()
    if hashlib.sha256(content).hexdigest() != entry["sha256"]:
        raise DamagedCheckpointError(f"{entry['file']} does not match its checksum")
    return safetensors.numpy.load(content)


def _digest(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
