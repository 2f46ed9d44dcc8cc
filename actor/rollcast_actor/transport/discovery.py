"""Where the learner is: at a given address, or at the one in its run directory."""

import re
from pathlib import Path

from rollcast_actor.transport.client import RunFinished
from rollcast_common.errors import UsageError
from rollcast_common.storage.learner_file import LEARNER_FILE, LearnerInfo
from rollcast_common.storage.locations import Location, locate
from rollcast_common.wire.channel import parse_address


class NoAddressError(Exception):
    """There is no address just now. The message says why."""


class AddressResolver:
    def __init__(self, text: str) -> None:
        self._fixed: str | None = None
        self._file: Location
        if re.match(r"(https?|grpcs?|tcp)://", text, re.IGNORECASE):
            raise UsageError(f"Give the learner as host:port, without the scheme of {text!r}.")
        if "/" in text or "\\" in text or Path(text, LEARNER_FILE).is_file():
            run_dir = locate(text)
            self._file = (
                run_dir.absolute() if isinstance(run_dir, Path) else run_dir
            ) / LEARNER_FILE
            self.place = str(run_dir)
        else:
            self.place = self._fixed = parse_address(text)

    def find(self) -> str:
        """The address. Raises `RunFinished` if the run directory says that the run is over."""
        if self._fixed:
            return self._fixed
        try:
            presence = LearnerInfo.from_bytes(self._file.read_bytes())
        except FileNotFoundError:
            raise NoAddressError("no learner has used that run directory yet") from None
        except PermissionError as error:
            raise UsageError(f"Cannot read {self._file}: {error.strerror}.") from None
        except OSError as error:
            raise NoAddressError(error.strerror) from None
        if presence.finished:
            raise RunFinished(presence.finished)
        if not presence.address:
            raise NoAddressError("the run has no learner at the moment")
        return parse_address(presence.address)
