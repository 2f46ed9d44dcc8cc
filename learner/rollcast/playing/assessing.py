"""Asks a trained algorithm for its values and its actions' probabilities."""

import torch

from rollcast_common.data.spaces import Array, Arrays, LeafKind
from rollcast_common.errors import UsageError
from rollcast_learner.algorithms.base import Algorithm
from rollcast_learner.core.batch import Rows
from rollcast_learner.models.acting import example_inputs
from rollcast_learner.models.epsilon_greedy import EpsilonGreedyPolicy


@torch.no_grad()
def values(algorithm: Algorithm, inputs: Arrays) -> Array:
    """Returns a value for each row of a policy's `inputs`."""
    spaces = algorithm.policy.contract.spaces
    if missing := [leaf.name for leaf in spaces.observation if leaf.name not in inputs]:
        raise UsageError(f"The critic also needs {missing[0]}, which only training gives it.")
    try:
        return algorithm.state_values(_as_rows(algorithm, inputs))[0].numpy()
    except NotImplementedError:
        raise UsageError(f"{algorithm.config.name} gives no values.") from None


@torch.no_grad()
def probabilities(algorithm: Algorithm, inputs: Arrays, exploration: float) -> Arrays:
    """Returns [rows, ..., choices] for each discrete leaf of the action.

    Q-learning takes its best action, or with the probability `exploration` any allowed one.
    """
    module = algorithm.policy
    if not (leaves := [x for x in module.contract.spaces.action if x.kind is not LeafKind.BOX]):
        raise UsageError(
            "Continuous actions have no probabilities. To see how they spread, load the policy "
            "with stochastic=True, and call it on a batch of copies of the observation."
        )
    rows = _as_rows(algorithm, inputs)
    if isinstance(module, EpsilonGreedyPolicy):
        own = module.values(rows, slice(1))
        greedy = torch.nn.functional.one_hot(own.best(), own.allowed.shape[-1])
        table = greedy.float().lerp(own.allowed / own.allowed.sum(-1, True), float(exploration))
    else:
        try:
            log_probs = algorithm.action_distribution(rows).log_probs
        except NotImplementedError:
            raise UsageError(f"{algorithm.config.name} gives no probabilities.") from None
        assert log_probs is not None
        table = log_probs.exp()
    parts = table[0].split([len(leaf.choices()) for leaf in leaves], dim=1)
    return {
        leaf.name: part[..., : max(leaf.choices())].reshape(len(part), *leaf.shape, -1).numpy()
        for leaf, part in zip(leaves, parts, strict=True)
    }


def _as_rows(algorithm: Algorithm, inputs: Arrays) -> Rows:
    """Returns one step from these inputs. Its action, and the row after it, stand for nothing."""
    contract, count = algorithm.policy.contract, len(inputs["reward"])
    given = {k: torch.tensor(a) for k, a in (example_inputs(contract, count) | inputs).items()}
    tensors = {k: t if k.startswith("state/") else torch.stack([t, t]) for k, t in given.items()}
    outputs = algorithm.policy.act(given)
    tensors |= {name: rows[None] for name, rows in outputs.items()}
    tensors["first"] = torch.zeros(2, count, dtype=torch.bool)
    return Rows.from_tensors(tensors, contract)
