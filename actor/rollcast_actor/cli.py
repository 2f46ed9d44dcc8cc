"""The `actor` command."""

import argparse
import contextlib
import logging
import signal
from collections.abc import Sequence
from functools import partial

from rollcast_actor.process.worker import log_to_stdout, work
from rollcast_actor.runtime.options import ActorOptions
from rollcast_common.errors import exit_on_error
from rollcast_common.process.flags import Flags, path, seconds, whole
from rollcast_common.process.machine import usable_cores
from rollcast_common.process.retries import GIVE_UP_SECONDS, HANG_SECONDS, RESTARTS
from rollcast_common.process.signals import leave_closed_terminal, stop_signals

log = logging.getLogger("rollcast.actor")


def add_tls_flags(flags: Flags) -> None:
    """Of a client."""
    option = partial(flags.option, variable=True)
    flags.switch(
        "tls", "use TLS, with the public authorities; implied by the next four", variable=True
    )
    option("tls-ca", "PATH", "the authority that signed the learner's certificate", path)
    option("tls-name", "NAME", "the name in that certificate, if it is not the learner's address")
    option("tls-cert", "PATH", "a certificate to show, for mutual TLS", path)
    option("tls-key", "PATH", "its private key", path)


def _count_or_auto(text: str) -> int | str:
    if text.strip().lower() == "auto":
        return "auto"
    try:
        return int(whole(1)(text))
    except argparse.ArgumentTypeError as error:
        raise argparse.ArgumentTypeError(f"{error}, or auto") from None


def _flags() -> Flags:
    flags = Flags(
        "actor",
        "--learner HOST:PORT [options]",
        "Step environments for a learner. It may start first, and stop at any time.",
        "ROLLCAST_<FLAG> in the environment stands in for a flag, as in ROLLCAST_TOKEN.",
    )
    option = partial(flags.option, variable=True)
    flags.heading("work")
    where = "its address, or its run directory: a shared folder or s3://bucket/prefix"
    option("learner", "HOST:PORT", where, required=True)
    option("envs", "N", "envs in each process (default: by the cost of a step)", whole(1))
    how_many = "run this many actors (auto: one for each core), and restart any that dies or hangs"
    option("processes", "N", how_many, _count_or_auto)
    option("env", "ENV", "an id or a factory, as for `learner` (default: the learner's choice)")
    option("threads", "N", "for a large model or for Atari (default: cores / processes)", whole(1))

    flags.heading("faults")
    option("give-up-seconds", "SECONDS", "how long to wait for a learner", seconds, GIVE_UP_SECONDS)
    option("hang-seconds", "SECONDS", "how long one call of an env may take", seconds, HANG_SECONDS)
    option("restarts", "N", "how often in a row an env or process is restarted", whole(0), RESTARTS)

    flags.heading("security")
    option("token", "TEXT", "the learner's token, if it has one")
    flags.switch("trust-learner", "run the env code that the learner names or ships", variable=True)
    option("cache-dir", "PATH", "for shipped code (default: ~/.cache/rollcast)", path)
    add_tls_flags(flags)
    return flags


def _supervise(options: ActorOptions, processes: int) -> int:
    from concurrent.futures import ThreadPoolExecutor

    from rollcast_actor.process.supervisor import Supervisor, WorkerFailure

    def tell_learner(death: WorkerFailure) -> None:
        from rollcast_actor.transport.endpoint import Endpoint

        if death.address:
            Endpoint(death.address, options).report(death.name, death.cause, death.restarted)

    def on_death(death: WorkerFailure) -> None:
        fate = "is restarted" if death.restarted else "has failed too often to be restarted"
        log.warning("The actor %s %s. %s", death.name, fate, death.cause)
        reporter.submit(tell_learner, death)

    def on_signal(number: int, _: object) -> None:
        # A closed terminal may send SIGHUP twice, and only a second Ctrl-C should cut a stop short.
        leave_closed_terminal()
        received.append(number)
        if len(received) == 1 or number == signal.SIGINT:
            raise KeyboardInterrupt

    log_to_stdout(options.log_level)
    received: list[int] = []
    for number in stop_signals():
        signal.signal(number, on_signal)
    with (
        contextlib.suppress(KeyboardInterrupt),
        ThreadPoolExecutor(4) as reporter,
        contextlib.closing(Supervisor(options, processes, on_death)) as supervisor,
    ):
        return supervisor.wait()
    return 0


def main(words: Sequence[str] | None = None) -> None:
    with exit_on_error():
        given = _flags().parse(words)
        if (processes := given.pop("processes")) == "auto":
            processes = max(1, usable_cores() // (given["threads"] or 1))
        given["threads"] = given["threads"] or max(1, usable_cores() // (processes or 1))
        options = ActorOptions(**given)
        if processes:
            raise SystemExit(_supervise(options, processes))
        work(options)
