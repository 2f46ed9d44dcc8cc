"""A learner from start to end: ports, signals, local actors, and an orderly exit."""

import logging
import secrets
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Protocol, TypeAlias

import torch

from rollcast_common import channel
from rollcast_common.errors import RollcastError, UsageError
from rollcast_common.machine import keep_freed_memory
from rollcast_common.spaces import Spaces
from rollcast_learner import limits
from rollcast_learner.config.launch import Launch
from rollcast_learner.reporting.prometheus import MetricsServer
from rollcast_learner.reporting.stats import Stats
from rollcast_learner.reporting.summary import Summary
from rollcast_learner.reporting.terminal import Terminal
from rollcast_learner.run import Run
from rollcast_learner.serving.server import Server

log = logging.getLogger("rollcast")

_EXIT_SECONDS = 3
_EVERY_INTERFACE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class LocalActors(Protocol):
    def exit_status(self, spare: int = 0) -> int | None:
        """None while more than `spare` of them run."""

    def wait(self, seconds: float) -> int: ...

    def close(self) -> None: ...


StartActors: TypeAlias = Callable[[str, str | None], LocalActors]
"""Starts actors on this machine, given the learner's address and token."""


def run_learner(
    launch: Launch, start_actors: StartActors | None = None, spaces: Spaces | None = None
) -> Summary:
    """Train on the calling thread until the run stops. Raises `RollcastError` if it cannot."""
    config, stats = launch.config, Stats()
    exposed = not channel.is_loopback(config.host)
    if exposed and launch.resume and not launch.token:
        raise UsageError(
            "Off loopback, --resume needs --token or ROLLCAST_TOKEN: none is ever stored, and a "
            "new one would lock out the actors that are waiting."
        )
    token = launch.token or (secrets.token_hex(16) if exposed else None)
    default_port = 0 if start_actors else channel.DEFAULT_PORT
    keep_freed_memory()
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        interrupted = stack.enter_context(_signals())
        terminal = stack.enter_context(closing(Terminal(stats, config.debug)))
        # Ports come first, so that a start which fails leaves the run directory as it was.
        port = default_port if config.port is None else config.port
        server = stack.enter_context(closing(Server(config.host, port, token)))
        metrics = stack.enter_context(
            closing(MetricsServer(stats, config.host, config.metrics_port))
        )
        run = stack.enter_context(closing(Run(config, stats, server, terminal, bool(start_actors))))
        run.open(launch.resume, launch.force, spaces)

        server.start(run.fleet)
        address = channel.join_address(config.host, server.port)
        log.info("Listening on %s. Metrics are at %s", address, metrics.url)
        if token != launch.token:
            host = socket.gethostname() if config.host in _EVERY_INTERFACE else config.host
            command = f"actor --learner {channel.join_address(host, server.port)} --token {token}"
            terminal.show(f"Actors need this token, which is shown only here:\n  {command}")
        actors = None
        if start_actors and not limits.stop_reason(config, stats):
            nearby = channel.join_address(
                _EVERY_INTERFACE.get(config.host, config.host), server.port
            )
            actors = stack.enter_context(closing(start_actors(nearby, token)))
        elif not start_actors:
            log.info("Waiting for actors.")

        def actors_gone() -> bool:
            """An evaluator alone can do nothing."""
            trainers = stats.actors - stats.evaluators
            return (
                actors is not None
                and not trainers
                and actors.exit_status(spare=stats.evaluators) is not None
            )

        try:
            reason = run.train(lambda: interrupted.is_set() or actors_gone())
        except Exception as error:
            log.error("The learner failed: %s", error, extra={"file_only": True})
            with suppress(OSError, RollcastError):
                run.finish("failed")
            raise
        failure = actors if reason == "interrupted" and not interrupted.is_set() else None
        summary = run.finish("failed" if failure else reason)
        if failure:
            raise _actors_failed(failure.exit_status(spare=1), run.fleet.last_failure)
        why, attended = limits.explain(reason, config), stats.actors > 0
        server.close(finished=reason != "interrupted", reason=why)
        if actors and reason != "interrupted" and attended:
            # They have been told, and need no signal in the middle of a step.
            actors.wait(_EXIT_SECONDS)
        log.info("Stopped: %s.%s", why, _how_to_go_on(summary, bool(token)))
        return summary


def _actors_failed(status: int | None, last_failure: str) -> RollcastError:
    lines = last_failure.splitlines()
    cause = (
        " ".join(lines[:1] + lines[1:][-1:]) or "None of them said why; it may have been killed."
    )
    return (UsageError if status == 2 else RollcastError)(f"Every actor has exited. {cause}")


def _how_to_go_on(summary: Summary, token: bool) -> str:
    if summary.run_dir is None or summary.weights_sha256 is None:
        return ""
    flag = "" if summary.stop_reason == "interrupted" else f" and a higher {summary.stop_reason}"
    same_token = " Actors that are waiting need the same --token." * token
    return f" To go on, give --resume --run-dir {summary.run_dir}{flag}.{same_token}"


@contextmanager
def _signals() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM sets the event. A second Ctrl-C ends the learner at once."""
    interrupted = threading.Event()

    def on_signal(number: int, _: object) -> None:
        if interrupted.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        interrupted.set()

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield interrupted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
