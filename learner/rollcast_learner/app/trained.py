"""A trained policy, from its run directory alone."""

import os
from dataclasses import dataclass
from pathlib import Path

import torch

from rollcast_common.data.games import Opponent, OpponentPolicy
from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import UsageError, redaction
from rollcast_common.user_code import references
from rollcast_learner.algorithms import find_algorithm
from rollcast_learner.app.config.root import Config
from rollcast_learner.demonstrations.dataset import can_stand_for
from rollcast_learner.models.acting import ActingModule, load_arrays
from rollcast_learner.models.actor_critic import ActorCritic
from rollcast_learner.models.export.acting_graph import export_graph
from rollcast_learner.models.export.converter import ExportError
from rollcast_learner.models.standard import actor_critic
from rollcast_learner.storage.finding import find_checkpoint
from rollcast_learner.storage.format import PolicyState


@dataclass(frozen=True)
class EnvSetup:
    """What it takes to build a run's env."""

    config: Config
    home: Path
    """The working directory of its learner."""


@dataclass(frozen=True)
class Trained(EnvSetup):
    steps: int
    module: ActingModule


def load_trained(
    path: str | os.PathLike[str], best: bool | None, model: str | None = None
) -> dict[str, Trained]:
    """Each policy of a run directory or of one checkpoint's folder.

    `model` replaces the user's class.
    """
    checkpoint = find_checkpoint(path, best)
    redaction.remember(redaction.find_secrets(checkpoint.config))
    home = Path(checkpoint.run["working_directory"])
    references.set_search_folders(home)  # The user's own algorithm defines a part of the config.
    config = Config.model_validate(checkpoint.config)
    references.set_search_folders(home, *([home / config.ship] if config.ship else []))
    states = checkpoint.policies.items()
    configs = {name: config.for_policy(name).for_spaces(state.spaces) for name, state in states}
    if model and not any(own.model.encoder or own.model.custom for own in configs.values()):
        raise UsageError(f"{path} was trained with a built-in model, so it takes no `model`.")
    steps = checkpoint.run["stats"]["steps"]
    return {
        name: Trained(config, home, steps, _rebuild(configs[name], state, model))
        for name, state in states
    }


def fitted_to_env(trained: Trained, policy: str, spaces: Spaces) -> ActingModule:
    """Returns the module, rebuilt for the env's bounds and masks if it had a dataset's."""
    config, module = trained.config.for_policy(policy), trained.module
    is_clone = config.algo.offline and can_stand_for(module.contract.spaces, spaces)
    if not (is_clone and isinstance(module, ActorCritic)):
        return module
    with torch.random.fork_rng(devices=[]):
        fitted = actor_critic(spaces, module.config)
    load_arrays(fitted, module.copy_weights())
    return fitted.eval()


def load_opponent(path: str) -> Opponent:
    """Returns a run or a checkpoint as a player that actors can run."""
    with references.scope():
        modules = {name: each.module for name, each in load_trained(path, None).items()}
    try:
        policies = {
            name: OpponentPolicy(
                m.contract, export_graph(m), m.copy_weights(), m.training_exploration
            )
            for name, m in modules.items()
        }
    except ExportError as error:
        raise UsageError(
            f"{path} cannot be an opponent, since its model does not export to ONNX: {error}"
        ) from None
    return Opponent(path, policies)


def _rebuild(config: Config, state: PolicyState, model: str | None) -> ActingModule:
    settings = config.model
    if model and (settings.encoder or settings.custom):
        settings = settings.model_copy(update={"encoder" if settings.encoder else "custom": model})
    # Building a model draws random numbers, which the caller's own code should not notice.
    with torch.random.fork_rng(devices=[]):
        algorithm = find_algorithm(config.algo.name)(
            config.algo, settings, state.spaces, torch.device("cpu")
        )
    # The checkpoint also holds the batch transforms, which a policy does not need in order to act.
    own = {key.partition(".")[0] for key in algorithm.state_dict()}
    load_arrays(algorithm, {k: t for k, t in state.tensors.items() if k.partition(".")[0] in own})
    return algorithm.policy.eval()
