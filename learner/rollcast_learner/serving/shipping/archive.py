"""Packs the shipped folder into an archive, and renames the env's code to match."""

import dataclasses
import hashlib
import io
import logging
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from rollcast_common.data.limits import MAX_SHIPPED_BYTES, MAX_SHIPPED_FILES
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError, printable
from rollcast_common.user_code import references
from rollcast_common.wire.handshake import Shipment
from rollcast_learner.core.config.task import TaskConfig
from rollcast_learner.serving.shipping.selection import FileSelection, expand

log = logging.getLogger("rollcast")

_CHUNK_BYTES = 4 << 20
_NAMES_ON_SCREEN = 30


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
        selection = FileSelection(folder, named, secret and secret.resolve())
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
        named = [*expand(folder, config.ship_also), *_code_files(config, folder)]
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
    )


def _code_files(config: TaskConfig, folder: Path) -> Iterator[Path]:
    """Yields the files that hold the config's env, wrappers and callbacks."""
    for entry in [config.env.id, config.policy_of, *config.env.wrappers, *config.callbacks]:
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
