"""A trained policy, from its run directory alone."""

from dataclasses import dataclass
from pathlib import Path

import torch

from rollcast_common import references
from rollcast_common.errors import RollcastError, UsageError
from rollcast_learner.algorithms import find_algorithm
from rollcast_learner.checkpoints.directory import CHECKPOINTS
from rollcast_learner.checkpoints.format import MANIFEST, Checkpoint, DamagedError, read_checkpoint
from rollcast_learner.checkpoints.keeper import BEST, LATEST, load_newest
from rollcast_learner.config.run import Config
from rollcast_learner.networks.acting import ActingModule, load_arrays


@dataclass(frozen=True)
class Trained:
    config: Config
    steps: int
    module: ActingModule


def load_trained(path: Path, best: bool, model: str | None = None) -> Trained:
    """`path` is a run directory or one checkpoint's folder. `model` replaces the user's class."""
    checkpoint = _find(path.expanduser(), best)
    config = Config.model_validate(checkpoint.config)
    references.also_look_in(Path(checkpoint.run["working_directory"]))
    if model:
        if not (config.model.encoder or config.model.custom):
            raise UsageError(f"{path} was trained with a built-in model, so it takes no `model`.")
        key = "encoder" if config.model.encoder else "custom"
        config = config.model_copy(update={"model": config.model.model_copy(update={key: model})})
    (state,) = checkpoint.policies.values()
    # Building a model draws random numbers, which the caller's own code should not notice.
    with torch.random.fork_rng(devices=[]):
        algorithm = find_algorithm(config.algo.name)(
            config.algo, config.model, state.spaces, torch.device("cpu")
        )
    load_arrays(algorithm, state.tensors)
    return Trained(config, checkpoint.run["stats"]["steps"], algorithm.policy.eval())


def _find(path: Path, best: bool) -> Checkpoint:
    if (path / MANIFEST).is_file():
        try:
            return read_checkpoint(path)
        except DamagedError as error:
            raise RollcastError(f"The checkpoint {path} is damaged: {error}.") from None
    if checkpoint := load_newest(path / CHECKPOINTS, BEST if best else LATEST):
        return checkpoint
    if best and (path / CHECKPOINTS).is_dir():
        raise UsageError(
            f"{path} has no best checkpoint, which takes eval.every_steps in training."
        )
    raise UsageError(
        f"There is no checkpoint in {path}. Give a run directory, such as runs/<env>-<time>."
    )
