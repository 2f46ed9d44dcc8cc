"""The `rollcast` command. Each subcommand imports what it needs once its flags are read."""

import importlib.util
import json
import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import click

import rollcast
from rollcast_actor.cli import tls_flags
from rollcast_common.errors import UsageError, exit_on_error, missing_extra, redaction, suggest
from rollcast_common.process.flags import Command, Flag, run_command, seconds, under, whole_number
from rollcast_learner.app.cli import (
    TRAINING_EPILOG,
    explain_interrupt,
    launch_from_flags,
    set_flag,
    training_params,
    trust_flag,
)
from rollcast_learner.app.process import own_process

COMMANDS: dict[str, click.Command] = {}

_RUN = "RUN is a run directory, a checkpoint's folder in it, or a shared policy's folder or Hub id."
_WHICH_CHECKPOINT = (
    Flag("best", None, "take the checkpoint that scored best"),
    Flag("newest", None, "take the newest checkpoint, even if the best scored clearly more"),
)
_run_count = whole_number(1, 10_000)


def _command(
    name: str, epilog: str, *params: click.Parameter
) -> Callable[[Callable[..., None]], None]:
    """Registers a subcommand, whose docstring is its help."""

    def register(run: Callable[..., None]) -> None:
        COMMANDS[name] = Command(
            name, callback=run, params=[*params], help=run.__doc__, epilog=epilog
        )

    return register


@_command(
    "train",
    TRAINING_EPILOG,
    *training_params(local_actors=True),
    *under(
        "Several seeds",
        Flag("runs", "N", "repeat it over this many seeds", _run_count, variable=True),
        Flag("parallel", "N", "runs at once (default: all that fit)", _run_count, variable=True),
    ),
)
def _train(runs: int | None, parallel: int | None, **flags: Any) -> None:
    """Train on this machine: a learner, and actors for it."""
    if parallel and not runs:
        raise UsageError("--parallel needs --runs. For more actors, give --actors.")
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE") != "1":
        raise UsageError("Under torchrun, start `learner`, and `actor --processes K` beside it.")
    with explain_interrupt():
        from rollcast_actor.adapters.registry import find_env

        launch = launch_from_flags(flags, find_env)
        if runs:
            from rollcast.sweeps.repeats import repeat

            repeat(launch, runs, parallel)
        else:
            from rollcast.training import train_locally
            from rollcast_learner.app.config.launch import refuse_missing_run

            refuse_missing_run(launch)
            train_locally(launch)


@_command(
    "check-env",
    "ENV is an env as for --env, a config file or a preset.",
    click.Argument(["env"]),
    set_flag(),
    Flag("seconds", "SECONDS", "how long to step it", lambda s: 0 if s == "0" else seconds(s), 3),
)
def _check_env(env: str, **flags: Any) -> None:
    """Show an env's spaces, model, speed and problems."""
    own_process()
    from rollcast.checking import check, config_for

    raise SystemExit(check(config_for(env, list(flags["set"])), flags["seconds"]))


