"""Finds the user's code from `package.module:name` or `path/to/file.py:name`."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from rollcast_common.errors import SettingError, UsageError, suggest, wrap_user_errors

provided: dict[str, Any] = {}
"""Objects that cannot be imported, such as a notebook's classes, by the reference to each."""

_other_folders: list[Path] = []
_added_to_path: list[str] = []


@contextmanager
def scope() -> Iterator[None]:
    """Forgets, at its end, the objects that were provided and the folders that were searched."""
    folders, added = list(_other_folders), len(_added_to_path)
    try:
        with providing({}):
            yield
    finally:
        set_search_folders(*folders)
        # What the user's own modules added stays, since they will not be run a second time.
        sys.path[:] = [entry for entry in sys.path if entry not in _added_to_path[added:]]
        del _added_to_path[added:]


@contextmanager
def providing(objects: dict[str, Any]) -> Iterator[None]:
    """Provides these objects for the block alone."""
    before = dict(provided)
    provided.update(objects)
    try:
        yield
    finally:
        provided.clear()
        provided.update(before)


def provide(name: str, thing: object) -> str:
    """Adds to `provided`, and returns the name, which is made longer if another has it."""
    while provided.setdefault(name, thing) is not thing:
        name += "_"
    return name


def set_search_folders(*folders: Path) -> None:
    """Sets the folders to search after the working directory, such as where a run was begun."""
    _other_folders[:] = folders


def search_folders() -> list[Path]:
    return [Path.cwd(), *_other_folders]


def is_reference(text: str) -> bool:
    """True if using this name would import a module of the writer's choice."""
    return ":" in text


def split_entry(entry: Any) -> tuple[str, dict[str, Any]]:
    """Returns the reference and the arguments of an entry of `callbacks` or `algo.transforms`."""
    single = isinstance(entry, dict) and len(entry) == 1
    name, kwargs = next(iter(entry.items())) if single else (entry, None)
    if not (isinstance(name, str) and is_reference(name) and isinstance(kwargs, dict | None)):
        shown = list(entry) if isinstance(entry, dict) else entry  # Arguments may be secrets.
        raise SettingError(
            f"each is module:Class, or {{module:Class: {{keyword: value}}}}, not {shown!r:.60}"
        )
    return name, kwargs or {}


def resolve(reference: str) -> Any:
    if reference in provided:
        return provided[reference]
    where, _, name = reference.rpartition(":")
    target: Any = load_module(where, name)
    for part in name.split("."):
        if where == "__main__" and not hasattr(target, part):
            raise UsageError(
                f"{name} was defined in the script or notebook that began the run. Pass it again "
                "from Python."
            )
        if not hasattr(target, part):
            raise UsageError(f"{where} has no {name!r}.{suggest(part, dir(target))}")
        target = getattr(target, part)
    return target


def load_module(where: str, wanted: str = "name") -> ModuleType:
    """Imports a module by path, or by name from the usual places or the search folders.

    `wanted` is the name that will be looked up in it, for messages.
    """
    folders = search_folders()
    with wrap_user_errors(f"Importing {where} failed"):
        if where.endswith(".py"):
            paths = [folder / Path(where).expanduser() for folder in folders]
            return _load_file(next(filter(Path.is_file, paths), paths[0]).resolve(), wanted)
        for folder in folders:
            _also_search(folder)
        try:
            return importlib.import_module(where)
        except ModuleNotFoundError as error:
            if not f"{where}.".startswith(f"{error.name}."):
                raise
            raise UsageError(
                f"There is no module {where!r}. Install it, or give a path: path/to/file.py:name."
            ) from None


def _load_file(path: Path, wanted: str) -> ModuleType:
    if not path.is_file():
        raise UsageError(
            f"There is no file {path}. A relative path starts from the working directory."
        )
    # The file's own name might shadow a real module, or another user file.
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    _also_search(path.parent)
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException as error:
            del sys.modules[name]
            if isinstance(error, ImportError) and _fails_in(error, path):
                raise _needs_its_package(path, wanted) from None
            raise
    return sys.modules[name]


def _fails_in(error: ImportError, path: Path) -> bool:
    """True if the error is that of a relative import in this very file."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    return "relative import" in str(error) and Path(last.filename) == path


def _needs_its_package(path: Path, wanted: str) -> UsageError:
    root = path.parent.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    if path.parent != Path.cwd() and path.is_relative_to(Path.cwd()):
        importable = all(part.isidentifier() for part in path.relative_to(Path.cwd()).parent.parts)
        root = Path.cwd() if importable and root.is_relative_to(Path.cwd()) else root
    parts = path.with_suffix("").relative_to(root).parts
    module = ".".join(parts[:-1] if parts[-1] == "__init__" else parts)
    where = "" if root == Path.cwd() else f", from the folder {root}"
    return UsageError(
        f"{path.name} has a relative import, so it must be imported as a part of its package. "
        f"Name it as {module}:{wanted}{where}."
    )


def _also_search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _added_to_path.append(str(folder))
