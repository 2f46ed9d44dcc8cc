"""Tells what an env id stands for, and whether two ids or two machines mean the same code."""

import hashlib
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from rollcast_common.data.limits import MAX_CODE_FILES
from rollcast_common.envs.spec import EnvSpec, parse_wrappers
from rollcast_common.envs.unity import is_unity
from rollcast_common.user_code import references

_INSTALLED = {"site-packages", "dist-packages"}
_NOT_USER_PACKAGES = {
    *("__main__", "__mp_main__", "sitecustomize", "usercustomize"),
    *(f"rollcast{part}" for part in ("", "_actor", "_common", "_learner", "_proto")),
}
_STANDARD_LIBRARY = Path(hashlib.__file__).parent

# A process runs a module as it was imported, whatever has become of its file since.
_digests: WeakKeyDictionary[ModuleType, str] = WeakKeyDictionary()


@dataclass(frozen=True)
class EnvCode:
    """Checksums of the Python files behind an env. It is empty if they are unknown."""

    main: str = ""
    """The checksum of the file that the env's id names."""
    files: frozenset[tuple[str, str]] = frozenset()
    """The name and checksum of each of the user's files that has been imported."""

    def __bool__(self) -> bool:
        return bool(self.main or self.files)

    def differences(self, other: "EnvCode", env: str) -> list[str]:
        """Returns the names of the files that both sides have, with different contents."""
        if self.main and other.main and self.main != other.main:
            return [env.rpartition(":")[0]]
        ours, theirs = self.files - other.files, other.files - self.files
        return sorted({name for name, _ in ours} & {name for name, _ in theirs})

    def to_json(self) -> dict[str, Any]:
        return {"main": self.main, "files": sorted(map(list, self.files))}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "EnvCode":
        return cls(value.get("main", ""), frozenset(map(tuple, value.get("files", ()))))


def same_env_name(one: str, other: str) -> bool:
    """True for two spellings of one env, such as `envs:Pay` and `/home/me/envs.py:Pay`."""
    if is_unity(one) or is_unity(other):
        return is_unity(one) and is_unity(other)
    (module, name), (other_module, other_name) = _split(one), _split(other)
    registered = not (module and other_module) or bool(re.search(r"-v\d+$", name))
    return name == other_name and (registered or module == other_module)


def default_envs_of(env: str) -> int | None:
    """Returns the number of envs for a kind of env that has its own default, or else None."""
    # A Unity scene holds many agents, and each player is a process of its own.
    return 1 if is_unity(env) else None


def may_be_copy(own: str, env: str) -> bool:
    """True if `own` may name a copy of `env`'s file, which only their checksums can tell."""
    return not is_unity(own) and own.rpartition(":")[2] == env.rpartition(":")[2]


def spec_for_actor(spec: EnvSpec, own: str, mixed_envs: bool) -> EnvSpec:
    """Returns the run's spec under an actor's `own` name for the env, so that the actor uses it.

    An actor puts in the path of its own Unity build by itself.
    """
    if not own or is_unity(own) or (mixed_envs and not same_env_name(own, spec.id)):
        return spec
    return replace(spec, id=own)


def imported_code(spec: EnvSpec) -> EnvCode:
    """Returns the checksums of the code that this process imported to build an env.

    Installed packages are left out, but for those that the env or one of its wrappers names.
    """
    named = [spec.id, spec.policy_of or "", *(w.name for w in parse_wrappers(spec.wrappers))]
    packages = {re.split("[.:]", name)[0] for name in named if _is_module(name)}
    files = _by_file_name((path, _digest_of(module)) for module, path in _user_modules(packages))
    where, main = _file_or_module(spec.id), ""
    if where and spec.id not in references.provided:
        main = _digest_of(references.load_module(where))
    return EnvCode(main, files)


def files_on_disk() -> frozenset[tuple[str, str]]:
    """Returns the current checksums of the user's files that this process has imported."""
    return _by_file_name((path, _digest(path)) for _, path in _user_modules(set()))


def code_on_disk(env: str) -> EnvCode:
    """Returns the checksum of the user's file that an env id names, without importing it."""
    where, folders = _file_or_module(env), references.search_folders()
    if not where or env in references.provided:
        return EnvCode()
    if where.endswith(".py"):
        paths = [folder / Path(where).expanduser() for folder in folders]
        return EnvCode(next(filter(None, map(_digest, paths)), ""))
    places, origin = [*sys.path, *map(str, folders)], None
    for part in where.split("."):
        if not (found := PathFinder.find_spec(part, places)):
            return EnvCode()
        places, origin = list(found.submodule_search_locations or ()), found.origin
    path = Path(origin or "")
    ours = path.suffix == ".py" and not _INSTALLED & set(path.parts)
    return EnvCode(_digest(path) if ours else "")


def _user_modules(packages: set[str]) -> Iterator[tuple[ModuleType, Path]]:
    """Yields the imported modules that are not installed, and those of `packages`."""
    for name, module in sys.modules.copy().items():
        package, path = name.partition(".")[0], _source_of(module)
        if path is None or package in _NOT_USER_PACKAGES:
            continue
        foreign = _INSTALLED & set(path.parts) or path.is_relative_to(_STANDARD_LIBRARY)
        if package in packages or not foreign:
            yield module, path


def _by_file_name(digests: Iterable[tuple[Path, str]]) -> frozenset[tuple[str, str]]:
    """Names each file without its folder, which differs from one machine to the next."""
    named = {("/".join(p.parts[-1 - (p.stem == "__init__") :]), d) for p, d in digests if d}
    return frozenset(sorted(named)[:MAX_CODE_FILES])


def _file_or_module(env: str) -> str:
    return "" if is_unity(env) else env.rpartition(":")[0]


def _is_module(reference: str) -> bool:
    return bool(where := _file_or_module(reference)) and not where.endswith(".py")


def _split(env: str) -> tuple[str, str]:
    """Returns the module's name, without folders or packages, and the name after the colon."""
    where, _, name = env.rpartition(":")
    parts = re.split(r"[/\\.]", where.removesuffix(".py"))
    return next((part for part in reversed(parts) if part != "__init__"), ""), name


def _source_of(module: object) -> Path | None:
    if not issubclass(type(module), ModuleType):  # cffi's libraries only claim to be modules.
        return None
    # Asking a lazy module for an attribute would import it.
    file = object.__getattribute__(module, "__dict__").get("__file__")
    return Path(file) if isinstance(file, str) and file.endswith(".py") else None


def _digest_of(module: ModuleType) -> str:
    if not (path := _source_of(module)):
        return ""
    if module not in _digests:
        _digests[module] = _digest(path)
    return _digests[module]


def _digest(path: Path) -> str:
    """Returns a checksum that ignores line ends and a byte order mark, or "" on an error."""
    with suppress(OSError):
        lines = path.read_bytes().removeprefix(BOM_UTF8).rstrip().splitlines()
        return hashlib.sha256(b"\n".join(lines)).hexdigest()
    return ""
