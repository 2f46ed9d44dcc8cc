"""The `actor` command. It uses argparse, because typer would add a tenth to an actor's memory."""

import argparse
import contextlib
import logging
import os
import signal
from collections.abc import Callable
from pathlib import Path

from rollcast_actor.options import ActorOptions
from rollcast_actor.worker import log_to_stdout, work
from rollcast_common import patience
from rollcast_common.errors import exit_on_error
from rollcast_common.machine import usable_cores
from rollcast_common.variables import variable_for

log = logging.getLogger("rollcast.actor")


def _whole(least: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        with contextlib.suppress(ValueError):
            if (number := float(text)) >= least and number.is_integer():
                return int(number)
        raise argparse.ArgumentTypeError(
            f"should be a whole number from {least} up, but is {text!r}"
        )

    return read


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if (number := float(text)) > 0:
            return number
    raise argparse.ArgumentTypeError(f"should be a number above 0, or inf, but is {text!r}")


def _path(text: str) -> Path:
    return Path(text).expanduser().absolute()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "actor",
        usage="actor --learner HOST:PORT [options]",
        description="Step environments for a learner. It may start first, and stop at any time.",
        epilog="ROLLCAST_<FLAG> in the environment stands in for a flag, as in ROLLCAST_TOKEN.",
        allow_abbrev=False,
    )
    readers = {"N": _whole(1), "TIMES": _whole(0), "SECONDS": _seconds, "PATH": _path}
    group = parser.add_argument_group("work")

    def variable(flag: str) -> str | None:
        return os.environ.get(variable_for(flag)) or None

    def option(flag: str, metavar: str, text: str, default: float | None = None) -> None:
        group.add_argument(
            f"--{flag}",
            metavar=metavar,
            help=text if default is None else f"{text} (default: {default:g})",
            type=readers.get(metavar, str),
            default=variable(flag) or default,
            required=flag == "learner" and not variable(flag),
        )

    def switch(flag: str, text: str) -> None:
        on = (variable(flag) or "").lower() in ("1", "true", "yes", "on")
        group.add_argument(f"--{flag}", action="store_true", default=on, help=text)

    option("learner", "HOST:PORT", "or the run directory, a shared folder or s3://bucket/prefix")
    option("envs", "N", "envs in each process (default: the learner's choice)")
    option("processes", "N", "run this many actors, and restart those that die or hang")
    option(
        "env", "ENV", "a Gymnasium id, module:factory or file.py:factory (default: the learner's)"
    )
    option("threads", "N", "threads for a large model or for Atari (default: cores / processes)")

    group = parser.add_argument_group("faults")
    option("give-up-seconds", "SECONDS", "to wait for a learner", patience.GIVE_UP_SECONDS)
    option("hang-seconds", "SECONDS", "that one call of an env may take", patience.HANG_SECONDS)
    option("restarts", "TIMES", "in a row that an env or a process is restarted", patience.RESTARTS)

    group = parser.add_argument_group("security")
    option("token", "TEXT", "the learner's token, if it has one")
    switch("trust-learner", "run the env code that the learner names or ships")
    option("cache-dir", "PATH", "for shipped code (default: ~/.cache/rollcast)")
    switch("tls", "use TLS, with the public authorities; implied by the next four")
    option("tls-ca", "PATH", "the authority that signed the learner's certificate")
    option("tls-name", "NAME", "the name in that certificate, if it is not the learner's address")
    option("tls-cert", "PATH", "this actor's certificate, for mutual TLS")
    option("tls-key", "PATH", "its private key")
    return parser


def _supervise(options: ActorOptions, processes: int) -> int:
    from concurrent.futures import ThreadPoolExecutor

    from rollcast_actor.supervisor import Death, Supervisor

    def tell_learner(death: Death) -> None:
        from rollcast_actor.endpoint import Endpoint

        if death.address:
            Endpoint(death.address, options).report(death.name, death.cause, death.restarted)

    def on_death(death: Death) -> None:
        fate = "is restarted" if death.restarted else "has failed too often to be restarted"
        log.warning("The actor %s %s. %s", death.name, fate, death.cause)
        reporter.submit(tell_learner, death)

    log_to_stdout(options.log_level)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        ThreadPoolExecutor(4) as reporter,
        contextlib.closing(Supervisor(options, processes, on_death)) as supervisor,
    ):
        return supervisor.wait()
    return 0


def main() -> None:
    given = vars(_parser().parse_args())
    processes = given.pop("processes")
    given["threads"] = given["threads"] or max(1, usable_cores() // (processes or 1))
    options = ActorOptions(**given)
    with exit_on_error():
        if processes:
            raise SystemExit(_supervise(options, processes))
        work(options)
