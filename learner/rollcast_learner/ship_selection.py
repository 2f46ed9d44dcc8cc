"""Chooses the files that `--ship` sends, and says why each of the others stays behind."""

import glob
import os
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from rollcast_common.errors import UsageError
from rollcast_learner.checkpoints.directory import STARTS_FILE

# A folder that holds one of these is a virtual environment or a run.
_MARKERS = ("pyvenv.cfg", STARTS_FILE)
_GIT_SECONDS = 5


@dataclass(frozen=True)
class _IgnoreFile:
    base: Path
    """The folder that its patterns are relative to."""
    spec: GitIgnoreSpec


class Selection:
    """Iterating yields the files to send, in a fixed order, and fills `withheld`."""

    def __init__(self, folder: Path, named: Iterable[Path], secret: Path | None) -> None:
        """A `named` file, or the content of a `named` folder, goes even if private or ignored."""
        self.withheld: dict[Path, str] = {}
        """What the user might have expected to go, with the reason why it stays."""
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
            if not wanted and (path.name.startswith(".") or _is_generated(path)):
                continue
            if path.is_symlink():
                self.withheld[path] = "a link"
                continue
            named = all_named or path in self._named
            reason = None if named else inherited or _why_withheld(path, ignores)
            if path.is_dir() and (wanted or not reason):
                hidden = not named and (path.name.startswith(".") or _is_generated(path))
                yield from self._walk(path, ignores, named, "not named" if hidden else reason)
            elif reason:
                self.withheld[path] = reason
            elif path.is_file():
                yield path


def expand(folder: Path, patterns: Iterable[str]) -> Iterator[Path]:
    """The paths in the folder that `ship_also` names."""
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


def _is_generated(path: Path) -> bool:
    return any(os.path.lexists(path / marker) for marker in _MARKERS)


def _why_withheld(path: Path, ignores: list[_IgnoreFile]) -> str | None:
    if sys.platform != "win32" and not path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH):
        return "private"
    for ignore in reversed(ignores):  # The nearest file that has a matching pattern decides.
        name = path.relative_to(ignore.base).as_posix() + "/" * path.is_dir()
        if (ignored := ignore.spec.check_file(name).include) is not None:
            return "ignored by git" if ignored else None
    return None


def _ignore_files_above(folder: Path) -> list[_IgnoreFile]:
    """Those of the repository that holds the folder, outermost first."""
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
    """Patterns that ignore the whole `shipped` folder do not count, since the user named it."""
    if not os.path.isfile(file):  # noqa: PTH113
        return []
    whole = f"{shipped.relative_to(base).as_posix()}/" if shipped and shipped != base else None
    lines = []
    for line in file.read_text("utf-8-sig", errors="surrogateescape").splitlines():
        with suppress(ValueError):  # git, too, passes over a pattern that is not valid.
            alone = GitIgnoreSpec.from_lines([line])
            if not (whole and alone.match_file(whole)):
                lines.append(line)
    return [_IgnoreFile(base, GitIgnoreSpec.from_lines(lines))]
