"""A learner and its actors on one machine."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
from pydantic import BaseModel

from rollcast_actor.envs.build import check_env
from rollcast_actor.envs.registry import find_env
from rollcast_actor.options import ActorOptions
from rollcast_actor.processes import ActorProcesses
from rollcast_actor.worker import CHILD_VARIABLE
from rollcast_common import references
from rollcast_common.errors import UsageError
from rollcast_learner.config.launch import Launch, prepare
from rollcast_learner.config.layers import Layer
from rollcast_learner.config.run import Config, EnvConfig
from rollcast_learner.reporting.summary import Summary


def train(
    config: str | os.PathLike[str] | Mapping[str, Any] | Config | None = None,
    *,
    env: str | Callable[..., Any] | Mapping[str, Any] | EnvConfig | None = None,
    resume: bool = False,
    force: bool = False,
    token: str | None = None,
    **settings: Any,
) -> Summary:
    """Train until a limit is reached or Ctrl-C is pressed, as `rollcast train` does.

    The learner runs in this process and the actors in new ones. No `__main__` guard is needed.

        summary = rollcast.train(env="CartPole-v1", stop_at=475, algo={"lr": 1e-3})

    Args:
        config: A YAML file, or the same as a mapping or a `Config`.
        env: A Gymnasium id, `module:factory`, an `env` section, or a function or class that
            returns an env. It may be defined in the calling script or notebook.
        resume: Continue the run in `run_dir`.
        force: Replace the run in `run_dir`.
        token: What actors that join from elsewhere must show.
        **settings: Any other top-level config key. These beat `config`, key by key.

    Raises:
        UsageError: The config or the env is at fault.
        RollcastError: The run failed.
    """
    file = Path(config) if isinstance(config, str | os.PathLike) else None
    given = {} if file or config is None else _plain(config)
    with _providing():
        if callable(env):
            env = _reference_to(env)
        elif isinstance(env, gym.Env | gym.vector.VectorEnv):
            raise UsageError(
                "Each actor builds its own envs, so give a function or class that does."
            )
        layers = [
            Layer.from_setting(key, _plain(value), "rollcast.train")
            for key, value in [*given.items(), ("env", env), *settings.items()]
        ]
        launch = prepare(file, layers, resume=resume, force=force, token=token, find_env=find_env)
        return train_locally(launch)


def train_locally(launch: Launch) -> Summary:
    from rollcast_learner import hardware
    from rollcast_learner.learner import run_learner

    if CHILD_VARIABLE in os.environ:
        raise UsageError(
            "An actor imported the env's file, and that called rollcast.train again. Pass the "
            "factory itself as `env`, or move it to a file of its own."
        )
    config = launch.config
    if spec := config.env.spec():
        check_env(spec)
        # An id that the caller registered by hand is unknown to a fresh interpreter.
        if isinstance(found := find_env(spec.id), gym.envs.registration.EnvSpec):
            references.provided[spec.id] = found

    def start_actors(address: str, token: str | None) -> ActorProcesses:
        threads = hardware.count_actor_threads(config)
        options = ActorOptions(
            address, threads=threads, token=token, trust_learner=True, log_level="WARNING"
        )
        return ActorProcesses(options, hardware.count_local_actors(config))

    return run_learner(launch, start_actors)


def _plain(value: Any) -> Any:
    """Config objects as the mappings that they were made from, so that they merge key by key."""
    if isinstance(value, BaseModel):
        keys = value.model_fields_set | ({"name"} & type(value).model_fields.keys())
        return {key: _plain(getattr(value, key)) for key in keys}
    return (
        {key: _plain(inner) for key, inner in value.items()}
        if isinstance(value, Mapping)
        else value
    )


def _reference_to(factory: Callable[..., Any]) -> str:
    """A name by which actors find the factory: its real one, if it can be imported."""
    module = getattr(factory, "__module__", None) or "__main__"
    name = getattr(factory, "__name__", type(factory).__name__)
    importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is factory
    reference = f"{module if importable else '__main__'}:{name.strip('<>')}"
    references.provided[reference] = factory
    return reference


@contextmanager
def _providing() -> Iterator[None]:
    """Forget what this call provided, so that the next sees a notebook's newer definitions."""
    before = dict(references.provided)
    try:
        yield
    finally:
        references.provided.clear()
        references.provided.update(before)
