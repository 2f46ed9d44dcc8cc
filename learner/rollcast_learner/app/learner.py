"""A learner from start to end: ports, signals, local actors, and an orderly exit."""

import _thread
import logging
import shlex
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Protocol, TypeAlias

import torch

from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import RollcastError, UsageError
from rollcast_common.process.machine import keep_freed_memory
from rollcast_common.process.signals import catch_stop_signals
from rollcast_common.user_code import references
from rollcast_common.wire import channel
from rollcast_learner.app.config.launch import Launch
from rollcast_learner.app.config.root import Config
from rollcast_learner.app.process import tuned_for_training
from rollcast_learner.app.restarts import FruitlessRestarts
from rollcast_learner.app.torchrun import join_ranks
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.metrics import describe_run
from rollcast_learner.reporting.prometheus import MetricsServer
from rollcast_learner.reporting.summary import Summary
from rollcast_learner.reporting.terminal import Terminal
from rollcast_learner.serving.messages import ActorDied
from rollcast_learner.serving.rpc.access import Access
from rollcast_learner.serving.rpc.server import Server
from rollcast_learner.training import hardware, limits
from rollcast_learner.training.ranks.group import SINGLE_RANK, RankGroup
from rollcast_learner.training.run import Run

log = logging.getLogger("rollcast")

_EXIT_SECONDS = 3
_EVERY_INTERFACE = ("0.0.0.0", "::")


class LocalActors(Protocol):
    def exit_status(self, spare: int = 0) -> int | None:
        """None while more than `spare` of them run."""

    def wait(self, seconds: float) -> int: ...

    def close(self) -> None: ...


OnDeath: TypeAlias = Callable[[str, str, bool], None]
"""Takes an actor's name, what became of it, and whether it is restarted."""
StartActors: TypeAlias = Callable[[str, str | None, OnDeath, Callable[[str], None]], LocalActors]
"""Starts actors on this machine, given the learner's address and token, and where to print."""


def run_learner(
    launch: Launch, start_actors: StartActors | None = None, spaces: dict[str, Spaces] | None = None
) -> Summary:
    """Train on the calling thread until the run stops. Raises `RollcastError` if it cannot."""
    if start_actors:
        return _run_rank(launch, SINGLE_RANK, start_actors, spaces or {})
    with join_ranks(launch) as (ranks, agreed):
        return _run_rank(agreed, ranks, None, {})


def _run_rank(
    launch: Launch, ranks: RankGroup, start_actors: StartActors | None, spaces: dict[str, Spaces]
) -> Summary:
    config, stats = launch.config, RunStats()
    access = Access(config, config, launch.token, launch.resume)
    default_port = 0 if start_actors else channel.DEFAULT_PORT
    keep_freed_memory()
    if config.ship:
        references.set_search_folders(config.ship.resolve())
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.enter_context(tuned_for_training())
        interrupted = stack.enter_context(catch_stop_signals(_log_stop))
        terminal = stack.enter_context(
            closing(Terminal(stats, config.debug, [access.token], silent=not ranks.is_leader))
        )
        # Ports come first, so that a start which fails leaves the run directory as it was.
        port = default_port if config.port is None else config.port
        server = stack.enter_context(closing(Server(config.host, port, access, bool(start_actors))))
        public = _public_address(config, server.port)
        metrics = (
            MetricsServer(stats, config.host, config.metrics_port) if ranks.is_leader else None
        )
        if metrics:
            stack.callback(metrics.close)
        run = stack.enter_context(
            closing(Run(config, stats, server.channel, terminal, bool(start_actors), ranks))
        )
        stack.enter_context(_keeping_errors(terminal))
        run.open(launch.resume, launch.force, spaces)

        if metrics:
            metrics.ready = True
        run.meet_ranks(public)
        server.start(run.fleet, partial(describe_run, stats))
        run.books.announce(public)
        if metrics:
            address = channel.join_address(config.host, server.port)
            log.info("Listening on %s. Metrics are at %s", address, metrics.url)
            _explain_access(access, public, config, terminal)
        else:
            log.info("Taking its share of the actors at %s.", public)
        actors, reached = None, limits.stop_reason(config, stats)
        places = hardware.count_local_actors(config) + config.eval.enabled
        restarts = FruitlessRestarts(
            stats.training, stats.traffic, places * config.supervision.restarts
        )
        if start_actors and (not reached or run.owes_evaluation(reached)):

            def on_death(name: str, cause: str, restarted: bool) -> None:
                server.channel.send(ActorDied(name, cause, restarted))
                if restarted:
                    restarts.add()

            started = start_actors(
                server.child_address, access.child_token, on_death, terminal.show
            )
            actors = stack.enter_context(closing(started))
        elif not start_actors and ranks.is_leader:
            log.info("Waiting for actors.")

        reason, summary = _train(run, config, stats, actors, restarts, interrupted)
        why, attended = limits.explain(reason, config), stats.fleet.actors > 0
        finished = reason != "interrupted"
        run.books.announce(None, why if finished else None)
        server.close(finished, why)
        if actors and finished:
            # They have been told, and need no signal in the middle of a step.
            actors.wait(_EXIT_SECONDS * attended)
        log.info("Stopped: %s.%s", why, _how_to_go_on(summary, bool(access.token)))
        return summary


