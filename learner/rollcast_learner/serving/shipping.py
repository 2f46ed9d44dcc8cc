"""`--ship DIR`, which chooses the user's env code and files, and packs them for the actors."""

import dataclasses
import glob
import hashlib
import io
import logging
import os
import stat
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from rollcast_common.data.limits import MAX_SHIPPED_BYTES, MAX_SHIPPED_FILES
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError, printable
from rollcast_common.logs import log
from rollcast_common.user_code import references
from rollcast_common.wire.handshake import Shipment
from rollcast_learner.core.config.task import TaskConfig
from rollcast_learner.core.run_files import STARTS_FILE

_CHUNK_BYTES = 4 << 20
_NAMES_ON_SCREEN = 30
# A folder that holds one of these is a virtual environment or a run.
_MARKERS = ("pyvenv.cfg", STARTS_FILE)
_GIT_SECONDS = 5


class CodeArchive:
    """A zip archive of a folder. The same files give the same bytes, so actors fetch it once."""

    def __init__(
        self, folder: Path, secret: Path | None = None, named: Iterable[Path] = ()
    ) -> None:
        """`secret` is a file that must stay behind. Those `named` go even if they are private."""
        self._folder = folder = folder.resolve()
        if not (folder.is_dir() and folder.name):
            raise UsageError(f"--ship takes a folder, and {folder} is none.")
        self._paths: set[Path] = set()
        selection = _FileSelection(folder, named, secret and secret.resolve())
        buffer, total, count = io.BytesIO(), 0, 0
        try:
            with zipfile.ZipFile(buffer, "w") as archive:
                for count, path in enumerate(selection, 1):
                    total += (status := path.stat()).st_size
                    if total > MAX_SHIPPED_BYTES or count > MAX_SHIPPED_FILES:
                        raise UsageError(
                            f"--ship takes up to {MAX_SHIPPED_BYTES >> 20} MiB in "
                            f"{MAX_SHIPPED_FILES:,} files, and {folder} passes that at {path}. "
                            "Ship a smaller folder, and put large files on the actors' machines."
                        )
                    self._paths.add(path)
                    entry = zipfile.ZipInfo(path.relative_to(folder.parent).as_posix())
                    entry.external_attr = (0o755 if status.st_mode & 0o100 else 0o644) << 16
                    archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
        except OSError as error:
            raise UsageError(f"Cannot ship {error.filename}: {error.strerror}.") from None
        if selection.withheld:
            _log_names(
                logging.WARNING,
                "Left behind (to send a file that is no link, name it in ship_also)",
                [f"{_shown(path, folder)} ({why})" for path, why in selection.withheld.items()],
            )
        if not count:
            raise UsageError(f"There is nothing to ship in {folder}.")
        self._archive = buffer.getvalue()
        self.shipment = Shipment(hashlib.sha256(self._archive).hexdigest(), len(self._archive))
        heading = f"Shipping {count} file(s) of {folder}, in {buffer.tell():,} bytes"
        _log_names(logging.INFO, heading, [_shown(path, folder) for path in sorted(self._paths)])

    @classmethod
    def for_run(cls, config: TaskConfig, secret: Path | None) -> "CodeArchive | None":
        if not config.ship:
            return None
        folder = config.ship.resolve()
        named = [*_expand(folder, config.ship_also), *_code_files(config, folder)]
        return cls(folder, secret, named)

    def chunk(self, offset: int) -> bytes:
        return self._archive[offset : offset + _CHUNK_BYTES]

    def relocate(self, spec: EnvSpec) -> EnvSpec:
        return _relocate(spec, self._folder, Path.cwd(), self._paths.__contains__)


@contextmanager
def as_shipped(config: TaskConfig, home: Path) -> Iterator[EnvSpec | None]:
    """Yields the run's env as an actor would get it, and works in the shipped folder meanwhile.

    `home` is the learner's working directory.
    """
    spec = config.env_spec()
    homes = [h for h in (Path.cwd(), home) if config.ship and (h / config.ship).is_dir()]
    if not (spec and homes and config.ship):
        yield spec
        return
    folder = (homes[0] / config.ship).resolve()
    references.set_search_folders(homes[0], folder, folder.parent)
    with chdir(folder):
        yield _relocate(spec, folder, homes[0], Path.is_file)


