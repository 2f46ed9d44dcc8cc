"""Checkpoints among several learners, of which only the leader sees the run directory."""

from rollcast_common.spaces import Arrays, Spaces
from rollcast_learner.checkpoints.format import Checkpoint, PolicyState
from rollcast_learner.ranks.ranks import Ranks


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
            "policies": {name: (s.spaces.to_json(), s.updates) for name, s in theirs.items()},
        }
    )
    if outline is None:
        return None
    policies = {}
    for name, (spaces, updates) in outline["policies"].items():
        tensors = _spread(ranks, theirs[name].tensors if ranks.leads else {})
        policies[name] = PolicyState(Spaces.from_json(spaces), updates, tensors)
    return checkpoint or Checkpoint(outline["config"], outline["run"], policies)


def _spread(ranks: Ranks, arrays: Arrays) -> Arrays:
    for target in range(1, ranks.size) if ranks.leads else [ranks.rank]:
        arrays = ranks.pass_arrays(arrays, 0, target)
    return arrays
