"""Getting a learner to answer, for as long as the actor's patience lasts."""

import contextlib
import logging
import os
import time

from rollcast_actor.process.status import process_name
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_actor.runtime.options import ActorOptions
from rollcast_actor.transport.client import Declined, Disconnected, LearnerClient
from rollcast_actor.transport.discovery import AddressResolver, NoAddressError
from rollcast_actor.transport.endpoint import Endpoint, tls_of
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.errors import FinalError, UsageError
from rollcast_common.process.retries import backoff
from rollcast_common.wire.channel import check_token

log = logging.getLogger("rollcast.actor")

_LOOK_SECONDS = 1.0
# A learner that dies in the middle of a TLS handshake looks, once, like one that refuses it.
_SAME_TLS_PROBLEMS = 3


class Connector:
    def __init__(self, options: ActorOptions, curriculum: CurrentLesson) -> None:
        check_token(options.token)
        if tls := tls_of(options):
            tls.context()
        self._options = options
        self._curriculum = curriculum
        self._finder = AddressResolver(options.learner)
        self._last_address: str | None = None
        self._deadline = 0.0

    def dial(self, envs: int | None, redirect: str | None = None) -> LearnerClient:
        """A client that has been welcomed."""
        patience, place = self._options.give_up_seconds, self._finder.place
        self._deadline = time.monotonic() + patience
        attempts, said = 0, None
        problems: list[str] = []
        with HEARTBEAT:
            while True:
                try:
                    endpoint = Endpoint(redirect or self._find(), self._options)
                    return self._greet(endpoint, envs, follow=not redirect)
                except NoAddressError as error:
                    reason, news, redirect = str(error), "", None
                except Declined as away:
                    reason, news, redirect = str(away), f" It says: {away}.", away.address
                    self._deadline = time.monotonic() + patience
                    if redirect and not attempts:
                        attempts = 1
                        continue
                except Disconnected as lost:
                    reason, news, redirect = str(lost), "", None
                    problems = [*problems, p] if (p := endpoint.tls_problem(reason)) else []
                    if len(problems) == _SAME_TLS_PROBLEMS:
                        raise UsageError(
                            f"Cannot connect to the learner at {endpoint.address}. {problems[-1]}"
                        ) from None
                if time.monotonic() > self._deadline:
                    raise FinalError(
                        f"No learner has answered at {place} for {patience:g} s, so this actor "
                        f"gives up. --give-up-seconds sets how long it waits. Last: {reason}"
                    )
                if news != said:
                    said = news
                    log.info("Waiting for a learner at %s.%s", place, news)
                attempts += 1
                HEARTBEAT.setbacks += 1
                time.sleep(backoff(attempts, first=0.1, most=0.8))

    def _find(self) -> str:
        """While the run directory cannot be read, the last address is the best guess."""
        try:
            self._last_address = self._finder.find()
        except NoAddressError:
            if not self._last_address:
                raise
        return self._last_address

    def _greet(self, endpoint: Endpoint, envs: int | None, follow: bool) -> LearnerClient:
        """A machine that has vanished does not refuse, so keep an eye on the run directory."""
        with contextlib.ExitStack() as on_failure:
            client = on_failure.enter_context(
                contextlib.closing(LearnerClient(endpoint, self._curriculum))
            )
            client.hello(process_name(os.getpid()), self._options.env, envs)
            while not client.welcomed(_LOOK_SECONDS):
                if time.monotonic() > self._deadline or (
                    follow and self._find() != endpoint.address
                ):
                    raise NoAddressError(f"{endpoint.address} is silent")
            on_failure.pop_all()
        HEARTBEAT.address = endpoint.address
        return client