def _relocate(spec: EnvSpec, folder: Path, home: Path, exists: Callable[[Path], bool]) -> EnvSpec:
    """Returns the spec with the code that lies in `folder` named relative to that folder."""

    def moved(reference: Any) -> Any:
        if isinstance(reference, dict):
            return {moved(name): argument for name, argument in reference.items()}
        where, _, name = reference.rpartition(":")
        path = (home / Path(where).expanduser()).resolve()
        if where.endswith(".py") and exists(path) and path.is_relative_to(folder):
            return f"{path.relative_to(folder).as_posix()}:{name}"
        return reference

    wrappers, callbacks = [*map(moved, spec.wrappers)], [*map(moved, spec.callbacks)]
    return dataclasses.replace(
        spec,
        id=moved(spec.id),
        wrappers=wrappers,
        callbacks=callbacks,
        policy_of=spec.policy_of and moved(spec.policy_of),
        scripts={name: moved(script) for name, script in spec.scripts.items()},
    )


def _code_files(config: TaskConfig, folder: Path) -> Iterator[Path]:
    """Yields the files that hold the config's env, wrappers and callbacks."""
    named = [config.env.id, config.policy_of, *config.scripts]
    for entry in [*named, *config.env.wrappers, *config.callbacks]:
        for reference in entry if isinstance(entry, dict) else [entry]:
            where = str(reference).rpartition(":")[0]
            file = Path(where if where.endswith(".py") else f"{where.replace('.', '/')}.py")
            paths = ((base / file.expanduser()).resolve() for base in (Path.cwd(), folder))
            yield from (path for path in paths if path.is_file())


def _shown(path: Path, folder: Path) -> str:
    return printable(path.relative_to(folder).as_posix(), 300)


def _log_names(level: int, heading: str, names: list[str]) -> None:
    """Logs the first few names on the screen, and all of them in the run's log."""
    first, rest = names[:_NAMES_ON_SCREEN], names[_NAMES_ON_SCREEN:]
    more = f", and {len(rest):,} more that log.txt lists" * bool(rest)
    log.log(level, "%s: %s%s.", heading, ", ".join(first), more)
    if rest:
        log.log(level, "The others are %s.", ", ".join(rest), extra={"file_only": True})


class _IgnoreFile:
    """A `.gitignore`. As in git, a pattern applies to the paths it matches, not their content."""

    def __init__(self, base: Path, lines: list[str]) -> None:
        """The patterns in `lines` are relative to the folder `base`."""
        self._base = base
        self._all = GitIgnoreSpec.from_lines(lines)
        self._rules = []
        for line in reversed(lines):
            text = line if line.endswith("\\ ") else line.rstrip()
            pattern = text.removeprefix("!").removesuffix("/")
            if pattern and not text.startswith("#"):
                pattern = "\\" * pattern.startswith(("!", "#")) + pattern
                # The second line takes back a match that is only of a folder above the path.
                spec = GitIgnoreSpec.from_lines([pattern, "!*/"])
                self._rules.append((spec, text.endswith("/"), not text.startswith("!")))

    def ignores(self, path: Path) -> bool | None:
        """True if the path is ignored, False if it is re-included, and None if nothing matches."""
        name, is_folder = path.relative_to(self._base).as_posix(), path.is_dir()
        if self._all.check_file(name + "/" * is_folder).include is None:
            return None
        for spec, folders_only, ignored in self._rules:
            if (is_folder or not folders_only) and spec.match_file(name):
                return ignored
        return None


