"""The `rollcast` command. Each subcommand imports what it needs when it runs."""

import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

import rollcast
from rollcast_common.errors import UsageError, exit_on_error, missing_extra
from rollcast_common.variables import variable_for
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

    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE") != "1":
        raise UsageError("Under torchrun, start `learner`, and `actor --processes K` beside it.")
    train_locally(launch)


def _repeat(launch: "Launch", runs: int, parallel: int | None) -> None:
    from rollcast.sweeps.repeats import repeat

    repeat(launch, runs, parallel)


def _find_env(name: str) -> object:
    from rollcast_actor.envs.registry import find_env

    return find_env(name)


app.command(
    "train",
    help="Train on this machine: a learner, and actors for it.\n\n"
    "A flag beats ROLLCAST_<FLAG> in the environment, which beats the file.",
)(training_command(_train, _find_env, _repeat))


def _flag(flag: str, text: str, **more: Any) -> Any:
    return typer.Option(
        f"--{flag}", help=text, envvar=variable_for(flag), show_envvar=False, **more
    )


Run = Annotated[str, typer.Argument(help="A run directory, or one checkpoint's folder in it.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any config key.")
]
Best = Annotated[
    bool, typer.Option("--best", help="Take the best evaluated checkpoint, not the newest.")
]


@app.command("sweep")
def _sweep(
    config: Annotated[Path, typer.Argument(help="A config file with a `sweep` section.")],
    settings: Settings = None,
    sweep_dir: Annotated[
        Path | None, _flag("sweep-dir", "Default: sweeps/<the file's name>.")
    ] = None,
    storage: Annotated[
        str | None, _flag("storage", "A database URL, for machines that share the sweep.")
    ] = None,
    parallel: Annotated[
        int | None, _flag("parallel", "Trials at a time. Default: as cores and GPUs allow.", min=1)
    ] = None,
) -> None:
    """Try a grid of settings, or search for good ones. Run it again to go on, or to join in."""
    with exit_on_error():
        for package in ("optuna", "matplotlib"):
            if not importlib.util.find_spec(package):
                raise missing_extra("rollcast sweep", package, "sweep")
        from rollcast.sweeps.plan import read_plan
        from rollcast.sweeps.sweep import run_sweep

        plan = read_plan(config, settings or [])
        run_sweep(plan, sweep_dir or Path("sweeps", config.stem), storage, parallel)


