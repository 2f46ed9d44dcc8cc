"""Lets a trained run's env find its files, from whichever folder the run is used.

A run's `home` is the working directory of its learner, from which its relative paths start.
"""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError
from rollcast_common.user_code import references
from rollcast_learner.app.trained import EnvSetup
from rollcast_learner.serving.shipping import as_shipped
from rollcast_learner.storage.sharing import ENV_KEYS, named_code, refuse_code


@contextmanager
def enter_env_folder(setup: EnvSetup) -> Iterator[EnvSpec]:
    """Yields the run's env, in the working directory from which its relative paths start."""
    config, home = setup.config, setup.home
    refuse_untrusted(setup)
    references.set_search_folders(home, *([home / config.ship] if config.ship else []))
    with ExitStack() as stack:
        spec = stack.enter_context(as_shipped(config, home))
        if not spec:
            raise UsageError("The run was trained on demonstrations that name no env. Give --env.")
        if not config.ship and os.path.isdir(home) and not _has_moved_here(spec, home):  # noqa: PTH112
            references.set_search_folders(home, Path.cwd())
            stack.callback(references.set_search_folders, home)
            stack.enter_context(chdir(home))
        yield spec


def refuse_untrusted(setup: EnvSetup) -> None:
    """Raises if the env still has code that only a shared policy has named."""
    named = named_code(setup.config.model_dump(mode="json", include=set(ENV_KEYS)), ENV_KEYS)
    refuse_code("That", [code for code in named if code in setup.untrusted])


def full_paths(value: Any, home: Path, used_in: Path | None = None) -> Any:
    """Returns arguments with absolute paths for the files that `home` has, and `used_in` lacks."""
    if isinstance(value, dict):
        return {key: full_paths(inner, home, used_in) for key, inner in value.items()}
    if isinstance(value, list):
        return [full_paths(inner, home, used_in) for inner in value]
    # A plain word may be the name of a mode as well as that of a folder.
    like_a_path = isinstance(value, str) and any(sign in value for sign in "./\\")
    only_there = like_a_path and _is_in(home, value) and not (used_in and _is_in(used_in, value))
    return str(home / value) if only_there else value


def with_full_paths(spec: EnvSpec, home: Path, used_in: Path) -> EnvSpec:
    complete = partial(full_paths, home=home, used_in=used_in)
    wrappers = [complete(entry) if isinstance(entry, dict) else entry for entry in spec.wrappers]
    return dataclasses.replace(spec, kwargs=complete(spec.kwargs), wrappers=wrappers)


def _has_moved_here(spec: EnvSpec, home: Path) -> bool:
    """True if the working directory has a copy of the env's code, or the only one of its data."""
    here, texts = Path.cwd(), list(_texts([spec.kwargs, spec.wrappers]))
    if any(_is_in(home, text) and not _is_in(here, text) for text in texts):
        return False
    module = spec.id.rpartition(":")[0]
    code = [module, module.partition(".")[0], f"{module.partition('.')[0]}.py"]
    has_code = not Path(module).expanduser().is_absolute() and any(_is_in(here, p) for p in code)
    return has_code or any(_is_in(here, text) and not _is_in(home, text) for text in texts)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
    elif isinstance(value, str):
        yield value


def _is_in(folder: Path, text: str) -> bool:
    # Unlike `Path.exists`, this does not raise for a long text or a folder without permission.
    return bool(text) and os.path.exists(folder / text)  # noqa: PTH110
