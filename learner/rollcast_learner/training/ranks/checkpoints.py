"""Checkpoints among several learners, of which only the leader sees the run directory."""

from collections.abc import Callable

from rollcast_common.data.spaces import Arrays, Spaces
from rollcast_learner.storage.format import Checkpoint, PolicyState
from rollcast_learner.training.ranks.group import RankGroup


def broadcast(ranks: RankGroup, checkpoint: Checkpoint | None) -> Checkpoint | None:
    """The leader's, on every rank."""
    if ranks.size == 1:
        return checkpoint
    theirs = checkpoint.policies if checkpoint else {}
    outline = ranks.broadcast(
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
        parts = (
            [theirs[name].tensors, *theirs[name].data] if ranks.is_leader else [{}] * (1 + shards)
        )
        tensors, *data = [_spread(ranks, arrays) for arrays in parts]
        policies[name] = PolicyState(Spaces.from_json(spaces), updates, tensors, data)
    return checkpoint or Checkpoint(outline["config"], outline["run"], policies)


def gather_arrays(ranks: RankGroup, own: Callable[[], Arrays]) -> list[Arrays]:
    """On the leader, what each of the other ranks has."""
    if not ranks.is_leader:
        ranks.send_arrays(own(), ranks.rank, 0)
        return []
    return [ranks.send_arrays({}, source, 0) for source in range(1, ranks.size)]


def _spread(ranks: RankGroup, arrays: Arrays) -> Arrays:
    for target in range(1, ranks.size) if ranks.is_leader else [ranks.rank]:
        arrays = ranks.send_arrays(arrays, 0, target)
    return arrays
