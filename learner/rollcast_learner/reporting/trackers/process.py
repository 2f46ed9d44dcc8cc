"""The learner's handle on the process that feeds a tracker."""

import dataclasses
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from rollcast_common.logs import log
from rollcast_learner.reporting.trackers import uploader
from rollcast_learner.reporting.trackers.base import TrackedRun

_LAST_UPLOAD_SECONDS, _LAST_TRY_SECONDS = 120, 20
# The user's own values of these count. The uploader does its own retries.
_VARIABLES = {
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_SILENT": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "OPENBLAS_NUM_THREADS": "1",
}


class TrackerProcess:
    """Nothing that happens to that process can hold up the learner until `finish`."""

    def __init__(self, run: TrackedRun) -> None:
        self._name, self._is_down = run.tracker, False
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", uploader.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_VARIABLES | dict(os.environ),
            start_new_session=True,  # A Ctrl-C reaches the learner alone.
            text=True,
        )
        self._told = threading.Event()
        self._relay = threading.Thread(target=self._talk, args=(run,), daemon=True)
        self._relay.start()

    def finish(self, stop_reason: str, policy: Path | None) -> None:
        """Waits a while for the last uploads."""
        limit = _LAST_TRY_SECONDS if self._is_down else _LAST_UPLOAD_SECONDS
        if self._told.wait(limit):
            self._send({"stop_reason": stop_reason, "policy": policy and str(policy)})
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(limit)
        if self._process.poll() != 0:
            log.warning(
                f"{self._name} may lack the end of this run. Once it can be reached, --resume "
                "sends the rest, without training any further than the limit."
            )

    def close(self) -> None:
        with suppress(psutil.Error):
            own = psutil.Process(self._process.pid) if self._process.poll() is None else None
            for process in [*own.children(recursive=True), own] if own else ():
                process.kill()
        self._process.wait()
        self._relay.join(1)
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def _talk(self, run: TrackedRun) -> None:
        self._send(dataclasses.asdict(run))
        self._told.set()
        assert self._process.stdout
        with self._process.stdout as lines:
            for level, text in map(json.loads, lines):
                self._is_down = level == "warning"
                (log.warning if self._is_down else log.info)("%s", text)

    def _send(self, message: dict[str, Any]) -> None:
        with suppress(OSError):  # It has died, as `finish` will tell.
            print(json.dumps(message), file=self._process.stdin, flush=True)
