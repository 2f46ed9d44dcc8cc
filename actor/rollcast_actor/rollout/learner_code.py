"""Decides whether the actor may run the code that a learner names, and installs what it ships."""

import hashlib
import importlib
import os
import re
import shlex
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO

from rollcast_actor.adapters.registry import replace_env
from rollcast_actor.runtime.options import ActorOptions
from rollcast_actor.runtime.system import default_cache, make_once
from rollcast_common.data.limits import MAX_SHIPPED_BYTES, MAX_SHIPPED_FILES
from rollcast_common.envs.spec import EnvSpec, parse_wrappers
from rollcast_common.errors import ProtocolError, UsageError
from rollcast_common.logs import log
from rollcast_common.user_code.references import is_reference, split_entry
from rollcast_common.wire.handshake import Shipment

# Room for the archive's own entries, on top of files that do not compress.
_MAX_ARCHIVE_BYTES = MAX_SHIPPED_BYTES + 1024 * MAX_SHIPPED_FILES


def choose_env(offered: EnvSpec, options: ActorOptions, shipped: bool) -> EnvSpec:
    """Returns the env to build. Raises if that would run code from an untrusted learner."""
    spec = replace_env(offered, options.env) if options.env else offered
    from_learner = [
        *(wrapper.name for wrapper in parse_wrappers(spec.wrappers)),
        *(split_entry(entry)[0] for entry in spec.callbacks),
        spec.policy_of or "",
        *spec.scripts.values(),
        "" if options.env else spec.id,
    ]
    code = list(filter(is_reference, from_learner))
    if code and not options.trust_learner:
        own = f"with --env {shlex.quote(spec.id)}, or " if code == [spec.id] and not shipped else ""
        raise UsageError(
            f"The learner asks for {code[0]!r}, which means running code that it names. "
            f"Start the actor {own}with --trust-learner."
        )
    return spec


class ShippedCode:
    """Installs the shipped files, as the working directory and first on the import path."""

    def __init__(self, cache_dir: Path | None) -> None:
        self.current: Shipment | None = None
        self._cache_dir = cache_dir
        self._roots: list[str] = []
        self._previous_cwd = Path()

    def use(self, shipment: Shipment | None, fetch: Callable[[int], bytes]) -> None:
        """Switches to this shipment. `fetch` returns the piece of its archive at an offset."""
        self._uninstall()
        if shipment is None:
            return
        cache = (self._cache_dir or default_cache()).absolute() / "shipped"
        try:
            folder = _unpack_once(shipment, cache, fetch)
            self._previous_cwd = Path.cwd()
            os.chdir(folder)
        except OSError as error:
            raise UsageError(
                f"Cannot unpack the learner's files into {cache}: {error.strerror}. "
                "Choose another --cache-dir."
            ) from None
        # The folder may hold modules, or be a package itself.
        self.current, self._roots = shipment, [str(folder), str(folder.parent)]
        sys.path[:0] = self._roots
        importlib.invalidate_caches()
        log.info("Using the learner's files, in %s.", folder)

    def _uninstall(self) -> None:
        """Unloads the modules, since a restarted learner may ship newer ones by the same names."""
        if self.current is None:
            return
        root = self._roots[-1]
        # All are found before any goes, since a namespace package asks its parent where it lies.
        for name in [name for name, module in sys.modules.copy().items() if _lies_in(module, root)]:
            del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if not str(entry).startswith(root)]
        os.chdir(self._previous_cwd)
        importlib.invalidate_caches()  # A relative entry in `sys.path` would still lead there.
        self.current = None


def _lies_in(module: object, folder: str) -> bool:
    known = getattr(module, "__dict__", {})
    places = [known.get("__file__"), *(known.get("__path__") or [])]
    return any(str(place).startswith(folder) for place in places)


def _unpack_once(shipment: Shipment, cache: Path, fetch: Callable[[int], bytes]) -> Path:
    if not re.fullmatch("[0-9a-f]{64}", shipment.sha256) or shipment.size > _MAX_ARCHIVE_BYTES:
        raise ProtocolError("The learner's files have no valid checksum, or are over the limit.")

    def unpack(folder: Path) -> None:
        with tempfile.TemporaryFile(dir=cache) as file:
            while file.tell() < shipment.size and (piece := fetch(file.tell())):
                file.write(piece)
            file.seek(0)
            if hashlib.file_digest(file, "sha256").hexdigest() != shipment.sha256:
                raise ProtocolError("The learner's files do not match their checksum.")
            _extract(file, folder)

    make_once(target := cache / shipment.sha256, unpack)
    return next(p for p in target.iterdir() if p.is_dir() and p.name != "__pycache__")


def _extract(file: IO[bytes], folder: Path) -> None:
    """Extracts plain files only, so that no link can lead out of the folder."""
    try:
        with zipfile.ZipFile(file) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            size = sum(entry.file_size for entry in entries)
            if len(entries) > MAX_SHIPPED_FILES or size > MAX_SHIPPED_BYTES:
                raise ProtocolError("The learner's files are over the limit once unpacked.")
            paths = [entry.filename.split("/") for entry in entries]
            if len({parts[0] for parts in paths}) != 1 or not all(map(_stays_inside, paths)):
                raise ProtocolError("The learner's files do not all lie inside one folder.")
            for entry in entries:
                executable = entry.external_attr >> 16 & 0o100
                Path(archive.extract(entry, folder)).chmod(0o755 if executable else 0o644)
    except (zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        raise ProtocolError(f"The learner's files are not a zip archive: {error}.") from None


def _stays_inside(parts: list[str]) -> bool:
    return len(parts) > 1 and all(
        part not in ("", ".", "..") and "\\" not in part for part in parts
    )
