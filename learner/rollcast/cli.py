"""The `rollcast` command. Each subcommand imports what it needs once its flags are read."""

import importlib.util
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

import rollcast
from rollcast_actor.cli import add_tls_flags
from rollcast_common.errors import UsageError, exit_on_error, missing_extra, redaction, suggest
from rollcast_common.process.flags import Flags, seconds, whole
from rollcast_learner.app.cli import (
    PRECEDENCE,
    add_training_flags,
    explaining_interrupt,
    settle,
)
from rollcast_learner.app.interpreter import import_torch

_MOST_RUNS = 10_000
_RUN = "a run directory, or one checkpoint's folder in it"
_BEST = "take the checkpoint that did best in evaluation, not the newest"
_SET = "set", "KEY=VALUE", "any config key, such as algo.lr=1e-4"


def _train(flags: Flags, words: Sequence[str]) -> None:
    add_training_flags(flags, local_actors=True)
    flags.option("runs", "N", "repeat it over this many seeds", whole(1, _MOST_RUNS), variable=True)
    flags.option(
        "parallel", "N", "of those at a time (default: as fit)", whole(1, _MOST_RUNS), variable=True
    )
    given = flags.parse(words)
    runs, parallel = given.pop("runs"), given.pop("parallel")
    if parallel and not runs:
        raise UsageError("--parallel needs --runs. For more actors, give --actors.")
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE") != "1":
        raise UsageError("Under torchrun, start `learner`, and `actor --processes K` beside it.")
    with explaining_interrupt():
        from rollcast_actor.adapters.registry import find_env

        launch = settle(given, find_env)
        if runs:
            from rollcast.sweeps.repeats import repeat

            repeat(launch, runs, parallel)
        else:
            from rollcast.training import train_locally
            from rollcast_learner.app.config.launch import refuse_stray_resume

            refuse_stray_resume(launch)
            train_locally(launch)


def _eval(flags: Flags, words: Sequence[str]) -> None:
    flags.argument("run", _RUN)
    flags.option("episodes", "N", "how many to play", whole(1), 10)
    flags.switch("best", _BEST)
    flags.switch("stochastic", "sample actions, as in training")
    flags.option("seed", "N", "of the envs, and of any sampling", whole(0, 1 << 30), 0)
    flags.option("lesson", "N", "of the run's curricula (default: the last)", whole(0))
    flags.option("env", "ENV", "another env with the same spaces")
    flags.option("max-episode-steps", "N", "cut off longer ones (default: the run's)", whole(1))
    flags.switch("json", "print one JSON object")
    flags.option("video", "FILE", "record to this .mp4 or .gif file", Path)
    flags.switch("render", "play in a window, at real speed")
    given = flags.parse(words)
    as_json = given.pop("json")
    out = _reserve_stdout() if as_json else sys.stdout
    import_torch()
    result = rollcast.evaluate(**given)
    print(result.to_json() if as_json else result, file=out, flush=True)
    if given["video"] and not as_json:
        print(f"Wrote {given['video']}.")


def _export(flags: Flags, words: Sequence[str]) -> None:
    flags.argument("run", _RUN)
    flags.option("out", "FILE", "the ONNX file to write", Path, required=True)
    flags.option("policy", "NAME", "which one, if the run has several")
    flags.switch("best", _BEST)
    flags.switch("stochastic", "sample actions, from noise that you supply")
    flags.switch("unity", "with the inputs and outputs that Unity's ML-Agents expects")
    given = flags.parse(words)
    out, unity = given.pop("out"), given.pop("unity")
    import_torch()
    print(rollcast.load_policy(**given).export(out, unity=unity))


def _status(flags: Flags, words: Sequence[str]) -> None:
    flags.argument("learner", "its host:port, or its run directory")
    flags.switch("json", "print one JSON object")
    flags.heading("security")
    flags.option("token", "TEXT", "the learner's token, if it has one", variable=True)
    add_tls_flags(flags)
    given = flags.parse(words)
    as_json = given.pop("json")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from rollcast.status import fetch_status, print_status
    from rollcast_actor.runtime.options import ActorOptions

    status = fetch_status(ActorOptions(**given))
    print(json.dumps(status)) if as_json else print_status(status)


def _check_env(flags: Flags, words: Sequence[str]) -> None:
    flags.argument("env", "an env as for --env, a config file or a preset")
    flags.repeated(*_SET)
    flags.option("seconds", "SECONDS", "how long to step it", _seconds_or_none, 3)
    given = flags.parse(words)
    import_torch()
    from rollcast.checking import check, config_for

    raise SystemExit(check(config_for(given["env"], given["set"]), given["seconds"]))


def _plot(flags: Flags, words: Sequence[str]) -> None:
    flags.argument("run", "runs or folders of runs; seeds of one setting share a line", str, "+")
    flags.option("out", "FILE", "a .png, .svg or .pdf file (default: curves.png)", Path)
    flags.option("x", "AXIS", "steps or seconds", default="steps")
    choices = "return, length, eval, any key of metrics.jsonl, or RUDDER's rewards"
    flags.option("y", "AXIS", choices, default="return")
    given = flags.parse(words)
    from rollcast.plotting import plot

    written = plot(given["run"], given["out"], given["x"], given["y"])
    print(f"Wrote {written}.")


