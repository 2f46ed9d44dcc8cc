"""The `actor` command."""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from rollcast_actor.process.watchdog import Watchdog
from rollcast_actor.process.worker import log_to_stdout, work
from rollcast_actor.runtime.options import ActorOptions
from rollcast_common.errors import exit_on_error
from rollcast_common.logs import log
from rollcast_common.process.flags import (
    Command,
    Flag,
    absolute_path,
    run_command,
    seconds,
    under,
    whole_number,
)
from rollcast_common.process.machine import usable_cores
from rollcast_common.process.retries import GIVE_UP_SECONDS, HANG_SECONDS, RESTARTS
from rollcast_common.process.signals import catch_stop_signals

_flag = partial(Flag, variable=True)
_positive = whole_number(1)


def tls_flags() -> list[Flag]:
    """Returns the flags with which a client of the learner sets up TLS."""
    authority = "the authority that signed the learner's certificate"
    name = "the name in that certificate, if it is not the learner's address"
    return [
        _flag("tls", None, "use TLS, with the public authorities; implied by any --tls-* flag"),
        _flag("tls-ca", "PATH", authority, absolute_path),
        _flag("tls-name", "NAME", name),
        _flag("tls-cert", "PATH", "a certificate to show, for mutual TLS", absolute_path),
        _flag("tls-key", "PATH", "its private key", absolute_path),
    ]


def _count_or_auto(text: str) -> int | str:
    try:
        return "auto" if text.strip().lower() == "auto" else int(_positive(text))
    except ValueError as error:
        raise ValueError(f"{error}, or auto") from None


_LEARNER = "the learner's address, or its run directory: a shared folder or s3://bucket/prefix"
_PROCESSES = "run this many actors (auto: one for each core), and restart any that dies or hangs"
_RESTARTS = "how often in a row an env or process is restarted"
_WORK = under(
    "Work",
    _flag("learner", "HOST:PORT", _LEARNER, required=True),
    _flag("envs", "N", "envs in each process (default: by the cost of a step)", _positive),
    _flag("processes", "N", _PROCESSES, _count_or_auto),
    _flag("env", "ENV", "an id or a factory, as for `learner` (default: the learner's choice)"),
    _flag("threads", "N", "for a large model or for Atari (default: cores / processes)", _positive),
)
_FAULTS = under(
    "Faults",
    _flag("give-up-seconds", "SECONDS", "how long to wait for a learner", seconds, GIVE_UP_SECONDS),
    _flag("hang-seconds", "SECONDS", "how long one call of an env may take", seconds, HANG_SECONDS),
    _flag("restarts", "N", _RESTARTS, whole_number(0), RESTARTS),
)
_SECURITY = under(
    "Security",
    _flag("token", "TEXT", "the learner's token, if it has one"),
    _flag("trust-learner", None, "run the env code that the learner names or ships"),
    _flag("cache-dir", "PATH", "for shipped code (default: ~/.cache/rollcast)", absolute_path),
    *tls_flags(),
)


@click.command(
    "actor",
    cls=Command,
    params=[*_WORK, *_FAULTS, *_SECURITY],
    epilog="ROLLCAST_<FLAG> in the environment stands in for a flag, as in ROLLCAST_TOKEN.",
)
def _actor(processes: Any, threads: int | None, **flags: Any) -> None:
    """Step environments for a learner. It may start first, and stop at any time."""
    if processes == "auto":
        processes = max(1, usable_cores() // (threads or 1))
    options = ActorOptions(threads=threads or max(1, usable_cores() // (processes or 1)), **flags)
    if processes:
        raise SystemExit(_supervise(options, processes))
    work(options, Watchdog(options))


def _supervise(options: ActorOptions, processes: int) -> int:
    from concurrent.futures import ThreadPoolExecutor

    from rollcast_actor.process.supervisor import Supervisor, WorkerFailure

    def report(failure: WorkerFailure) -> None:
        from rollcast_actor.transport.endpoint import Endpoint

        if failure.address:
            Endpoint(failure.address, options).report(
                failure.name, failure.cause, failure.restarted
            )

    def on_failure(failure: WorkerFailure) -> None:
        fate = "is restarted" if failure.restarted else "has failed too often to be restarted"
        log.warning("The actor %s %s. %s", failure.name, fate, failure.cause)
        reporter.submit(report, failure)

    def interrupt(_: str) -> None:
        raise KeyboardInterrupt

    log_to_stdout(options.log_level)
    with (
        contextlib.suppress(KeyboardInterrupt),
        catch_stop_signals(interrupt),
        ThreadPoolExecutor(4) as reporter,
        contextlib.closing(Supervisor(options, processes, on_failure)) as supervisor,
    ):
        return supervisor.wait()
    return 0


def main(words: Sequence[str] | None = None) -> None:
    with exit_on_error():
        run_command(_actor, words)
