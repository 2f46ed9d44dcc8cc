"""Finds the learner, and retries until it answers or the actor gives up."""

import contextlib
import re
import time
from pathlib import Path

from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_actor.runtime.options import ActorOptions
from rollcast_actor.transport.client import Declined, LearnerClient, RunFinished
from rollcast_actor.transport.endpoint import Endpoint, tls_of
from rollcast_actor.transport.stream import Disconnected
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.errors import FinalError, UsageError
from rollcast_common.logs import log
from rollcast_common.process.retries import backoff
from rollcast_common.storage.learner_file import LEARNER_FILE, LearnerInfo
from rollcast_common.storage.locations import Location, locate
from rollcast_common.wire.channel import check_token, parse_address

_POLL_SECONDS = 1.0
# A learner that dies in the middle of a TLS handshake looks, once, like one that refuses it.
_SAME_TLS_PROBLEMS = 3


class NoAddressError(Exception):
    """There is no address just now. The message says why."""


class AddressResolver:
    """Gives the learner's address, which is either fixed or read from its run directory."""

    def __init__(self, text: str) -> None:
        self._fixed: str | None = None
        self._file: Location
        if re.match(r"(https?|grpcs?|tcp)://", text, re.IGNORECASE):
            raise UsageError(f"Give the learner as host:port, without the scheme of {text!r}.")
        if "/" in text or "\\" in text or Path(text, LEARNER_FILE).is_file():
            run_dir = locate(text)
            folder = run_dir.absolute() if isinstance(run_dir, Path) else run_dir
            self._file = folder / LEARNER_FILE
            self.location = str(run_dir)
        else:
            self.location = self._fixed = parse_address(text)

    def resolve(self) -> str:
        """Returns the address. Raises `RunFinished` if the run directory says that it is over."""
        if self._fixed:
            return self._fixed
        try:
            info = LearnerInfo.from_bytes(self._file.read_bytes())
        except FileNotFoundError:
            raise NoAddressError("no learner has used that run directory yet") from None
        except PermissionError as error:
            raise UsageError(f"Cannot read {self._file}: {error.strerror}.") from None
        except OSError as error:
            raise NoAddressError(error.strerror) from None
        if info.finished:
            raise RunFinished(info.finished)
        if not info.address:
            raise NoAddressError("the run has no learner at the moment")
        return parse_address(info.address)


class Connector:
    def __init__(self, options: ActorOptions, curriculum: CurrentLesson) -> None:
        check_token(options.token)
        if tls := tls_of(options):
            tls.context()
        self._options = options
        self._curriculum = curriculum
        self._first_env_index: int | None = None
        self._resolver = AddressResolver(options.learner)
        self._last_address: str | None = None
        self._deadline = 0.0

    def connect(self, envs: int | None, redirect: str | None = None) -> LearnerClient:
        """Returns a client that a learner has welcomed."""
        timeout, location = self._options.give_up_seconds, self._resolver.location
        self._deadline = time.monotonic() + timeout
        attempts, logged = 0, None
        problems: list[str] = []
        with HEARTBEAT:
            while True:
                try:
                    endpoint = Endpoint(redirect or self._resolve(), self._options)
                    return self._handshake(endpoint, envs, follow=not redirect)
                except NoAddressError as error:
                    reason, detail, redirect = str(error), "", None
                except Declined as declined:
                    reason, redirect = str(declined), declined.address
                    detail = f" It says: {reason}."
                    self._deadline = time.monotonic() + timeout
                    if redirect and not attempts:
                        attempts = 1
                        continue
                except Disconnected as lost:
                    reason, detail, redirect = str(lost), "", None
                    problems = [*problems, p] if (p := endpoint.tls_problem(reason)) else []
                    if len(problems) == _SAME_TLS_PROBLEMS:
                        raise UsageError(
                            f"Cannot connect to the learner at {endpoint.address}. {problems[-1]}"
                        ) from None
                if time.monotonic() > self._deadline:
                    raise FinalError(
                        f"No learner has answered at {location} for {timeout:g} s, so this actor "
                        f"gives up. --give-up-seconds sets how long it waits. Last: {reason}"
                    )
                if detail != logged:
                    logged = detail
                    log.info("Waiting for a learner at %s.%s", location, detail)
                attempts += 1
                HEARTBEAT.failures += 1
                time.sleep(backoff(attempts, first=0.1, most=0.8))

    def _resolve(self) -> str:
        """Returns the address, or the last one while the run directory cannot be read."""
        try:
            self._last_address = self._resolver.resolve()
        except NoAddressError:
            if not self._last_address:
                raise
        return self._last_address

    def _handshake(self, endpoint: Endpoint, envs: int | None, follow: bool) -> LearnerClient:
        """With `follow`, gives up on a silent learner once the run directory names another."""
        with contextlib.ExitStack() as on_failure:
            client = LearnerClient(endpoint, self._curriculum)
            on_failure.callback(client.close)
            client.hello(self._options, envs, self._first_env_index)
            while not client.await_welcome(_POLL_SECONDS):
                late = time.monotonic() > self._deadline
                if late or (follow and self._resolve() != endpoint.address):
                    raise NoAddressError(f"{endpoint.address} is silent")
            on_failure.pop_all()
        HEARTBEAT.learner_address = endpoint.address
        self._first_env_index = client.welcome.first_env_index
        return client
