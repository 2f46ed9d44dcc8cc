"""The `learner` command, and the flags that `rollcast train` shares with it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rollcast_common.errors import RollcastError, UsageError, exit_on_error
from rollcast_common.variables import variable_for

if TYPE_CHECKING:
    from rollcast_learner.config.launch import Launch
    from rollcast_learner.config.layers import EnvLookup, Layer

# Flags whose values are text even where they look like numbers, and their config keys.
_TEXT_FLAGS = {
    "env": "env.id",
    "algo": "algo.name",
    **{flag: flag for flag in ("run_dir", "init_from", "ship", "host", "advertise")},
    **{f"tls_{part}": f"tls.{part}" for part in ("cert", "key", "ca")},
}


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def _option(panel: str, metavar: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel, **more)


def _switch(name: str, text: str) -> Any:
    return typer.Option(
        f"--{name}", help=text, rich_help_panel="Run", envvar=variable_for(name), show_envvar=False
    )


def training_command(
    run: Callable[["Launch"], object],
    find_env: "EnvLookup | None" = None,
    repeat: Callable[["Launch", int, int | None], object] | None = None,
) -> Callable[..., None]:
    """A command that settles a config from its flags and hands it to `run`.

    One that can `repeat` a run is one that starts its own actors.

    Values are taken as text, so that they get the same reading and the same errors as a file's.
    """
    local_actors = repeat is not None
    many: dict[str, Any] = {"min": 1, "hidden": not local_actors, "show_envvar": False}

    def command(
        config: Annotated[
            Path | None, typer.Argument(help="A YAML file of settings, or the name of a preset.")
        ] = None,
        env: Annotated[
            str | None,
            _option("What", "ENV", "A Gymnasium id, module:factory or file.py:factory.", "--env"),
        ] = None,
        algo: Annotated[
            str | None,
            _option(
                "What",
                "NAME",
                "ppo (the default), impala, a3c, q, nstep-q, sarsa, ddpg or module:Class.",
            ),
        ] = None,
        seed: Annotated[str | None, _option("What", "N", "Default: drawn and recorded.")] = None,
        settings: Annotated[
            list[str] | None,
            _option("What", "KEY=VALUE", "Any config key, such as algo.lr=1e-4.", "--set"),
        ] = None,
        init_from: Annotated[
            str | None, _option("What", "RUN", "Start from this run's weights.")
        ] = None,
        lesson: Annotated[
            str | None, _option("What", "N", "The lesson that curricula start from.")
        ] = None,
        ship: Annotated[
            str | None, _option("What", "DIR", "Send this env code to actors that trust it.")
        ] = None,
        steps: Annotated[
            str | None,
            _option("Until", "N", "Steps to train on. Default: 1e6, without one of the next two."),
        ] = None,
        updates: Annotated[str | None, _option("Until", "N", "Updates to make.")] = None,
        max_seconds: Annotated[str | None, _option("Until", "SECONDS", "Time to run for.")] = None,
        stop_at: Annotated[
            str | None, _option("Until", "RETURN", "The mean return to reach.")
        ] = None,
        actors: Annotated[
            str | None,
            _option("Where", "N", "Actors to start." if local_actors else "Actors for --sync."),
        ] = None,
        sync: Annotated[
            bool,
            typer.Option(
                "--sync",
                help="Lockstep rounds, so that a seed gives the same weights. Needs --actors.",
                rich_help_panel="Where",
            ),
        ] = False,
        envs: Annotated[
            str | None, _option("Where", "N", "Envs for each actor. Default: 16.")
        ] = None,
        inference: Annotated[
            str | None,
            _option("Where", "MODE", "auto, central (on the learner) or local (on the actors)."),
        ] = None,
        device: Annotated[
            str | None, _option("Where", "NAME", "auto, cpu, cuda or cuda:N.")
        ] = None,
        threads: Annotated[
            str | None, _option("Where", "N", "The learner's threads. Default: to fit the cores.")
        ] = None,
        host: Annotated[
            str | None, _option("Network", "ADDRESS", "Where to listen. Default: 127.0.0.1.")
        ] = None,
        port: Annotated[
            str | None,
            _option(
                "Network", "N", f"For actors. Default: {'any free one' if local_actors else 50051}."
            ),
        ] = None,
        metrics_port: Annotated[
            str | None, _option("Network", "N", "For Prometheus. Default: 9464.")
        ] = None,
        token: Annotated[
            str | None,
            _option(
                "Network",
                "TEXT",
                "What actors must show. Off loopback, one is made if need be.",
                envvar="ROLLCAST_TOKEN",
                show_envvar=False,
            ),
        ] = None,
        advertise: Annotated[
            str | None,
            _option("Network", "HOST[:PORT]", "The address to publish in the run directory."),
        ] = None,
        tls_cert: Annotated[
            str | None, _option("Network", "PATH", "The learner's certificate, for TLS.")
        ] = None,
        tls_key: Annotated[str | None, _option("Network", "PATH", "Its private key.")] = None,
        tls_ca: Annotated[
            str | None,
            _option("Network", "PATH", "Demand actors' certificates from this authority."),
        ] = None,
        run_dir: Annotated[
            str | None,
            _option("Run", "PATH", "Or s3://bucket/prefix. Default: runs/<env>-<timestamp>."),
        ] = None,
        resume: Annotated[
            bool, _switch("resume", "Continue the run in --run-dir, or start it.")
        ] = False,
        force: Annotated[bool, _switch("force", "Replace the run in --run-dir.")] = False,
        runs: Annotated[
            int | None,
            _option("Run", "N", "Repeat it over N seeds.", envvar="ROLLCAST_RUNS", **many),
        ] = None,
        parallel: Annotated[
            int | None,
            _option(
                "Run",
                "N",
                "Of those at a time. Default: as fit.",
                envvar="ROLLCAST_PARALLEL",
                **many,
            ),
        ] = None,
        debug: Annotated[
            bool, typer.Option("--debug", help="Log every episode.", rich_help_panel="Run")
        ] = False,
    ) -> None:
        flags = {
            "env": env, "algo": algo, "seed": seed, "steps": steps, "updates": updates,
            "max_seconds": max_seconds, "stop_at": stop_at, "actors": actors, "envs": envs,
            "inference": inference, "device": device, "threads": threads, "host": host,
            "port": port, "metrics_port": metrics_port, "run_dir": run_dir,
            "init_from": init_from, "ship": ship, "advertise": advertise,
            "tls_cert": tls_cert, "tls_key": tls_key, "tls_ca": tls_ca, "lesson": lesson,
            "sync": "true" if sync else None, "debug": "true" if debug else None,
        }  # fmt: skip
        with exit_on_error():
            try:
                from rollcast_learner.config.launch import prepare

                layers = setting_layers(flags, settings or [])
                launch = prepare(
                    config, layers, resume=resume, force=force, token=token, find_env=find_env
                )
                if actors and not (local_actors or launch.config.sync):
                    raise UsageError(
                        "`learner` starts no actors, and takes --actors only with --sync. Run "
                        "`actor`, or use `rollcast train`."
                    )
                if (runs or parallel) and not (repeat and runs):
                    raise UsageError("--runs is for `rollcast train`, and --parallel needs it.")
                repeat(launch, runs, parallel) if repeat and runs else run(launch)
            except KeyboardInterrupt:
                raise RollcastError("Stopped at once, without a last checkpoint.") from None

    return command


def setting_layers(flags: dict[str, str | None], settings: list[str]) -> "list[Layer]":
    """In rising order: `ROLLCAST_*`, then `--set`, then the other flags."""
    from rollcast_learner.config.layers import Layer
    from rollcast_learner.config.yaml_text import read_value

    def flag_layer(flag: str, text: str, origin: str) -> Layer:
        value = text if flag in _TEXT_FLAGS else read_value(text)
        return Layer.from_setting(_TEXT_FLAGS.get(flag, flag), value, origin)

    def setting_layer(setting: str, origin: str) -> Layer:
        key, equals, text = setting.partition("=")
        if not (equals and key.strip()):
            return Layer({}, {}, [f"{origin}: write {setting!r} as key=value, like algo.lr=1e-4."])
        return Layer.from_setting(key.strip(), read_value(text), f"{origin} {key}")

    variables = {flag: variable_for(flag) for flag in flags}
    return [
        *(
            setting_layer(s, "ROLLCAST_SET")
            for s in os.environ.get("ROLLCAST_SET", "").split(";")
            if s.strip()
        ),
        *(flag_layer(f, text, v) for f, v in variables.items() if (text := os.environ.get(v))),
        *(setting_layer(setting, "--set") for setting in settings),
        *(
            flag_layer(f, text, f"--{f.replace('_', '-')}")
            for f, text in flags.items()
            if text is not None
        ),
    ]


def _serve(launch: "Launch") -> None:
    from rollcast_learner.learner import run_learner

    run_learner(launch)


def main() -> None:
    app = new_app()
    help_text = (
        "Serve actors and train on what they collect. Actors may come and go at any time.\n\n"
        "A flag beats ROLLCAST_<FLAG> in the environment, which beats the file."
    )
    app.command(help=help_text)(training_command(_serve))
    app(prog_name="learner")