@_command(
    "status",
    "LEARNER is its host:port, or its run directory.",
    click.Argument(["learner"]),
    *under(
        "Security",
        Flag("token", "TEXT", "the learner's token, if it has one", variable=True),
        *tls_flags(),
    ),
    Flag("json", None, "print one JSON object"),
)
def _status(**flags: Any) -> None:
    """Show how a running learner and its actors are doing."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from rollcast.status import fetch_status, print_status
    from rollcast_actor.runtime.options import ActorOptions

    as_json = flags.pop("json")
    status = fetch_status(ActorOptions(**flags))
    print(json.dumps(status)) if as_json else print_status(status)


@_command(
    "eval",
    f"{_RUN} With --env, it may also be `random`, or your own module:function.",
    click.Argument(["run"]),
    Flag("episodes", "N", "how many to play (default: 10, or 100 games)", whole_number(1)),
    Flag("baseline", "PLAYER", "random, a run or module:function, to compare on the same seeds"),
    Flag(
        "opponent",
        "PLAYER",
        "random, a run, a checkpoint or module:function; repeat it for a cross table",
        multiple=True,
    ),
    *_WHICH_CHECKPOINT,
    Flag("stochastic", None, "sample actions, as in training"),
    Flag("seed", "N", "of the envs, and of any sampling", whole_number(0, 1 << 30), 0),
    Flag("lesson", "N", "of the run's curricula (default: the last)", whole_number(0)),
    Flag("env", "ENV", "another env with the same spaces"),
    set_flag("other conditions, such as env.kwargs.prices=test.csv"),
    Flag("max-episode-steps", "N", "cut off longer ones (default: the run's)", whole_number(1)),
    Flag("json", None, "print one JSON object"),
    Flag("video", "FILE", "record to this .mp4 or .gif file", Path),
    Flag("record", "PATH", "save the episodes in this new folder, as a Minari dataset", Path),
    Flag("render", None, "play in a window, at real speed"),
    Flag("processes", "N", "the most to start (default: one for each core)", _run_count),
    trust_flag(),
)
def _eval(**flags: Any) -> None:
    """Play episodes or matches with a policy, and report its score."""
    as_json = flags.pop("json")
    out = _reserve_stdout() if as_json else sys.stdout
    own_process()
    flags["settings"] = flags.pop("set")
    opponents, given = flags.pop("opponent"), _with_checkpoint_choice(**flags)
    result: rollcast.Evaluation | rollcast.CrossTable
    if len(opponents) < 2:
        result = rollcast.evaluate(**given, opponent=next(iter(opponents), None))
    elif alone := [key for key in ("video", "render", "record", "baseline") if given.pop(key)]:
        raise UsageError(f"A cross table does not go with --{alone[0]}.")
    else:
        result = rollcast.round_robin(**given, opponents=opponents)
    print(result.to_json() if as_json else result, file=out, flush=True)
    for written in () if as_json else filter(None, (flags["video"], flags["record"])):
        print(f"Wrote {written}.")


@_command(
    "export",
    _RUN,
    click.Argument(["run"]),
    Flag("out", "PATH", "the ONNX file to write, or with --hub the folder", Path, required=True),
    Flag("policy", "NAME", "which one, if the run has several"),
    *_WHICH_CHECKPOINT,
    Flag("stochastic", None, "sample actions, from noise that you supply"),
    Flag("unity", None, "with the inputs and outputs that Unity's ML-Agents expects"),
    trust_flag(),
    *under(
        "For the Hugging Face Hub",
        Flag("hub", None, "write a folder with a model card, scores and a video"),
        Flag("episodes", "N", "how many to play for the scores", whole_number(1), 100),
        Flag("force", None, "replace an earlier export's files"),
    ),
)
def _export(out: Path, unity: bool, hub: bool, episodes: int, force: bool, **flags: Any) -> None:
    """Write a trained policy as one ONNX file, or as a folder to share."""
    own_process()
    given = _with_checkpoint_choice(**flags)
    if not hub:
        print(rollcast.load_policy(**given).export(out, unity=unity))
    elif unity or given.pop("policy"):
        raise UsageError("--hub writes all of a run's policies, so give no --policy or --unity.")
    else:
        rollcast.export_to_hub(**given, folder=out, episodes=episodes, force=force)
        print(
            f"Wrote {out}. Its README.md shows the env's arguments, so read that before you "
            f"share it: hf upload USER/NAME {shlex.quote(str(out))}"
        )


@_command(
    "plot",
    "Each RUN is a run, or a folder of runs such as a sweep's. Seeds of one setting share a line.",
    click.Argument(["run"], nargs=-1, required=True),
    Flag("out", "FILE", "a .png, .svg or .pdf file (default: curves.png)", Path),
    Flag("csv", "FILE", "also write the plotted numbers", Path),
    Flag("x", "AXIS", "steps or seconds", default="steps"),
    Flag(
        "y",
        "AXIS",
        "return, length, eval, any key of metrics.jsonl, or RUDDER's rewards",
        default="return",
    ),
    Flag("band", "KIND", "ci (a 95% bootstrap interval over seeds), range or none", default="ci"),
    Flag("smooth", "N", "average over this many of a curve's 100 points", whole_number(1), 1),
    Flag("label", "TEXT", "of a line; give one for each, in order", multiple=True),
    Flag("title", "TEXT", "above the plot"),
    Flag("xlabel", "TEXT", "below the plot"),
    Flag("ylabel", "TEXT", "beside the plot"),
)
def _plot(run: Sequence[str], out: Path | None, label: Sequence[str], **flags: Any) -> None:
    """Draw the curves of runs."""
    from rollcast.records.plotting import default_file, plot

    plot(run, out := out or default_file(), labels=label, **flags)
    for written in filter(None, (out, flags["csv"])):
        print(f"Wrote {written}.")


_SWEEP_DIR = "where the trials go; give it again to resume (default: sweeps/<the file's name>)"


@_command(
    "sweep",
    "CONFIG is a config file with a `sweep` section.",
    click.Argument(["config"], type=Path),
    set_flag(),
    Flag("sweep-dir", "PATH", _SWEEP_DIR, Path, variable=True),
    Flag("storage", "URL", "a database, for machines that share the sweep", variable=True),
    Flag("parallel", "N", "trials at once (default: all that fit)", _run_count, variable=True),
    Flag("retry", None, "try again the trials that have failed"),
)
def _sweep(config: Path, sweep_dir: Path | None, **flags: Any) -> None:
    """Try a grid of settings, search for good ones, or train a population."""
    for package in ("optuna", "matplotlib"):
        if not importlib.util.find_spec(package):
            raise missing_extra("rollcast sweep", package, "sweep")
    own_process()
    from rollcast.sweeps.plan import read_plan
    from rollcast.sweeps.worker import run_sweep

    plan, folder = read_plan(config, list(flags["set"])), sweep_dir or Path("sweeps", config.stem)
    run_sweep(plan, folder, flags["storage"], flags["parallel"], flags["retry"])


@_command(
    "import-mlagents",
    "TRAINER is a trainer config of any release of ML-Agents.",
    click.Argument(["trainer"], type=Path),
    Flag("out", "FILE", "the config to write", Path, "run.yaml"),
    Flag("curriculum", "PATH", "up to ML-Agents 0.16: a curriculum's file or folder", Path),
    Flag("sampler", "FILE", "up to ML-Agents 0.16: a sampler file", Path),
    Flag(
        "behavior", "NAME", "import only this one; repeatable", aliases=["behaviour"], multiple=True
    ),
    Flag("env", "PATH", "the Unity build (default: env_path, or else the Editor)"),
    Flag("force", None, "replace --out if it exists"),
)
def _import_mlagents(out: Path, force: bool, **flags: Any) -> None:
    """Turn Unity ML-Agents' config files into a Rollcast config."""
    from rollcast.mlagents.conversion import convert, format_report, write

    sources = (flags[name] for name in ("trainer", "curriculum", "sampler", "behavior", "env"))
    write(conversion := convert(*sources), out, force)
    text = f"{format_report(conversion)}\n\nWrote {out}, with these notes as comments.".lstrip()
    # The report quotes the user's names, which a pipe on Windows may have no bytes for.
    print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


