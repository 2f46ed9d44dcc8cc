"""A trained policy, from its run directory alone."""

import os
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import torch

from rollcast_common.data.games import Opponent, OpponentPolicy
from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import UsageError, redaction
from rollcast_common.user_code import references
from rollcast_learner.algorithms import find_algorithm
from rollcast_learner.algorithms.base import Algorithm
from rollcast_learner.app.config.layers import ConfigLayer
from rollcast_learner.app.config.root import Config
from rollcast_learner.app.config.validation import validate
from rollcast_learner.demonstrations.dataset import can_stand_for
from rollcast_learner.models.acting import ActingModule, copy_arrays, load_arrays
from rollcast_learner.models.actor_critic import ActorCritic
from rollcast_learner.models.export.acting_graph import export_graph
from rollcast_learner.models.export.converter import ExportError
from rollcast_learner.models.standard import actor_critic
from rollcast_learner.storage.finding import find_checkpoint
from rollcast_learner.storage.format import Checkpoint, PolicyState
from rollcast_learner.storage.sharing import ENV_KEYS, MODEL_KEYS, SHARED, named_code, refuse_code


@dataclass(frozen=True)
class EnvSetup:
    """What it takes to build a run's env."""

    config: Config
    home: Path
    """The working directory of its learner."""
    _: KW_ONLY
    untrusted: tuple[str, ...] = ()
    """The code that a shared policy names for its env, and that the user has not agreed to."""


@dataclass(frozen=True)
class Trained(EnvSetup):
    steps: int
    algorithm: Algorithm

    @property
    def module(self) -> ActingModule:
        return self.algorithm.policy


def load_trained(path: str | os.PathLike[str], best: bool | None) -> dict[str, Trained]:
    """Returns each policy of a run directory or of one checkpoint's folder."""
    return build_trained(os.fspath(path), find_checkpoint(path, best))


def build_trained(
    place: str, checkpoint: Checkpoint, model: str | None = None, trust: bool = False
) -> dict[str, Trained]:
    """Returns each of a checkpoint's policies. `model` replaces the user's class."""
    redaction.remember(redaction.find_secrets(values := checkpoint.config))
    home, untrusted = Path(checkpoint.run["working_directory"]), list[str]()
    if checkpoint.run.get(SHARED) and not trust:
        own = values["model"]
        replaced = {"encoder" if own.get("encoder") else "custom": None} if model else {}
        refuse_code(place, named_code(values | {"model": own | replaced}, MODEL_KEYS))
        home, untrusted = Path.cwd(), named_code(values, ENV_KEYS)
    references.set_search_folders(home)  # The user's own algorithm defines a part of the config.
    config = validate(ConfigLayer(values, {(): place}))
    references.set_search_folders(home, *([home / config.ship] if config.ship else []))
    states = checkpoint.policies.items()
    configs = {name: config.for_policy(name).for_spaces(state.spaces) for name, state in states}
    if model and not any(own.model.encoder or own.model.custom for own in configs.values()):
        raise UsageError(f"{place} was trained with a built-in model, so it takes no `model`.")
    steps = checkpoint.run["stats"]["steps"]
    return {
        name: Trained(
            config, home, steps, _rebuild(configs[name], state, model), untrusted=tuple(untrusted)
        )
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


def _rebuild(config: Config, state: PolicyState, model: str | None) -> Algorithm:
    settings = config.model
    if model and (settings.encoder or settings.custom):
        settings = settings.model_copy(update={"encoder" if settings.encoder else "custom": model})
    # Building a model draws random numbers, which the caller's own code should not notice.
    with torch.random.fork_rng(devices=[]):
        algorithm = find_algorithm(config.algo.name)(
            config.algo, settings, state.spaces, torch.device("cpu")
        )
    # A checkpoint also holds the batch transforms, and a shared one has no optimiser.
    fresh = copy_arrays(algorithm.state_dict())
    own = {key.partition(".")[0] for key in fresh}
    saved = {key: a for key, a in state.tensors.items() if key.partition(".")[0] in own}
    load_arrays(algorithm, {k: a for k, a in fresh.items() if not k.startswith("policy.")} | saved)
    return algorithm.eval()
