"""Trains on one machine, with the learner in this process and the actors in new ones."""

import dataclasses
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from rollcast.guest import restoring_process
from rollcast.user_objects import as_settings, keep_objects, refuse_built_env
from rollcast_actor.adapters.registry import find_env, is_known_family
from rollcast_actor.envs.batch import EnvBatch
from rollcast_actor.pool.env_pool import check_env
from rollcast_actor.pool.seed_check import IGNORES_SEEDS, SeedCheck
from rollcast_actor.process.supervisor import Supervisor, pickle_provided
from rollcast_actor.process.worker import CHILD_VARIABLE
from rollcast_actor.runtime.options import ActorOptions
from rollcast_common.data.spaces import Spaces
from rollcast_common.envs.spec import EnvSpec, parse_wrappers
from rollcast_common.envs.unity import EDITOR
from rollcast_common.errors import UsageError
from rollcast_common.logs import log
from rollcast_common.user_code import references
from rollcast_common.user_code.callbacks import actor_callbacks
from rollcast_common.user_code.references import split_entry
from rollcast_common.user_code.values import names_not_stored
from rollcast_learner.app.config.launch import Launch, prepare_launch, refuse_missing_run
from rollcast_learner.app.config.layers import ConfigLayer, check_nesting
from rollcast_learner.app.config.root import Config
from rollcast_learner.app.config.unity import for_one_editor
from rollcast_learner.core.config.env import EnvConfig
from rollcast_learner.reporting.summary import Summary
from rollcast_learner.serving.shipping import as_shipped


def train(
    config: str | os.PathLike[str] | Mapping[str, Any] | Config | None = None,
    *,
    env: str | Callable[..., Any] | Mapping[str, Any] | EnvConfig | None = None,
    resume: bool = False,
    force: bool = False,
    token: str | None = None,
    trust: bool = False,
    **settings: Any,
) -> Summary:
    """Trains until a limit is reached or Ctrl-C is pressed, as `rollcast train` does.

    The learner runs in this process and the actors in new ones. No `__main__` guard is needed.
    Afterwards, this process has the generators and settings that it had before.

        summary = rollcast.train(env="CartPole-v1", stop_at=475, algo={"lr": 1e-3})

    Args:
        config: A YAML file or the name of a preset, or the same as a mapping or a `Config`.
        env: A Gymnasium id, `module:factory`, an `env` section, or a function or class that
            returns an env. It may be defined in the calling script or notebook.
        resume: Continue the run in `run_dir`, or start it if there is none.
        force: Replace the run in `run_dir`.
        token: What actors that join from elsewhere must show.
        trust: Let a shared policy in `init_from` bring the code that it names.
        **settings: Any other top-level config key. These beat `config`, key by key. Where a file
            names a class, as in `model.custom` or `callbacks`, the class itself will do. A
            schedule may be a function of the progress, and the arguments of an env, a wrapper or
            a callback any Python values.

    Raises:
        UsageError: The config or the env is at fault.
        RollcastError: The run failed.
    """
    file = Path(config) if isinstance(config, str | os.PathLike) else None
    with restoring_process():
        check_nesting([config, env, settings], "rollcast.train")
        given = {} if file or config is None else as_settings(config)
        refuse_built_env(env)
        layers = [
            ConfigLayer.from_setting(key, value, "rollcast.train")
            for key, value in [*given.items(), *as_settings({"env": env, **settings}).items()]
        ]
        launch = prepare_launch(
            file, layers, resume=resume, force=force, token=token, trust=trust, find_env=find_env
        )
        refuse_missing_run(launch)
        keep_objects(summary := train_locally(launch))
        return summary


def train_locally(launch: Launch) -> Summary:
    """Checks the env, and runs a learner that starts its own actors."""
    from rollcast_learner.app.learner import run_learner
    from rollcast_learner.app.local_actors import OnDeath
    from rollcast_learner.training import hardware

    if CHILD_VARIABLE in os.environ:
        raise UsageError(
            "An actor imported the env's file, and that called rollcast.train again. Pass the "
            "factory itself as `env`, or move it to a file of its own."
        )
    # A check of the Editor would use up the user's press of Play.
    if editor := launch.config.env.id == EDITOR:
        launch = dataclasses.replace(launch, config=for_one_editor(launch.config))
    config = launch.config
    with as_shipped(config, Path.cwd()) as spec:
        plays = config.needs_actors or config.eval.enabled or "env" in launch.given
        spaces = _check_env(spec, config) if spec and plays and not editor else None
        provided = pickle_provided(_needed_by_actors(spec or EnvSpec(""), config))

    def start_actors(
        address: str, token: str | None, on_death: OnDeath, on_output: Callable[[str], None]
    ) -> Supervisor:
        options = ActorOptions(
            address,
            threads=hardware.count_actor_threads(config),
            token=token,
            trust_learner=True,
            give_up_seconds=math.inf,
            hang_seconds=config.supervision.hang_seconds or math.inf,
            restarts=config.supervision.restarts,
            log_level="WARNING",
        )
        count = hardware.count_local_actors(config) + config.eval.enabled
        return Supervisor(
            options,
            count,
            lambda dead: on_death(dead.name, dead.cause, dead.restarted),
            provided,
            on_output,
        )

    return run_learner(launch, start_actors, spaces)


def _check_env(spec: EnvSpec, config: Config) -> dict[str, Spaces]:
    """Builds the env once, to find mistakes before anything is written. Returns its spaces."""
    seeds = SeedCheck()

    def examine(envs: EnvBatch) -> None:
        if types := envs.agent_types():
            config.refuse_if_all_frozen(config.policy_name(each) for each in types)
        if config.self_play:
            envs.seats()
        seeds.examine(envs)

    curriculum = config.fixed_curriculum(config.lesson or 0)
    spaces = check_env(spec, config.supervision.restarts, curriculum, examine)
    if seeds.needs_second_copy:
        check_env(spec, config.supervision.restarts, curriculum, seeds.examine)
    if seeds.ignores_seeds:
        log.warning(IGNORES_SEEDS.format(name=spec.id))
    return spaces


def _needed_by_actors(spec: EnvSpec, config: Config) -> dict[str, Any]:
    """Returns the objects that actors need, and that a new interpreter could not find by name."""
    callbacks = actor_callbacks(config.callbacks)
    names = [
        spec.id,
        config.policy_of or "",
        *config.scripts,
        *(wrapper.name for wrapper in parse_wrappers(spec.wrappers)),
    ]
    names += [split_entry(entry)[0] for entry in callbacks]
    names += names_not_stored([spec.kwargs, spec.wrappers, callbacks])
    needed = {name: references.provided[name] for name in names if name in references.provided}
    if spec.id in gym.registry and not is_known_family(spec.id):
        # The caller may have registered it by hand.
        needed[spec.id] = gym.registry[spec.id]
    return needed
