"""The `learner` command, and the flags that `rollcast train` shares with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rollcast_common.errors import RollcastError, UsageError, exit_on_error
from rollcast_common.process.flags import Command, Flag, SetFlag, run_command, under
from rollcast_learner.app.process import own_process

if TYPE_CHECKING:
    from rollcast_learner.app.config.launch import Launch
    from rollcast_learner.app.config.validation import EnvLookup

TRAINING_EPILOG = (
    "CONFIG is a YAML file of settings, or the name of a preset. A flag beats ROLLCAST_<FLAG> in "
    "the environment, which beats the file. Rollcast's docs/settings.md lists every key, and "
    "docs/configuration.md the presets."
)


def set_flag(text: str = "any config key, such as algo.lr=1e-4 or self_play=true") -> Flag:
    def key_for(word: str) -> str | None:
        from rollcast_learner.app.config import validation

        return validation.key_for(word)

    return SetFlag(text, key_for)


def trust_flag() -> Flag:
    return Flag("trust", None, "let a shared policy run the code that it names")


def training_params(local_actors: bool) -> list[click.Parameter]:
    """Returns the flags of a run. Config keys stay text, to be read and checked as a file's are."""
    envs = "a Gymnasium or PettingZoo id, module:factory, file.py:factory or unity:PATH"
    algorithms = (
        "ppo (the default), impala, a3c, poca, sac, td3, ddpg, dqn, r2d2, q, nstep-q, sarsa, bc, "
        "or your own module:Class"
    )
    what = under(
        "What to train",
        Flag("env", "ENV", envs),
        Flag("algo", "NAME", algorithms),
        Flag("seed", "N", "of the weights and the envs (default: drawn and recorded)"),
        set_flag(),
        Flag("init-from", "RUN", "start from a run, a shared policy or a Stable-Baselines3 .zip"),
        trust_flag(),
        Flag("demonstrations", "PATH", "a Minari dataset or Unity .demo file to learn from"),
        Flag("curiosity", "METHOD", "rnd or icm: a bonus for novelty, if rewards are rare"),
        Flag("lesson", "N", "the lesson that curricula start from"),
    )
    limits = under(
        "When to stop (default: after a million steps)",
        Flag("steps", "N", "after this many steps, such as 500k or 2M"),
        Flag("updates", "N", "after this many updates"),
        Flag("max-seconds", "TIME", "after this long, such as 600 or 2h"),
        Flag("stop-at", "RETURN", "or sooner, at this mean return (in self-play, this rating)"),
    )
    actors = (
        "to start (default: as cores and batch allow)"
        if local_actors
        else "that each round of --sync waits for"
    )
    hardware = under(
        "Where it runs",
        Flag("actors", "N", f"actors {actors}"),
        Flag("envs", "N", "envs for each actor (default: each chooses by the cost of a step)"),
        Flag(
            "inference", "MODE", "auto (the default), central (on the learner) or local (on actors)"
        ),
        Flag("device", "NAME", "auto (the default), cpu, cuda or cuda:N"),
        Flag("threads", "N", "the learner's threads (default: to fit the cores)"),
        Flag(
            "sync", None, "lockstep rounds, so that a seed gives the same weights; needs --actors"
        ),
    )
    token = "the secret that actors must show (default: made for you, unless --host is loopback)"
    network = under(
        "Network",
        Flag("host", "ADDRESS", "where to listen (default: 127.0.0.1)"),
        Flag("port", "N", f"for actors (default: {'any free one' if local_actors else 50051})"),
        Flag("metrics-port", "N", "for Prometheus (default: 9464)"),
        Flag("token", "TEXT", token, variable=True),
        Flag("advertise", "HOST[:PORT]", "the address to publish in the run directory"),
        Flag("ship", "DIR", "send this env code to actors that have --trust-learner"),
        Flag("tls-cert", "PATH", "the learner's certificate, for TLS"),
        Flag("tls-key", "PATH", "its private key"),
        Flag("tls-ca", "PATH", "let in only actors with a certificate from this authority"),
    )
    run = under(
        "The run",
        Flag("run-dir", "PATH", "a folder or s3://bucket/prefix (default: runs/<env>-<timestamp>)"),
        Flag("resume", None, "continue the run in --run-dir, or start it", variable=True),
        Flag("force", None, "replace the run in --run-dir", variable=True),
        Flag("tracker", "NAME", "wandb or mlflow, to send it the config, metrics and policy"),
        Flag("debug", None, "log every episode"),
    )
    config = click.Argument(["config"], type=Path, required=False)
    return [config, *what, *limits, *hardware, *network, *run]


def launch_from_flags(flags: dict[str, Any], find_env: "EnvLookup | None" = None) -> "Launch":
    """Returns the launch that the values of `training_params` ask for."""
    own_process()
    from rollcast_learner.app.config.launch import prepare_launch
    from rollcast_learner.app.config.layers import setting_layers

    switches = {name: "true" if flags[name] else None for name in ("sync", "debug")}
    keys: dict[str, Any] = flags | switches
    file, settings = keys.pop("config"), keys.pop("set")
    not_stored = {name: keys.pop(name) for name in ("resume", "force", "token", "trust")}
    return prepare_launch(file, setting_layers(keys, settings), **not_stored, find_env=find_env)


@contextmanager
def explain_interrupt() -> Iterator[None]:
    """Explains a second Ctrl-C, or a very early one. At the first, a learner saves and stops."""
    try:
        yield
    except KeyboardInterrupt:
        raise RollcastError("Stopped at once, without a last checkpoint.") from None


@click.command("learner", cls=Command, params=training_params(False), epilog=TRAINING_EPILOG)
def _learner(**flags: Any) -> None:
    """Serve actors, and train on what they collect. Actors may come and go at any time."""
    launch = launch_from_flags(flags)
    if flags["actors"] and not launch.config.sync:
        raise UsageError(
            "`learner` starts no actors, and takes --actors only with --sync. Run `actor`, or "
            "use `rollcast train`."
        )
    from rollcast_learner.app.learner import run_learner

    run_learner(launch)


def main(words: Sequence[str] | None = None) -> None:
    with exit_on_error(), explain_interrupt():
        run_command(_learner, words)