def _sweep(flags: Flags, words: Sequence[str]) -> None:
    flags.argument("config", "a config file with a `sweep` section", Path)
    flags.repeated(*_SET)
    folder = "where the trials go; give it again to go on (default: sweeps/<the file's name>)"
    flags.option("sweep-dir", "PATH", folder, Path, variable=True)
    flags.option("storage", "URL", "a database, for machines that share the sweep", variable=True)
    flags.option(
        "parallel", "N", "trials at a time (default: as fit)", whole(1, _MOST_RUNS), variable=True
    )
    flags.switch("retry", "try again the trials that have failed")
    given = flags.parse(words)
    for package in ("optuna", "matplotlib"):
        if not importlib.util.find_spec(package):
            raise missing_extra("rollcast sweep", package, "sweep")
    import_torch()
    from rollcast.sweeps.plan import read_plan
    from rollcast.sweeps.worker import run_sweep

    plan = read_plan(given["config"], given["set"])
    sweep_dir = given["sweep_dir"] or Path("sweeps", given["config"].stem)
    run_sweep(plan, sweep_dir, given["storage"], given["parallel"], given["retry"])


def _import_mlagents(flags: Flags, words: Sequence[str]) -> None:
    flags.argument("trainer", "an ML-Agents trainer config, of any age", Path)
    flags.option("out", "FILE", "the config to write", Path, Path("run.yaml"))
    flags.option("curriculum", "PATH", "an old curriculum: a folder of JSON files, or one", Path)
    flags.option("sampler", "FILE", "an old sampler file", Path)
    flags.repeated("behavior", "NAME", "import only this one; it may be repeated", "behaviour")
    flags.option("env", "PATH", "the Unity build (default: env_path, or else the Editor)")
    flags.switch("force", "replace --out if it exists")
    given = flags.parse(words)
    from rollcast.mlagents.conversion import convert
    from rollcast.mlagents.writing import report, write

    sources = (given[name] for name in ("trainer", "curriculum", "sampler", "behavior", "env"))
    write(conversion := convert(*sources), given["out"], given["force"])
    text = f"{report(conversion)}\n\nWrote {given['out']}, with these notes as comments.".lstrip()
    # It quotes the user's names, which a pipe on Windows may have no bytes for.
    print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


class _Command(NamedTuple):
    run: Callable[[Flags, Sequence[str]], None]
    arguments: str
    about: str
    epilog: str | None = None


COMMANDS = {
    "train": _Command(
        _train, "[CONFIG]", "Train on this machine: a learner, and actors for it.", PRECEDENCE
    ),
    "check-env": _Command(_check_env, "ENV", "Show an env's spaces, model, speed and problems."),
    "status": _Command(_status, "LEARNER", "Show how a running learner and its actors are doing."),
    "eval": _Command(_eval, "RUN", "Play episodes with a trained policy."),
    "export": _Command(_export, "RUN --out FILE", "Write a trained policy as one ONNX file."),
    "plot": _Command(_plot, "RUN...", "Draw the curves of runs."),
    "sweep": _Command(_sweep, "CONFIG", "Try a grid of settings, or search for good ones."),
    "import-mlagents": _Command(
        _import_mlagents, "TRAINER", "Turn Unity ML-Agents' config files into a config."
    ),
}


def _seconds_or_none(text: str) -> float:
    return 0 if text == "0" else seconds(text)


def _reserve_stdout() -> TextIO:
    """Send all other output to stderr for good: simulators print from C, and flush it at exit."""
    reserved = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return reserved


@contextmanager
def _ending_quietly() -> Iterator[None]:
    """At Ctrl-C, or when `| head` has read enough."""
    try:
        yield
        sys.stdout.flush()
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the flush at exit.
        raise SystemExit(1) from None


def _without_command(words: Sequence[str]) -> None:
    if words and not words[0].startswith("-"):
        hint = suggest(words[0], COMMANDS) or f" There are {', '.join(COMMANDS)}."
        raise UsageError(f"There is no command {words[0]!r}.{hint}")
    lines = [
        "Reinforcement learning with one learner and many light actors.",
        "\ncommands, each with its own --help:",
        *(f"  {name:17}{command.about}" for name, command in COMMANDS.items()),
    ]
    elsewhere = "To train across machines, use the commands `learner` and `actor`."
    flags = Flags("rollcast", "COMMAND [options]", "\n".join(lines), elsewhere)
    flags.switch("version", "show the version and exit")
    if flags.parse(words or ["--help"])["version"]:
        print(rollcast.__version__)


def main(words: Sequence[str] | None = None) -> None:
    words = sys.argv[1:] if words is None else words
    redaction.hide_in_output()
    with _ending_quietly(), exit_on_error():
        if command := words and COMMANDS.get(words[0]):
            usage = f"{command.arguments} [options]"
            command.run(
                Flags(f"rollcast {words[0]}", usage, command.about, command.epilog), words[1:]
            )
        else:
            _without_command(words)
