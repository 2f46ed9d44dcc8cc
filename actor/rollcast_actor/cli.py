"""The `actor` command."""

import contextlib
import signal
from typing import Annotated

import typer

from rollcast_actor.options import ActorOptions
from rollcast_actor.worker import work
from rollcast_common.errors import exit_on_error
from rollcast_common.machine import usable_cores

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"auto_envvar_prefix": "ROLLCAST", "help_option_names": ["-h", "--help"]},
)


@app.command()
def actor(
    learner: Annotated[str, typer.Option(metavar="HOST:PORT", help="The learner's address.")],
    envs: Annotated[
        int | None, typer.Option(min=1, help="Envs in each process. Default: the learner's choice.")
    ] = None,
    processes: Annotated[int, typer.Option(min=1, help="Actor processes to run.")] = 1,
    env: Annotated[
        str | None,
        typer.Option(
            help="A Gymnasium id, module:factory or file.py:factory. Default: the learner's."
        ),
    ] = None,
    threads: Annotated[
        int | None,
        typer.Option(min=1, help="Threads for a large model or Atari. Default: cores / processes."),
    ] = None,
    token: Annotated[str | None, typer.Option(help="The learner's token, if it has one.")] = None,
    trust_learner: Annotated[
        bool, typer.Option("--trust-learner", help="Import the env code that the learner names.")
    ] = False,
) -> None:
    """Step environments for a learner. It may start first, and stop at any time."""
    threads = threads or max(1, usable_cores() // processes)
    options = ActorOptions(learner, env, envs, threads, token, trust_learner)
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


def main() -> None:
    app(prog_name="actor")