@app.command("eval")
def _eval(
    run: Run,
    episodes: Annotated[int, typer.Option(min=1, help="How many to play.")] = 10,
    best: Best = False,
    stochastic: Annotated[
        bool, typer.Option("--stochastic", help="Sample actions, as in training.")
    ] = False,
    seed: Annotated[
        int, typer.Option(min=0, max=1 << 30, help="Of the envs, and of any sampling.")
    ] = 0,
    lesson: Annotated[
        int | None, typer.Option(min=0, help="Of the run's curricula. Default: the last.")
    ] = None,
    env: Annotated[str | None, typer.Option(help="Another env with the same spaces.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    video: Annotated[Path | None, typer.Option(help="Record to this .mp4 or .gif file.")] = None,
    render: Annotated[
        bool, typer.Option("--render", help="Play in a window, at real speed.")
    ] = False,
) -> None:
    """Play episodes with a trained policy."""
    with exit_on_error():
        out = _reserve_stdout() if as_json else sys.stdout
        result = rollcast.evaluate(
            run,
            episodes,
            best=best,
            stochastic=stochastic,
            seed=seed,
            lesson=lesson,
            env=env,
            video=video,
            render=render,
        )
        print(result.to_json() if as_json else result, file=out, flush=True)


@app.command("export")
def _export(
    run: Run,
    out: Annotated[Path, typer.Option(help="The ONNX file to write.")],
    policy: Annotated[str | None, typer.Option(help="Which one, if the run has several.")] = None,
    best: Best = False,
    stochastic: Annotated[
        bool, typer.Option("--stochastic", help="Sample, from noise that you supply.")
    ] = False,
    unity: Annotated[
        bool, typer.Option("--unity", help="For Unity's ML-Agents, with both kinds of action.")
    ] = False,
) -> None:
    """Write a trained policy as one ONNX file."""
    with exit_on_error():
        loaded = rollcast.load_policy(run, policy=policy, best=best, stochastic=stochastic)
        print(loaded.export(out, unity=unity))


@app.command("check-env")
def _check_env(
    env: Annotated[str, typer.Argument(help="An env as for --env, a config file or a preset.")],
    settings: Settings = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to step it.")] = 3,
) -> None:
    """Show an env's spaces, its model and its speed, and find its problems."""
    with exit_on_error():
        from rollcast.checking import check, config_for

        raise typer.Exit(check(config_for(env, settings or []), seconds))


@app.command("status")
def _status(
    learner: Annotated[str, typer.Argument(help="host:port, or the run directory.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    token: Annotated[str | None, _flag("token", "The learner's token, if it has one.")] = None,
    tls: Annotated[bool, _flag("tls", "Use TLS, with the public authorities.")] = False,
    tls_ca: Annotated[Path | None, _flag("tls-ca", "Or with this one.")] = None,
    tls_name: Annotated[str | None, _flag("tls-name", "The certificate's name.")] = None,
    tls_cert: Annotated[Path | None, _flag("tls-cert", "For mutual TLS.")] = None,
    tls_key: Annotated[Path | None, _flag("tls-key", "Its private key.")] = None,
) -> None:
    """Show how a running learner is doing, what limits it, and its actors."""
    with exit_on_error():
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        from rollcast.status import ask, show
        from rollcast_actor.options import ActorOptions

        status = ask(
            ActorOptions(
                learner,
                token=token,
                tls=tls,
                tls_ca=tls_ca,
                tls_name=tls_name,
                tls_cert=tls_cert,
                tls_key=tls_key,
            )
        )
        print(json.dumps(status)) if as_json else show(status)


@app.command("plot")
def _plot(
    runs: Annotated[list[str], typer.Argument(help="Run directories.")],
    out: Annotated[Path, typer.Option(help="A .png, .svg or .pdf file.")] = Path("curves.png"),
    x: Annotated[str, typer.Option("--x", help="steps or seconds.")] = "steps",
    y: Annotated[
        str,
        typer.Option(
            "--y", help="return, length, eval, any key of metrics.jsonl, or RUDDER's rewards."
        ),
    ] = "return",
) -> None:
    """Draw curves. Runs that differ only in their seeds share a line and a band."""
    with exit_on_error():
        from rollcast.plotting import plot

        plot(runs, out, x, y)
        print(f"Wrote {out}.")


@app.command("import-mlagents")
def _import_mlagents(
    trainer: Annotated[Path, typer.Argument(help="An ML-Agents trainer config, of any age.")],
    out: Annotated[Path, typer.Option(help="The config to write.")] = Path("run.yaml"),
    curriculum: Annotated[
        Path | None, typer.Option(help="An old curriculum: a folder of JSON files, or one file.")
    ] = None,
    sampler: Annotated[Path | None, typer.Option(help="An old sampler file.")] = None,
    behaviours: Annotated[
        list[str] | None,
        typer.Option("--behavior", "--behaviour", help="Import only this one. It may be repeated."),
    ] = None,
    env: Annotated[
        str | None, typer.Option(help="The build's path. Default: env_path, or else the Editor.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace --out if it exists.")] = False,
) -> None:
    """Turn Unity ML-Agents' config files into a config, and list what differs."""
    with exit_on_error():
        from rollcast.mlagents.conversion import convert
        from rollcast.mlagents.writing import report, write

        conversion = convert(trainer, curriculum, sampler, behaviours or (), env)
        write(conversion, out, force)
        text = f"{report(conversion)}\n\nWrote {out}, with these notes as comments.".lstrip()
        # It quotes the user's names, which a pipe on Windows may have no bytes for.
        print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def _reserve_stdout() -> TextIO:
    """Send all other output to stderr for good: simulators print from C, and flush it at exit."""
    reserved = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return reserved


def main() -> None:
    app(prog_name="rollcast")
