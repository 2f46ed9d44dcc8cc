"""Makes a checkpoint fit to give away, and reads one that may come from a stranger."""

import importlib.util
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from rollcast_common.errors import UsageError, missing_extra, redaction
from rollcast_common.logs import log
from rollcast_common.user_code.references import is_reference
from rollcast_common.user_code.values import NOT_STORED
from rollcast_learner.core.config.arguments import FROM_VARIABLE
from rollcast_learner.storage.format import MANIFEST, Checkpoint, model_weights

SHARED = "shared"
"""This key of `Checkpoint.run` marks one whose config may run code only with the user's consent."""

MODEL_KEYS = ("algo", "model", "policies")
ENV_KEYS = ("env", "policy_of")
_OTHER_KEYS = ("defaults", "auto_size", "curricula", "eval", "envs", "seed", "steps")
_POLICY_KEYS = ("agents", "frozen", "algo", "model")
_HUB_ID = re.compile(r"(hf://)?(([\w.-]+)/[\w.-]+?)(?:@([\w./-]+))?")
_OWN_FOLDERS = ("runs", "sweeps", ".", "..")


def for_sharing(checkpoint: Checkpoint) -> Checkpoint:
    """Returns the weights and the settings that it takes to play, without secrets and history."""
    config = redaction.without_secrets(
        _config_to_play(checkpoint.config), lambda key: {NOT_STORED: f"{key} (a secret)"}
    )
    policies = {
        name: replace(state, tensors=model_weights(state.tensors), data=[])
        for name, state in checkpoint.policies.items()
    }
    run = {"stats": {"steps": checkpoint.run["stats"]["steps"]}, SHARED: True}
    return Checkpoint(_without_folders(config), run, policies)


def as_read_from(folder: Path, checkpoint: Checkpoint) -> Checkpoint:
    """Returns a checkpoint that may be a stranger's with nothing but what playing it needs."""
    if not (checkpoint.run.get(SHARED) or _looks_downloaded(folder.absolute())):
        return checkpoint
    try:
        config, steps = _config_to_play(checkpoint.config), int(checkpoint.run["stats"]["steps"])
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"{folder} holds no policy as Rollcast writes it ({error!r}).") from None
    run = {"stats": {"steps": steps}, "working_directory": str(folder.absolute()), SHARED: True}
    return Checkpoint(config, run, checkpoint.policies)


def named_code(config: dict[str, Any], keys: tuple[str, ...]) -> list[str]:
    """Returns the code that these keys would import, and the variables that they would read."""
    return list(dict.fromkeys(_code_in([config.get(key) for key in keys])))


def refuse_code(place: object, code: list[str]) -> None:
    if code:
        raise UsageError(
            f"{place} is a shared policy, and asks for {', '.join(map(repr, code[:5]))}. That "
            "runs code or reads variables of its author's choice. If you trust it, give --trust, "
            "or trust=True in Python."
        )


def fetch_from_hub(place: str, with_code: bool) -> Path | None:
    """Returns the downloaded folder if `place` is the id of a model on the Hugging Face Hub."""
    if not (found := _HUB_ID.fullmatch(place)):
        return None
    explicit, repo, owner, revision = found.groups()
    if not explicit and (owner in _OWN_FOLDERS or os.path.lexists(owner)):
        return None
    if not importlib.util.find_spec("huggingface_hub"):
        if explicit:
            raise missing_extra(place, "huggingface_hub", "hub")
        return None
    import huggingface_hub

    wanted = None if with_code else [MANIFEST, "policy-*.safetensors"]
    log.info("Fetching %s from the Hugging Face Hub.", repo)
    try:
        folder = huggingface_hub.snapshot_download(repo, revision=revision, allow_patterns=wanted)
    except Exception as error:  # Its errors have no common base.
        cause = next(filter(None, str(error).splitlines()), type(error).__name__)
        local = "" if explicit else f"There is no checkpoint in {place}, which is no folder. "
        raise UsageError(f"{local}The Hugging Face Hub did not give {repo}: {cause}") from None
    if not Path(folder, MANIFEST).is_file():
        raise UsageError(f"{repo} on the Hub is no policy of Rollcast's: it has no {MANIFEST}.")
    return Path(folder)


def _looks_downloaded(folder: Path) -> bool:
    """True for what the Hub's client or git brings, and for a checkpoint beside a model card."""
    cached = any(p.name == "snapshots" and "--" in p.parent.name for p in folder.parents)
    marks = sum((folder / name).is_file() for name in (MANIFEST, "README.md", ".gitattributes"))
    return cached or marks > 1 or (folder / ".cache/huggingface").is_dir()


def _config_to_play(config: dict[str, Any]) -> dict[str, Any]:
    def without_transforms(section: dict[str, Any]) -> dict[str, Any]:
        algo = {key: value for key, value in section["algo"].items() if key != "transforms"}
        return section | {"algo": algo}

    kept = {key: config[key] for key in (*MODEL_KEYS, *ENV_KEYS, *_OTHER_KEYS) if key in config}
    kept["model"] = dict(config["model"].items())
    kept["policies"] = {
        name: without_transforms({key: own[key] for key in _POLICY_KEYS})
        for name, own in config["policies"].items()
    }
    if self_play := config.get("self_play"):
        kept["self_play"] = {"teams": self_play["teams"]}
    return without_transforms(kept)


def _without_folders(value: Any) -> Any:
    """Cuts each full path of this machine down to its file, as in `sim.py:Sim` or `unity:build`."""
    if isinstance(value, dict):
        return {_without_folders(key): _without_folders(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [*map(_without_folders, value)]
    found = isinstance(value, str) and re.fullmatch(
        r"(unity:)?((?:[/~]|\w:\\).*?)(:[\w.]+)?", value
    )
    if not (found and (found[1] or found[3] or os.path.lexists(os.path.expanduser(found[2])))):  # noqa: PTH111
        return value
    return f"{found[1] or ''}{PureWindowsPath(found[2]).name or found[2]}{found[3] or ''}"


def _code_in(value: Any, in_arguments: bool = False) -> Iterator[str]:
    if isinstance(value, str) and is_reference(value) and not in_arguments:
        yield value
    for inner in value if isinstance(value, list) else ():
        yield from _code_in(inner, in_arguments)
    for key, inner in value.items() if isinstance(value, dict) else ():
        if key == FROM_VARIABLE:
            yield f"${inner}"
        yield from _code_in(key, in_arguments)
        # A policy may be called `kwargs`, and then has sections of its own.
        has_sections = isinstance(inner, dict) and inner.keys() & {"algo", "model"}
        arguments = is_reference(key) or (key in ("kwargs", "agents") and not has_sections)
        yield from _code_in(inner, in_arguments or arguments)
