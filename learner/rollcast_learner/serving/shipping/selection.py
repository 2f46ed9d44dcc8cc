"""Chooses the files that `--ship` sends, and says why each of the others stays behind."""

import glob
import os
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from rollcast_common.errors import UsageError
from rollcast_learner.core.run_files import STARTS_FILE

# A folder that holds one of these is a virtual environment or a run.
_MARKERS = ("pyvenv.cfg", STARTS_FILE)
_GIT_SECONDS = 5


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


class FileSelection:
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


def _is_generated(path: Path) -> bool:
    return any(os.path.lexists(path / marker) for marker in _MARKERS)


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