class _Commands(click.Group):
    """Lists the commands in the order above, and suggests one for a typo."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            hint = suggest(cmd_name, COMMANDS) or f" There are {', '.join(COMMANDS)}."
            raise UsageError(f"There is no command {cmd_name!r}.{hint}")
        return COMMANDS[cmd_name]


@click.group(
    "rollcast",
    cls=_Commands,
    epilog="To train across machines, use the commands `learner` and `actor`.",
)
@click.version_option(package_name="rollcast", message="%(version)s")
def _rollcast() -> None:
    """Reinforcement learning with one learner and many light actors."""


def _with_checkpoint_choice(best: bool, newest: bool, **flags: Any) -> dict[str, Any]:
    if best and newest:
        raise UsageError("Give either --best or --newest.")
    return flags | {"best": best if best or newest else None}


def _reserve_stdout() -> TextIO:
    """Returns stdout, and sends all other output to stderr, even what C code flushes at exit."""
    reserved = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return reserved


@contextmanager
def _ending_quietly() -> Iterator[None]:
    """Exits without a traceback at Ctrl-C, or when `| head` has read enough."""
    try:
        yield
        sys.stdout.flush()
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the flush at exit.
        raise SystemExit(1) from None


def main(words: Sequence[str] | None = None) -> None:
    words = sys.argv[1:] if words is None else words
    redaction.hide_in_output()
    with _ending_quietly(), exit_on_error():
        run_command(_rollcast, words or ["--help"])
