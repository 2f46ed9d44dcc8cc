"""The `actor` command. It uses argparse, because typer would add a tenth to an actor's memory."""

import argparse
import contextlib
import os
import signal

from rollcast_actor.options import ActorOptions
from rollcast_actor.worker import work
from rollcast_common.errors import exit_on_error
from rollcast_common.machine import usable_cores


def _count(text: str) -> int:
    with contextlib.suppress(ValueError):
        if (number := float(text)) >= 1 and number.is_integer():
            return int(number)
    raise argparse.ArgumentTypeError(f"should be a whole number from 1 up, but is {text!r}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "actor",
        description="Step environments for a learner. It may start first, and stop at any time.",
        epilog="ROLLCAST_<FLAG> in the environment stands in for a flag, as in ROLLCAST_TOKEN.",
        allow_abbrev=False,
    )

    def variable(flag: str) -> str | None:
        return os.environ.get(f"ROLLCAST_{flag.upper().replace('-', '_')}") or None

    def option(flag: str, metavar: str, text: str, required: bool = False) -> None:
        parser.add_argument(
            f"--{flag}",
            metavar=metavar,
            help=text,
            type=_count if metavar == "N" else str,
            default=variable(flag),
            required=required and not variable(flag),
        )

    option("learner", "HOST:PORT", "the learner's address", required=True)
    option("envs", "N", "envs in each process (default: the learner's choice)")
    option("processes", "N", "actor processes to run (default: 1)")
    option(
        "env", "ENV", "a Gymnasium id, module:factory or file.py:factory (default: the learner's)"
    )
    option("threads", "N", "threads for a large model or for Atari (default: cores / processes)")
    option("token", "TEXT", "the learner's token, if it has one")
    parser.add_argument(
        "--trust-learner",
        action="store_true",
        default=(variable("trust-learner") or "").lower() in ("1", "true", "yes", "on"),
        help="import the env code that the learner names",
    )
    return parser


def main() -> None:
    given = _parser().parse_args()
    processes = given.processes or 1
    threads = given.threads or max(1, usable_cores() // processes)
    options = ActorOptions(
        given.learner, given.env, given.envs, threads, given.token, given.trust_learner
    )
    with exit_on_error():
        if processes == 1:
            work(options)
            return
        from rollcast_actor.processes import ActorProcesses

        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with (
            contextlib.closing(ActorProcesses(options, processes)) as children,
            contextlib.suppress(KeyboardInterrupt),
        ):
            raise SystemExit(children.wait())
