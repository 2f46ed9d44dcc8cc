"""Finds the runs in a folder, and reads their settings and the whole lines of their records."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from rollcast_common.errors import UsageError, redaction
from rollcast_common.storage.locations import Location, locate, wrap_os_errors
from rollcast_common.user_code.values import as_json_had_it
from rollcast_learner.core.config import yaml_text
from rollcast_learner.core.config.dotted import dotted_items
from rollcast_learner.core.run_files import CONFIG_FILE, STARTS_FILE

Runs: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

# These settings make no difference to what is learned.
_IRRELEVANT_KEYS = (
    *("run_dir", "host", "port", "advertise", "metrics_port", "report_seconds", "debug"),
    *("checkpoint", "storage", "supervision", "tls", "tracker"),
)
# `--runs` has its runs one level down, and a sweep two.
_DEEPEST = 3


def find_runs(given: Runs) -> list[Location]:
    """Returns each run that is named, or that lies in a local folder which is."""
    places = [given] if isinstance(given, str | os.PathLike) else given
    found = {str(run): run for place in places for run in _runs_in(locate(place), _DEEPEST, True)}
    if not found:
        raise UsageError("Give at least one run.")
    return list(found.values())


def read_settings(run: Location) -> dict[str, Any]:
    """Returns a run's settings by their dotted keys. Its secrets are hidden from then on."""
    with wrap_os_errors(f"Cannot read {run}"):
        settings = as_json_had_it(yaml_text.read_file(run / CONFIG_FILE)[0])
    redaction.remember(redaction.find_secrets(settings))
    return dict(dotted_items({k: v for k, v in settings.items() if k not in _IRRELEVANT_KEYS}))


def whole_lines(path: Location) -> Iterator[str]:
    with path.open("rb") if isinstance(path, Path) else tempfile.TemporaryFile() as file:
        if not isinstance(path, Path):
            path.download(file)
            file.seek(0)
        for line in file:
            # A running learner may be in the middle of a line.
            if line.endswith(b"\n") and not line.isspace():
                yield line.decode(errors="replace").lstrip("\ufeff")


def _runs_in(place: Location, depth: int, named: bool = False) -> list[Location]:
    with wrap_os_errors(f"Cannot read {place}"):
        inner: list[Location] = []
        if isinstance(place, Path) and depth and not (place / STARTS_FILE).is_file():
            folders = sorted(path for path in place.glob("[!.]*") if path.is_dir())
            inner = [run for folder in folders for run in _runs_in(folder, depth - 1)]
        # A sweep's folder may hold the user's own config.yaml.
        if not inner and (place / CONFIG_FILE).is_file():
            return [place]
    if named and not inner:
        raise UsageError(f"{place} is not a run directory, and holds none.")
    return inner
