"""Makes cached folders, which the actors of one machine share."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path


def default_cache() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return Path(base or Path.home() / ".cache", "rollcast")


def make_once(target: Path, fill: Callable[[Path], None]) -> None:
    """Creates `target` unless it exists, by having `fill` fill a folder that is then renamed."""
    if target.is_dir():
        return
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
        (partial := Path(scratch, "whole")).mkdir(mode=0o700)
        fill(partial)
        try:
            partial.rename(target)
        except OSError:
            if not target.is_dir():  # Otherwise another actor was quicker.
                raise
