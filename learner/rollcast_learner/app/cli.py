"""The `learner` command, and the flags that `rollcast train` shares with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollcast_common.errors import RollcastError, UsageError, exit_on_error
from rollcast_common.process.flags import Flags
from rollcast_learner.app.interpreter import import_torch

if TYPE_CHECKING:
    from rollcast_learner.app.config.launch import Launch
    from rollcast_learner.app.config.layers import EnvLookup

PRECEDENCE = "A flag beats ROLLCAST_<FLAG> in the environment, which beats the file."


def add_training_flags(flags: Flags, local_actors: bool) -> None:
    """Config keys are taken as text, so that they get the same reading and errors as a file's."""
    option, switch = flags.option, flags.switch
    flags.argument("config", "a YAML file of settings, or the name of a preset", Path, "?")

    flags.heading("what to train")
    option(
        "env", "ENV", "a Gymnasium or PettingZoo id, module:factory, file.py:factory or unity:PATH"
    )
    option(
        "algo", "NAME", "ppo (the default), impala, a3c, q, nstep-q, sarsa, ddpg or module:Class"
    )
    option("seed", "N", "of the weights and the envs (default: drawn and recorded)")
    flags.repeated("set", "KEY=VALUE", "any config key, such as algo.lr=1e-4")
    option("init-from", "RUN", "start from this run's weights")
    option("lesson", "N", "the lesson that curricula start from")

    flags.heading("when to stop (default: after a million steps)")
    option("steps", "N", "after this many steps")
    option("updates", "N", "after this many updates")
    option("max-seconds", "SECONDS", "after this long")
    option("stop-at", "RETURN", "or sooner, once the mean return has reached this")

    flags.heading("where it runs")
    starts = "actors to start (default: as cores and batch allow)"
    option("actors", "N", starts if local_actors else "actors that each round of --sync waits for")
    option("envs", "N", "envs for each actor (default: each chooses by the cost of a step)")
    option("inference", "MODE", "auto (the default), central (on the learner) or local (on actors)")
    option("device", "NAME", "auto (the default), cpu, cuda or cuda:N")
    option("threads", "N", "the learner's threads (default: to fit the cores)")
    switch("sync", "lockstep rounds, so that a seed gives the same weights; needs --actors")

    flags.heading("network")
    option("host", "ADDRESS", "where to listen (default: 127.0.0.1)")
    option("port", "N", f"for actors (default: {'any free one' if local_actors else 50051})")
    option("metrics-port", "N", "for Prometheus (default: 9464)")
    option(
        "token", "TEXT", "what actors must show (default: one is made off loopback)", variable=True
    )
    option("advertise", "HOST[:PORT]", "the address to publish in the run directory")
    option("ship", "DIR", "send this env code to actors that have --trust-learner")
    option("tls-cert", "PATH", "the learner's certificate, for TLS")
    option("tls-key", "PATH", "its private key")
    option("tls-ca", "PATH", "let in only actors with a certificate from this authority")

    flags.heading("the run")
    option("run-dir", "PATH", "a folder or s3://bucket/prefix (default: runs/<env>-<timestamp>)")
    switch("resume", "continue the run in --run-dir, or start it", variable=True)
    switch("force", "replace the run in --run-dir", variable=True)
    switch("debug", "log every episode")


def settle(given: dict[str, Any], find_env: "EnvLookup | None" = None) -> "Launch":
    """From the values of those flags, and of no others."""
    import_torch()
    from rollcast_learner.app.config.launch import prepare
    from rollcast_learner.app.config.overrides import setting_layers

    keys: dict[str, Any] = given | {
        switch: "true" if given[switch] else None for switch in ("sync", "debug")
    }
    file, settings = keys.pop("config"), keys.pop("set")
    not_stored = {name: keys.pop(name) for name in ("resume", "force", "token")}
    return prepare(file, setting_layers(keys, settings), **not_stored, find_env=find_env)


@contextmanager
def explaining_interrupt() -> Iterator[None]:
    """A learner stops in good order at the first Ctrl-C, so this is a second, or an early one."""
    try:
        yield
    except KeyboardInterrupt:
        raise RollcastError("Stopped at once, without a last checkpoint.") from None


def main(words: Sequence[str] | None = None) -> None:
    about = "Serve actors, and train on what they collect. Actors may come and go at any time."
    flags = Flags("learner", "[CONFIG] [options]", about, PRECEDENCE)
    add_training_flags(flags, local_actors=False)
    with exit_on_error(), explaining_interrupt():
        launch = settle(given := flags.parse(words))
        if given["actors"] and not launch.config.sync:
            raise UsageError(
                "`learner` starts no actors, and takes --actors only with --sync. Run `actor`, or "
                "use `rollcast train`."
            )
        from rollcast_learner.app.learner import run_learner

        run_learner(launch)
