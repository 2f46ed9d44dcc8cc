"""A run directory in a bucket. The run writes to a local copy, so an outage never holds it up."""

import shutil
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from rollcast_common.errors import RollcastError
from rollcast_common.logs import LogThrottle, log
from rollcast_common.process.retries import backoff
from rollcast_common.storage.locations import BucketPath, wrap_os_errors
from rollcast_learner.core import run_files
from rollcast_learner.core.stats import SaveStats
from rollcast_learner.storage.config import StorageConfig
from rollcast_learner.storage.directory import RunDirectory, check_occupancy
from rollcast_learner.storage.format import MANIFEST
from rollcast_learner.storage.lease import Lease, LeaseLostError
from rollcast_learner.storage.mirror import Mirror, copy_prefix

_PUSH_SECONDS = 30
_NOT_DOWNLOADED = (run_files.TENSORBOARD, run_files.VIDEOS, run_files.SET_ASIDE)


def _list_remote_files(remote: BucketPath) -> list[str]:
    """Asks for Rollcast's own names only, since the prefix may hold any number of other objects."""
    inner = [f"{f}/{name}" for f in run_files.RUN_FOLDERS for name in (remote / f).walk_files()]
    return [name for name in run_files.RUN_FILES if (remote / name).is_file()] + [
        *filter(run_files.is_run_file, inner)
    ]


class BucketDirectory(RunDirectory):
    """Holds the bucket's lease, and uploads the local copy from a thread of its own."""

    def __init__(
        self, remote: BucketPath, config: StorageConfig, stats: SaveStats, resume: bool, force: bool
    ) -> None:
        with wrap_os_errors(f"Cannot use {remote} as the run directory"), ExitStack() as on_failure:
            # Taking the lease is a write, which a start that is refused should not make.
            check_occupancy(remote, _list_remote_files(remote), resume, force)
            self._lease = Lease(remote, config.lease_seconds)
            on_failure.callback(self._lease.release, unused=True)
            self._names = _list_remote_files(remote)
            super().__init__(Path(tempfile.mkdtemp(prefix=copy_prefix(remote))), stats)
            on_failure.pop_all()
        self.location = self._remote = remote
        self._retry_seconds = config.retry_seconds
        self._mirror = Mirror(self.path, remote, self._lease.confirm)
        self._thread = threading.Thread(target=self._upload_continually, name="upload", daemon=True)
        self._wake, self._stop = threading.Event(), threading.Event()
        self._throttle = LogThrottle()
        self._failures = 0
        self._unsent = self._recovered = False
        """`_unsent` is True while the local copy has a checkpoint that the bucket may lack."""

    @property
    def holds_run(self) -> bool:
        return bool(self._names)

    def check(self, resume: bool, force: bool) -> None:
        with wrap_os_errors(f"Cannot read {self.location}"):
            check_occupancy(self._remote, self._names, resume, force)
            needed = (name for name in self._names if not name.startswith(_NOT_DOWNLOADED))
            self._mirror.fetch(needed if resume else ())
            self._recovered = resume and self._mirror.recover()

    def clear(self) -> None:
        # Manifests go first, so that if this is cut off, what is left cannot be resumed.
        with wrap_os_errors(f"Cannot clear {self.location}"):
            self._lease.confirm()
            self._remote.delete([name for name in self._names if name.endswith(MANIFEST)])
            self._remote.delete([name for name in self._names if name != run_files.STARTS_FILE])

    def begin(self) -> None:
        self._begun = True
        with wrap_os_errors(f"Cannot write to {self.location}"):
            self._lease.renew(finished=None)
            # From here on, the next learner takes this copy for the run's latest.
            self._unsent = self._recovered
            self._mirror.push(everything=True)
        self._unsent = False
        self._mirror.remove_abandoned()
        self._thread.start()

    def announce(self, address: str | None, finished: str | None = None) -> None:
        with suppress(OSError):
            self._lease.renew(address=address, finished=finished)

    def on_file_written(self) -> None:
        self._wake.set()

    def on_checkpoint_written(self) -> None:
        self._unsent = True
        self._mark_saved()
        self._wake.set()

    def raise_if_lost(self) -> None:
        if self._lease.lost:
            raise self._lease.lost

    def flush(self) -> None:
        self._stop.set()
        self._wake.set()
        self._thread.join()
        deadline, attempts = time.monotonic() + self._retry_seconds, 0
        while not self._push(everything=True):
            if time.monotonic() > deadline:
                raise RollcastError(f"The last checkpoint could not be saved in {self.location}.")
            if not attempts:
                log.warning("Trying for up to %g s. Two Ctrl-Cs give up.", self._retry_seconds)
            attempts += 1
            time.sleep(backoff(attempts, first=0.5, most=4))
        self._unsent = False

    def close(self) -> None:
        flushed = self._stop.is_set() and not (self._unsent or self._failures)
        self._stop.set()
        self._wake.set()
        if flushed:  # Only the log's last lines are left.
            with suppress(OSError, LeaseLostError):
                self._mirror.push(everything=False)
        self._lease.release(unused=not self._begun)
        super().close()
        if self._unsent and not self._lease.lost:
            log.warning(
                f"What {self.location} may lack is in {self.path}. A --resume on this machine "
                "takes it from there."
            )
        else:
            shutil.rmtree(self.path, ignore_errors=True)

    def _upload_continually(self) -> None:
        with suppress(LeaseLostError):
            while True:
                pause = backoff(self._failures, 0.5, most=4) if self._failures else _PUSH_SECONDS
                (self._stop if self._failures else self._wake).wait(pause)
                self._wake.clear()
                if self._stop.is_set():
                    return
                self._push(everything=False)

    def _push(self, everything: bool) -> bool:
        began = time.monotonic()
        try:
            if self._mirror.push(everything):
                self.stats.saved_at = began
        except OSError as error:
            self._failures += 1
            self.stats.upload_failures += 1
            self._throttle.warn(
                error.errno,
                f"Could not save to {self.location}: {error.strerror}. It will be tried again.",
            )
            return False
        if self._failures:
            self._failures, self._throttle = 0, LogThrottle()
            log.info("%s is up to date again.", self.location)
        return True
