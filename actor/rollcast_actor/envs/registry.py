"""Finds what an env's name stands for."""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registered

from rollcast_common import references
from rollcast_common.errors import UsageError, suggest


@dataclass(frozen=True)
class Family:
    """Envs whose package registers them when it is imported."""

    ids: str
    module: str
    extra: str


FAMILIES = (Family(r"ALE/.*|.*NoFrameskip-v\d", "ale_py", "atari"),)


def find_env(name: str) -> Registered | Callable[..., Any]:
    """The registration of a Gymnasium id, or the factory that `module:name` refers to."""
    if name in references.provided or not references.names_code(name):
        found = references.provided.get(name) or _find_registered(name)
    elif re.search(r"-v\d+$", name):  # Gymnasium's own `module:Id-v0`
        module, _, name = name.rpartition(":")
        references.load_module(module)
        found = _find_registered(name)
    else:
        found = references.resolve(name)
    if not isinstance(found, Registered) and not callable(found):
        raise UsageError(
            f"{name} should be a function or class that returns an env, not {found!r}."
        )
    return found


def _find_registered(name: str) -> Registered:
    for family in FAMILIES:
        if name not in gym.registry and re.fullmatch(family.ids, name):
            try:
                importlib.import_module(family.module)
            except ImportError:
                raise UsageError(
                    f"{name} needs the package {family.module}. "
                    f"Install Rollcast's '{family.extra}' extra: pip install '.[{family.extra}]'"
                ) from None
    if name not in gym.registry:
        hint = suggest(name, gym.registry) or (
            " Give a Gymnasium id, package.module:factory or path/to/file.py:factory."
        )
        raise UsageError(f"There is no env {name!r}.{hint}")
    return gym.registry[name]
