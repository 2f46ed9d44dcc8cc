"""Chooses the env of an evaluation: the run's own, with whatever the caller has changed."""

import dataclasses
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rollcast.playing.env_paths import (
    enter_env_folder,
    full_paths,
    refuse_untrusted,
    with_full_paths,
)
from rollcast_actor.adapters.calling import arguments_for, takes
from rollcast_actor.adapters.registry import find_env
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.envs.unity import with_env
from rollcast_common.errors import UsageError, redaction
from rollcast_common.logs import log
from rollcast_learner.app.config.bare_words import resolve_bare_words
from rollcast_learner.app.config.layers import ConfigLayer, merge
from rollcast_learner.app.config.validation import validate
from rollcast_learner.app.trained import EnvSetup
from rollcast_learner.storage.sharing import ENV_KEYS, named_code, refuse_code

_CONDITIONS = ("env", "eval", "curricula", "envs")


def open_env(
    setup: EnvSetup, changes: Sequence[ConfigLayer], stack: ExitStack
) -> tuple[EnvSetup, EnvSpec]:
    """Returns the changed setup and its env. Until `stack` closes, the env finds its files."""
    given = merge(changes)
    if other := [key for key in given.values if key not in _CONDITIONS]:
        raise UsageError(
            f"{other[0]} is not among the conditions of an evaluation, which are under "
            f"{', '.join(_CONDITIONS)}. For the seed and the episodes, give --seed and --episodes."
        )
    redaction.remember(redaction.find_secrets(given.values))
    env = section if isinstance(section := given.values.get("env"), dict) else {}
    if not env.get("id") and setup.home != Path.cwd():  # The env will be built in the run's folder.
        given.values = full_paths(given.values, Path.cwd())
    changed = _with_changes(setup, given) if changes else setup
    if not env.get("id"):
        return changed, stack.enter_context(enter_env_folder(changed))
    refuse_untrusted(changed)
    return changed, _other_env(changed, setup.config.env.id, env.get("kwargs") or {})


def _with_changes(setup: EnvSetup, given: ConfigLayer) -> EnvSetup:
    stored = setup.config.model_dump(mode="json", include=set(_CONDITIONS))
    whole = merge([ConfigLayer(stored, {(): "the run"}), given])
    agreed = named_code(given.values, ENV_KEYS)
    untrusted = tuple(code for code in setup.untrusted if code not in agreed)
    # This comes first, since reading a word such as `no` imports the env's code.
    refuse_code("That", [code for code in named_code(whole.values, ENV_KEYS) if code in untrusted])
    whole.values = resolve_bare_words(whole.values, whole.values)
    whole.values["policies"] = {name: {} for name in setup.config.policies}  # Curricula name them.
    checked = validate(whole)
    config = setup.config.model_copy(update={key: getattr(checked, key) for key in given.values})
    return dataclasses.replace(setup, config=config, untrusted=untrusted)


def _other_env(setup: EnvSetup, trained_on: str | None, own: dict[str, Any]) -> EnvSpec:
    """Returns the caller's env, with its `own` kwargs and those of the run that it takes."""
    spec = setup.config.env_spec()
    assert spec
    name = spec.id
    spec = with_full_paths(spec, setup.home, Path.cwd())
    spec = with_env(dataclasses.replace(spec, id=trained_on or name), name)
    inherited = [key for key in spec.kwargs if key not in own]
    if name == trained_on or not (unwanted := _not_taken(name, inherited)):
        return spec
    log.warning("%s does not take the run's %s.", name, ", ".join(unwanted))
    kwargs = {key: value for key, value in spec.kwargs.items() if key not in unwanted}
    return dataclasses.replace(spec, kwargs=kwargs)


def _not_taken(env: str, names: list[str]) -> list[str]:
    """Returns the names for which an env's class or factory has no parameter."""
    passed = arguments_for(source := find_env(env), dict.fromkeys(names), 0)
    return [name for name in names if name in passed and not takes(source, name, or_any=True)]
