"""A lease is the right to write a run in a bucket. It is held by conditional writes of a file.

No two clocks are compared. A new learner times for itself how long the file stays unchanged.
"""

import secrets
import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rollcast_common.errors import RollcastError, RunInUseError, UsageError
from rollcast_common.logs import log
from rollcast_common.storage.learner_file import LEARNER_FILE, LearnerInfo
from rollcast_common.storage.locations import BucketPath, ConflictError

_RENEWALS_PER_LEASE = 4
_NO_SUCH_TAG = f'"{0:032}"'


class LeaseLostError(RollcastError):
    """Another learner has taken the run over, and this one must write nothing more."""


class Lease:
    def __init__(self, run_dir: BucketPath, seconds: float) -> None:
        """Takes the lease. If a dead learner has it, this waits for it to run out."""
        self.lost: LeaseLostError | None = None
        self._run_dir = run_dir
        self._file = run_dir / LEARNER_FILE
        self._seconds = seconds
        self._holder = secrets.token_hex(8)
        self._lock = threading.Lock()
        self._released = threading.Event()
        self._tag: str | None = None
        self._renewed = (0.0, 0.0)
        self._info = LearnerInfo()
        self._before: LearnerInfo | None = None
        self._acquire()
        try:
            self._check_conditions()
        except (OSError, UsageError):
            self._undo()
            raise
        threading.Thread(target=self._renew_continually, name="lease", daemon=True).start()

    def confirm(self) -> None:
        """Raises if the lease is half over and cannot be renewed. Call it before each write."""
        if self._released.is_set():
            raise LeaseLostError(f"The lease of {self._run_dir} has been given up.")
        # The monotonic clock stands still while a machine sleeps, and the other may be set back.
        age = max(time.monotonic() - self._renewed[0], time.time() - self._renewed[1])
        if self.lost or age > self._seconds / 2:
            self.renew()

    def renew(self, **changes: Any) -> None:
        """Changes fields of the file. If the store is down, they go with the next renewal."""
        with self._lock:
            self._info = replace(self._info, **changes)
            while not self.lost:
                with suppress(ConflictError, FileNotFoundError):
                    return self._write()
                # A write that seemed to fail may have gone through, and changed the tag.
                found, self._tag = self._read()
                if self._tag and found.holder != self._holder:
                    self.lost = LeaseLostError(
                        f"Another learner has taken over {self._run_dir}, since this one did not "
                        f"renew its lease for {self._seconds:g} s. It stops, and saves nothing."
                    )
            raise self.lost

    def release(self, unused: bool = False) -> None:
        """Lets the next learner start at once. An `unused` lease leaves no trace."""
        self._released.set()
        with suppress(OSError, LeaseLostError):
            if not unused:
                self.renew(holder=None, address=None)
                return
            self.renew()  # It raises if the file has become another learner's.
            with self._lock:
                self.lost = LeaseLostError(f"The lease of {self._run_dir} has been given up.")
                self._undo()

    def _acquire(self) -> None:
        watched, since = None, 0.0
        while True:
            found, self._tag = self._read()
            if found.holder not in (None, self._holder):
                if watched is None:
                    watched, since = self._tag, time.monotonic()
                    log.info(
                        f"{self._run_dir} is leased. Waiting up to {found.lease_seconds:g} s to "
                        "see whether that learner is alive."
                    )
                if self._tag != watched:
                    raise RunInUseError(
                        f"Another learner is using {self._run_dir}. Choose another --run-dir."
                    )
                if (left := since + found.lease_seconds - time.monotonic()) > 0:
                    time.sleep(min(left, 0.5))
                    continue
                log.info("Its lease has run out, so this learner takes over.")
            self._before = found if self._tag else None
            self._info = LearnerInfo(None, found.finished, self._holder, self._seconds)
            with suppress(ConflictError):
                return self._write()

    def _check_conditions(self) -> None:
        """Refuses a store that ignores conditions, since it would give every learner the lease."""
        for header, tag in (("If-Match", _NO_SUCH_TAG), ("If-None-Match", None)):
            try:
                self._file.replace(self._info.to_bytes(), tag)
            except ConflictError:
                # MinIO closes the connection on which it has refused a write. The client would not
                # repeat the next write on a new one, but it does repeat a read.
                self._read()
            else:
                raise UsageError(
                    f"The store of {self._run_dir} ignores {header}, so two learners could "
                    "write the run at once. Use a store with conditional writes, or a folder."
                )

    def _undo(self) -> None:
        with suppress(OSError):
            if self._before is None:
                self._run_dir.delete([LEARNER_FILE])
            else:
                self._file.upload(self._before.to_bytes())

    def _renew_continually(self) -> None:
        while not (self._released.wait(self._seconds / _RENEWALS_PER_LEASE) or self.lost):
            with suppress(OSError, LeaseLostError):  # An outage shows where saves fail.
                self.renew()

    def _read(self) -> tuple[LearnerInfo, str | None]:
        try:
            content, tag = self._file.read_tagged()
        except FileNotFoundError:
            return LearnerInfo(), None
        return LearnerInfo.from_bytes(content), tag

    def _write(self) -> None:
        began = time.monotonic(), time.time()
        self._info = replace(self._info, renewals=self._info.renewals + 1)
        self._tag = self._file.replace(self._info.to_bytes(), self._tag)
        self._renewed = began