class _FileSelection:
    """Iterating yields the files to send, in a fixed order, and fills `withheld`."""

    def __init__(self, folder: Path, named: Iterable[Path], secret: Path | None) -> None:
        """A `named` file, or the content of a `named` folder, goes even if private or ignored."""
        self.withheld: dict[Path, str] = {}
        """The paths that the user might have expected to be sent, and why each was not."""
        self._folder = folder
        self._named = set(named)
        self._above_named = {parent for path in self._named for parent in path.parents}
        self._secret = secret

    def __iter__(self) -> Iterator[Path]:
        return self._walk(self._folder, _ignore_files_above(self._folder), False, None)

    def _walk(
        self, folder: Path, ignores: list[_IgnoreFile], all_named: bool, inherited: str | None
    ) -> Iterator[Path]:
        """`inherited` is why the folder stays behind, if it is entered only for a named path."""
        ignores = [*ignores, *_read_ignore_file(folder / ".gitignore", folder)]
        for path in sorted(folder.iterdir(), key=lambda path: path.name):
            if path == self._secret or path.name == "__pycache__":
                continue
            wanted = path in self._named or path in self._above_named
            generated = any(os.path.lexists(path / marker) for marker in _MARKERS)
            hidden = generated or path.name.startswith(".")
            if hidden and not wanted:
                continue
            if path.is_symlink():
                self.withheld[path] = "a link"
                continue
            named = all_named or path in self._named
            reason = None if named else inherited or _why_withheld(path, ignores)
            if path.is_dir() and (wanted or not reason):
                reason = "not named" if hidden and not named else reason
                yield from self._walk(path, ignores, named, reason)
            elif reason:
                self.withheld[path] = reason
            elif path.is_file():
                yield path


def _expand(folder: Path, patterns: Iterable[str]) -> Iterator[Path]:
    """Yields the paths in the folder that `ship_also` names."""
    for pattern in patterns:
        names = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
        if os.path.lexists(folder / pattern):
            names.append(pattern)
        paths = [Path(os.path.normpath(folder / name)) for name in names]
        if not paths or not all(path.is_relative_to(folder) for path in paths):
            raise UsageError(
                f"ship_also has {pattern!r}, which should name files in {folder}, relative to it."
            )
        yield from paths


def _why_withheld(path: Path, ignores: list[_IgnoreFile]) -> str | None:
    if sys.platform != "win32" and not path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH):
        return "private"
    for ignore in reversed(ignores):  # The nearest file that has a matching pattern decides.
        if (ignored := ignore.ignores(path)) is not None:
            return "ignored by git" if ignored else None
    return None


def _ignore_files_above(folder: Path) -> list[_IgnoreFile]:
    """Returns the ignore files of the repository that holds the folder, outermost first."""
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    if root is None:
        return []
    sources = [(_global_ignore_file(root), root), (root / ".git/info/exclude", root)]
    parents = [parent for parent in reversed(folder.parents) if parent.is_relative_to(root)]
    sources += [(parent / ".gitignore", parent) for parent in parents]
    return [found for file, base in sources for found in _read_ignore_file(file, base, folder)]


def _global_ignore_file(root: Path) -> Path:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "config", "--path", "core.excludesFile"]
        output = subprocess.check_output(
            command, cwd=root, stderr=subprocess.DEVNULL, timeout=_GIT_SECONDS
        )
        return root / os.fsdecode(output).strip()
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore").expanduser()


def _read_ignore_file(file: Path, base: Path, shipped: Path | None = None) -> list[_IgnoreFile]:
    """Reads the file if it exists, without the patterns that ignore the whole `shipped` folder."""
    if not os.path.isfile(file):  # noqa: PTH113
        return []
    lines = []
    for line in file.read_text("utf-8-sig", errors="surrogateescape").splitlines():
        with suppress(ValueError):  # git, too, passes over a pattern that is not valid.
            GitIgnoreSpec.from_lines([line])
            lines.append(line)
    found, whole = _IgnoreFile(base, lines), (shipped or base).relative_to(base)
    if any(found.ignores(base / part) for part in (whole, *whole.parents) if part.name):
        name = f"{whole.as_posix()}/"
        others = [line for line in lines if not GitIgnoreSpec.from_lines([line]).match_file(name)]
        return [_IgnoreFile(base, others)]
    return [found]
