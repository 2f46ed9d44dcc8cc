"""Runs a learner from start to end: its port, its signals, its local actors and its exit."""

import queue
import shlex
import socket
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import RollcastError
from rollcast_common.logs import log
from rollcast_common.process.signals import catch_stop_signals
from rollcast_common.user_code import references
from rollcast_common.wire import channel
from rollcast_learner.app.config.launch import Launch
from rollcast_learner.app.config.root import Config
from rollcast_learner.app.local_actors import LocalActors, StartActors
from rollcast_learner.app.process import tuned_for_training
from rollcast_learner.app.run import FollowerRun, LeaderRun, Run
from rollcast_learner.app.torchrun import join_ranks
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.summary import Summary
from rollcast_learner.reporting.terminal import Terminal
from rollcast_learner.serving.rpc.server import Access, Server
from rollcast_learner.training.ranks import SINGLE_RANK, RankGroup
from rollcast_learner.training.watchers import stopping
from rollcast_learner.training.watchers.evaluation import needs_final_evaluation

_EXIT_SECONDS = 3
_EVERY_INTERFACE = ("0.0.0.0", "::")


def run_learner(
    launch: Launch, start_actors: StartActors | None = None, spaces: dict[str, Spaces] | None = None
) -> Summary:
    """Trains on the calling thread until the run stops. Raises `RollcastError` if it cannot.

    `spaces` are those of the env's agent types, if the caller has built the env.
    """
    if start_actors:
        return _run_rank(launch, SINGLE_RANK, start_actors, spaces or {})
    with join_ranks(launch) as (ranks, agreed):
        return _run_rank(agreed, ranks, None, {})


def _run_rank(
    launch: Launch, ranks: RankGroup, start_actors: StartActors | None, spaces: dict[str, Spaces]
) -> Summary:
    config, stats, local = launch.config, RunStats(), start_actors is not None
    kind, silent = (LeaderRun, False) if ranks.is_leader else (FollowerRun, True)
    access = Access(config, config, launch.token, launch.resume)
    default_port = 0 if local else channel.DEFAULT_PORT
    if config.ship:
        references.set_search_folders(config.ship.resolve())
    with ExitStack() as stack:
        stack.enter_context(tuned_for_training())
        interrupted = stack.enter_context(_catching_stop_signals())
        terminal = stack.enter_context(
            closing(Terminal(stats, config.debug, [access.token], silent))
        )
        # Ports come first, so that a start which fails leaves the run directory as it was.
        port = default_port if config.port is None else config.port
        server = stack.enter_context(closing(Server(config.host, port, access, local)))
        public = _public_address(config, server.port)
        run = kind(launch, ranks, server, public, terminal, stats, local, interrupted.is_set)
        stack.callback(run.close)
        stack.enter_context(_logging_errors(terminal))

        def start_needed_actors() -> LocalActors | None:
            reached = stopping.stop_reason(config, stats)
            is_over = reached and not needs_final_evaluation(config, stats, reached)
            if not start_actors or is_over or not (config.needs_actors or config.eval.enabled):
                return None
            actors = LocalActors(start_actors, config, server, access.child_token, terminal, stats)
            stack.callback(actors.processes.close)
            return actors

        # Actors start up while the model is built. A resume must first see whether any is needed.
        actors = None if launch.resume else start_needed_actors()
        run.start(spaces, access)
        if launch.resume:
            actors = start_needed_actors()
        if actors:
            assert isinstance(run, LeaderRun)
            run.evaluations.add_local_actor = actors.processes.add_worker
        reason = _train(run, actors, interrupted)
        if actors and interrupted.is_set() and needs_final_evaluation(config, stats, reason):
            reason = "interrupted"

        why, finished = stopping.explain(reason, config), reason != "interrupted"
        summary = run.finish(reason, why if finished else None)
        connected = stats.fleet.actors > 0
        server.close(finished, why)
        if actors and finished:
            # They have been told to stop, and need no signal in the middle of a step.
            actors.processes.wait(_EXIT_SECONDS if connected else 0)
        log.info("Stopped: %s.%s", why, _how_to_go_on(summary, bool(access.token)))
        run.conclude(reason)
        return summary


def _train(run: Run, actors: LocalActors | None, interrupted: threading.Event) -> str:
    """Returns the stop reason. If the run fails, it first saves what can be saved."""
    try:
        reason = run.loop.run(lambda: interrupted.is_set() or bool(actors and actors.have_failed()))
        if actors and reason == "interrupted" and not interrupted.is_set():
            raise actors.failure()
    except Exception:
        with suppress(OSError, RollcastError):
            run.finish("failed")
        with suppress(RollcastError):
            run.conclude("failed")
        raise
    return reason


def _public_address(config: Config, port: int) -> str:
    """Returns the address at which actors on other machines find the learner."""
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


def _how_to_go_on(summary: Summary, token: bool) -> str:
    if summary.run_dir is None or summary.weights_sha256 is None:
        return ""
    limited = summary.stop_reason not in ("interrupted", "callback")
    flag = f" and a higher --{summary.stop_reason.replace('_', '-')}" * limited
    same_token = " Actors that are waiting need the same --token." * token
    folder = shlex.quote(str(summary.run_dir))
    return f" To go on, give --resume --run-dir {folder}{flag}.{same_token}"


@contextmanager
def _logging_errors(terminal: Terminal) -> Iterator[None]:
    """Writes an error to the run's log file, which is closed before the error is printed."""
    try:
        yield
    except Exception as error:
        text = f"error: {error}" if isinstance(error, RollcastError) else traceback.format_exc()
        terminal.show(text.rstrip(), on_screen=False)
        raise


@contextmanager
def _catching_stop_signals() -> Iterator[threading.Event]:
    """Logs the first signal from another thread, since it may cut into a line of the log."""
    names: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def log_stop() -> None:
        if name := names.get():
            log.info("Stopping at %s. Another Ctrl-C would not wait to save.", name)

    (thread := threading.Thread(target=log_stop, name="signals", daemon=True)).start()
    try:
        with catch_stop_signals(names.put) as interrupted:
            yield interrupted
    finally:
        names.put(None)
        thread.join()
