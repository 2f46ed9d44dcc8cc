"""`--ship DIR`: the user's env code and files, as one archive for the actors."""

import dataclasses
import hashlib
import io
import logging
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from rollcast_common import references
from rollcast_common.bounds import MAX_SHIPPED_BYTES, MAX_SHIPPED_FILES
from rollcast_common.errors import UsageError
from rollcast_common.handshake import EnvSpec, Shipment
from rollcast_learner.checkpoints.directory import STARTS_FILE
from rollcast_learner.config.casting import env_spec
from rollcast_learner.config.run import Config

log = logging.getLogger("rollcast")

_CHUNK_BYTES = 4 << 20
# A folder that holds one of these is a virtual environment or a run.
_MARKERS = ("pyvenv.cfg", STARTS_FILE)


class Parcel:
    """The same files always make the same archive, so actors fetch it once for good."""

    def __init__(self, folder: Path, secret: Path | None = None) -> None:
        """`secret` is a file that must stay behind."""
        self._folder = folder = folder.resolve()
        if not (folder.is_dir() and folder.name):
            raise UsageError(f"--ship takes a folder, and {folder} is none.")
        self._paths: set[Path] = set()
        buffer, total, count = io.BytesIO(), 0, 0
        try:
            with zipfile.ZipFile(buffer, "w") as archive:
                for count, path in enumerate(_files(folder, secret and secret.resolve()), 1):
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
        if not count:
            raise UsageError(f"There is nothing to ship in {folder}.")
        self._archive = buffer.getvalue()
        self.shipment = Shipment(hashlib.sha256(self._archive).hexdigest(), len(self._archive))
        log.info("Shipping %d file(s) of %s, in %s bytes.", count, folder, f"{buffer.tell():,}")

    def chunk(self, offset: int) -> bytes:
        return self._archive[offset : offset + _CHUNK_BYTES]

    def relocate(self, spec: EnvSpec) -> EnvSpec:
        return _relocate(spec, self._folder, Path.cwd(), self._paths.__contains__)


@contextmanager
def as_shipped(config: Config, home: Path) -> Iterator[EnvSpec | None]:
    """The run's env, while this process stands where an actor would. `home` is the learner's."""
    spec = env_spec(config)
    homes = [h for h in (Path.cwd(), home) if config.ship and (h / config.ship).is_dir()]
    if not (spec and homes and config.ship):
        yield spec
        return
    folder = (homes[0] / config.ship).resolve()
    references.also_look_in(homes[0], folder, folder.parent)
    with chdir(folder):
        yield _relocate(spec, folder, homes[0], Path.is_file)


def _relocate(spec: EnvSpec, folder: Path, home: Path, exists: Callable[[Path], bool]) -> EnvSpec:
    """Name the code that lies in `folder` relative to it."""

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


def _files(folder: Path, secret: Path | None) -> Iterator[Path]:
    """Hidden files stay behind, since that is where credentials are kept."""
    for name in sorted(os.listdir(folder)):  # noqa: PTH208
        path = folder / name
        if name.startswith(".") or name == "__pycache__" or path == secret:
            continue
        if path.is_symlink():
            log.warning("%s is a link, and is not shipped.", path)
        elif path.is_file():
            yield path
        elif path.is_dir() and not any((path / marker).exists() for marker in _MARKERS):
            yield from _files(path, secret)
