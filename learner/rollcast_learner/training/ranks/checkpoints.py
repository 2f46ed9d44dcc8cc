"""Checkpoints among several learners, of which only the leader sees the run directory."""

from collections.abc import Callable

from rollcast_common.spaces import Arrays, Spaces
from rollcast_learner.storage.format import Checkpoint, PolicyState
from rollcast_learner.training.ranks.ranks import Ranks


def hand_down(ranks: Ranks, checkpoint: Checkpoint | None) -> Checkpoint | None:
    """The leader's, on every rank."""
    if ranks.size == 1:
        return checkpoint
    theirs = checkpoint.policies if checkpoint else {}
    outline = ranks.hand_down(
        checkpoint
        and {
            "config": checkpoint.config,
            "run": checkpoint.run,
            "policies": {
                name: (s.spaces.to_json(), s.updates, len(s.data)) for name, s in theirs.items()
            },
        }
    )
    if outline is None:
        return None
    policies = {}
    for name, (spaces, updates, shards) in outline["policies"].items():
        parts = [theirs[name].tensors, *theirs[name].data] if ranks.leads else [{}] * (1 + shards)
        tensors, *data = [_spread(ranks, arrays) for arrays in parts]
        policies[name] = PolicyState(Spaces.from_json(spaces), updates, tensors, data)
    return checkpoint or Checkpoint(outline["config"], outline["run"], policies)


def hand_up(ranks: Ranks, own: Callable[[], Arrays]) -> list[Arrays]:
    """On the leader, what each of the other ranks has."""
    if not ranks.leads:
        ranks.pass_arrays(own(), ranks.rank, 0)
        return []
    return [ranks.pass_arrays({}, source, 0) for source in range(1, ranks.size)]


def _spread(ranks: Ranks, arrays: Arrays) -> Arrays:
    for target in range(1, ranks.size) if ranks.leads else [ranks.rank]:
        arrays = ranks.pass_arrays(arrays, 0, target)
    return arrays