def _train(
    run: Run,
    config: Config,
    stats: RunStats,
    actors: LocalActors | None,
    restarts: FruitlessRestarts,
    interrupted: threading.Event,
) -> tuple[str, Summary]:
    def too_few_actors() -> bool:
        """An evaluator alone can do nothing, and a round cannot do without anybody."""
        needed = config.actors if config.sync and config.actors else 1
        return (
            actors is not None
            and stats.fleet.actors - stats.fleet.evaluators < needed
            and actors.exit_status(spare=needed - 1 + stats.fleet.evaluators) is not None
        )

    try:
        reason = run.train(lambda: interrupted.is_set() or too_few_actors() or restarts.too_many)
    except Exception:
        with suppress(OSError, RollcastError):
            run.finish("failed")
        raise
    if actors and reason == "interrupted" and not interrupted.is_set():
        run.finish("failed")
        lines = stats.fleet.last_failure.splitlines()
        cause = " ".join(line.strip() for line in lines[:1] + lines[1:][-1:])
        if restarts.too_many:
            raise RollcastError(
                f"Actors were restarted {restarts.count} times, and nothing was trained on in "
                f"between. {cause}"
            )
        kind = UsageError if actors.exit_status(spare=sys.maxsize) == 2 else RollcastError
        raise kind(f"{'An' if config.sync else 'Every'} actor has ended for good. {cause}")
    if actors and interrupted.is_set() and run.owes_evaluation(reason):
        reason = "interrupted"
    return reason, run.finish(reason)


def _public_address(config: Config, port: int) -> str:
    """Where actors on other machines find the learner."""
    if config.advertise:
        return channel.parse_address(config.advertise, port)
    host = config.host
    if host in _EVERY_INTERFACE:
        host = socket.gethostname()
        # A container's name means nothing outside it. A certificate, though, is for a name.
        with suppress(OSError):
            if not config.tls.cert and not channel.is_loopback(ip := socket.gethostbyname(host)):
                host = ip
    return channel.join_address(host, port)


def _explain_access(access: Access, address: str, config: Config, terminal: Terminal) -> None:
    if access.exposed and not access.tls:
        log.info("Traffic is not encrypted. On a network that you do not trust, give --tls-cert.")
    if access.generated:
        command = access.actor_command(address) + " --trust-learner" * bool(config.ship)
        terminal.show(f"Actors need this token, which is shown only here:\n  {command}")


def _how_to_go_on(summary: Summary, token: bool) -> str:
    if summary.run_dir is None or summary.weights_sha256 is None:
        return ""
    limited = summary.stop_reason not in ("interrupted", "callback")
    flag = f" and a higher --{summary.stop_reason.replace('_', '-')}" * limited
    same_token = " Actors that are waiting need the same --token." * token
    folder = shlex.quote(str(summary.run_dir))
    return f" To go on, give --resume --run-dir {folder}{flag}.{same_token}"


@contextmanager
def _keeping_errors(terminal: Terminal) -> Iterator[None]:
    """They are printed only after the transcript is closed."""
    try:
        yield
    except Exception as error:
        text = f"error: {error}" if isinstance(error, RollcastError) else traceback.format_exc()
        terminal.show(text.rstrip(), on_screen=False)
        raise


def _log_stop(signal_name: str) -> None:
    # It logs from a thread of its own, since the signal may have cut into a line of the log.
    message = "Stopping at %s. Another Ctrl-C would not wait to save."
    _thread.start_new_thread(log.info, (message, signal_name))
