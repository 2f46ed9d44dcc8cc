"""The `actor` command. It uses argparse, because typer would add a tenth to an actor's memory."""

import argparse
import contextlib
import logging
import os
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rollcast_actor.options import ActorOptions
from rollcast_actor.worker import log_to_stdout, work
from rollcast_common.errors import exit_on_error
from rollcast_common.machine import usable_cores
from rollcast_common.patience import GIVE_UP_SECONDS, HANG_SECONDS, RESTARTS
from rollcast_common.variables import variable_for

log = logging.getLogger("rollcast.actor")

# As the `learner` command reads them.
_YES, _NO = ("1", "true", "t", "yes", "y", "on"), ("0", "false", "f", "no", "n", "off")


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


class _Flags:
    """Adds one section's flags, for each of which a variable may stand in."""

    def __init__(self, parser: argparse.ArgumentParser, title: str) -> None:
        self._parser = parser
        self._section = parser.add_argument_group(title)

    def option(
        self,
        flag: str,
        metavar: str,
        text: str,
        read: Callable[[str], object] = str,
        default: float | None = None,
        required: bool = False,
    ) -> None:
        given = os.environ.get(variable_for(flag))
        self._section.add_argument(
            f"--{flag}",
            metavar=metavar,
            help=text if default is None else f"{text} Default: {default:g}.",
            type=read,
            default=given or default,
            required=required and not given,
        )

    def switch(self, flag: str, text: str) -> None:
        variable = variable_for(flag)
        given = os.environ.get(variable, "").strip().lower()
        if given and given not in _YES + _NO:
            self._parser.error(f"{variable} should be true or false, but is {given!r}")
        self._section.add_argument(
            f"--{flag}", action="store_true", default=given in _YES, help=text
        )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "actor",
        usage="actor --learner HOST[:PORT] [OPTIONS]",
        description="Step envs for a learner. An actor may start first, and stop at any time.",
        epilog="A flag beats ROLLCAST_<FLAG> in the environment, such as ROLLCAST_TOKEN.",
        formatter_class=partial(argparse.HelpFormatter, max_help_position=29),
        add_help=False,
        allow_abbrev=False,
    )
    parser.add_argument_group("Options").add_argument(
        "-h", "--help", action="help", help="Show this message and exit."
    )
    count = _whole(1)

    flags = _Flags(parser, "What")
    flags.option(
        "learner",
        "HOST[:PORT]",
        "The learner's address. Or its run directory: a shared folder or s3://bucket/prefix.",
        required=True,
    )
    flags.option(
        "env", "ENV", "A Gymnasium id, module:factory or file.py:factory. Default: the learner's."
    )
    flags.option("envs", "N", "Envs for each process. Default: the learner's choice.", count)
    flags.option("processes", "N", "Actors to run, and to restart if they die or hang.", count)
    flags.option(
        "threads", "N", "Threads for a large model or for Atari. Default: to fit the cores.", count
    )

    flags = _Flags(parser, "Faults")
    flags.option(
        "give-up-seconds", "SECONDS", "Time to wait for a learner.", _seconds, GIVE_UP_SECONDS
    )
    flags.option(
        "hang-seconds", "SECONDS", "Time that one call of an env may take.", _seconds, HANG_SECONDS
    )
    flags.option("restarts", "N", "Restarts in a row of an env or a process.", _whole(0), RESTARTS)

    flags = _Flags(parser, "Network")
    flags.option("token", "TEXT", "The learner's token, if it has one.")
    flags.switch("tls", "Use TLS, with the public authorities. Any of the next four implies it.")
    flags.option("tls-ca", "PATH", "The authority that signed the learner's certificate.", _path)
    flags.option("tls-name", "NAME", "The name in that certificate. Default: the learner's host.")
    flags.option("tls-cert", "PATH", "The actor's certificate, for mutual TLS.", _path)
    flags.option("tls-key", "PATH", "Its private key.", _path)

    flags = _Flags(parser, "Code")
    flags.switch("trust-learner", "Run the env code that the learner names or ships.")
    flags.option("cache-dir", "PATH", "For shipped code. Default: ~/.cache/rollcast.", _path)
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
