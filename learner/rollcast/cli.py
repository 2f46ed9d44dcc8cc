"""The `rollcast` command. Each subcommand imports what it needs when it runs."""

from typing import TYPE_CHECKING, Annotated

import typer

import rollcast
from rollcast_learner.cli import new_app, training_command

if TYPE_CHECKING:
    from rollcast_learner.config.launch import Launch

app = new_app()


def _show_version(asked: bool) -> None:
    if asked:
        print(rollcast.__version__)
        raise typer.Exit


@app.callback(no_args_is_help=True)
def _rollcast(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Reinforcement learning with one learner and many light actors."""


def _train(launch: "Launch") -> None:
    from rollcast.training import train_locally

    train_locally(launch)


def _find_env(name: str) -> object:
    from rollcast_actor.envs.registry import find_env

    return find_env(name)


app.command(
    "train",
    help="Train on this machine: a learner, and actors for it.\n\n"
    "A flag beats ROLLCAST_<FLAG> in the environment, which beats the file.",
)(training_command(_train, _find_env, local_actors=True))


def main() -> None:
    app(prog_name="rollcast")
