"""The interface of a file of demonstrations, and the checks that it fits an env."""

from typing import NamedTuple, Protocol

import numpy as np

from rollcast_common.data.spaces import Array, Arrays, Leaf, LeafKind, Spaces
from rollcast_common.errors import UsageError, printable


class Demonstration(NamedTuple):
    """One episode of T steps."""

    arrays: Arrays
    """T + 1 observations and T actions, by the names of their leaves, and any T + 1 of `mask`."""
    rewards: Array
    terminated: bool


class Dataset(Protocol):
    """Episodes on the disk, which are read one at a time."""

    name: str
    spaces: Spaces
    episodes: int
    steps: int

    def read(self, index: int) -> Demonstration: ...


def damaged(name: str, problem: object) -> UsageError:
    detail = printable(str(problem), 300).rstrip(".")
    return UsageError(f"{name} is damaged or cut short: {detail}. Copy or record it again.")


def space_differences(recorded: Spaces, env: Spaces) -> list[str]:
    """Describes each difference that would change what a number means."""
    theirs, ours = (
        {leaf.name: _describe(leaf) for leaf in each.observation + each.action}
        for each in (recorded, env.without_critic())
    )
    return [
        f"{printable(name, 100)} is {theirs.get(name, 'absent')} there, and "
        f"{ours.get(name, 'absent')} in the env."
        for name in ours | theirs
        if ours.get(name) != theirs.get(name)
    ]


def check_spaces(dataset: Dataset, spaces: Spaces) -> None:
    if differences := space_differences(dataset.spaces, spaces):
        heading = f"The demonstrations in {dataset.name} do not fit the env and its wrappers."
        raise UsageError("\n  ".join([heading, *differences[:10]]))


def can_stand_for(recorded: Spaces, env: Spaces) -> bool:
    """True if the weights of a policy for the recorded spaces also serve in the env."""
    layouts = ([(x.name, x.stack) for x in s.observation + s.action] for s in (recorded, env))
    return next(layouts) == next(layouts) and not space_differences(recorded, env)


def read_checked(dataset: Dataset, index: int) -> Demonstration:
    """Returns an episode in which every array has its shape, and every number is valid."""
    episode, spaces = dataset.read(index), dataset.spaces
    steps, where = len(episode.rewards), f"Episode {index} of {dataset.name}"
    if np.ndim(episode.rewards) != 1 or not np.isfinite(episode.rewards).all():
        raise UsageError(f"{where} has a reward that is not one finite number.")
    for leaf in spaces.observation + spaces.action:
        rows, count = episode.arrays[leaf.name], steps + (leaf in spaces.observation)
        if len(rows) != count or rows.size != count * leaf.size:
            raise UsageError(
                f"{where} has {steps} rewards, so its {leaf.name} should be "
                f"{[count, *leaf.shape]}, but is {list(rows.shape)}."
            )
        flat, (low, high) = rows.reshape(count, leaf.size), leaf.bounds()
        if rows.dtype.kind == "f" and not np.isfinite(rows).all():
            raise UsageError(f"{where} has NaN or infinity in its {leaf.name}.")
        if leaf.kind is not LeafKind.BOX and ((flat < low) | (flat > high) | (flat % 1 > 0)).any():
            raise UsageError(f"{where} has a value outside its space, which is {leaf}.")
        episode.arrays[leaf.name] = rows.reshape(count, *leaf.shape)
    return episode


def _describe(leaf: Leaf) -> str:
    """Leaves out what does not matter: a float's precision, and a measurement's bounds."""
    what = "floats" if leaf.dtype.kind == "f" else "whole numbers"
    text = (
        f"{list(leaf.shape)} {what}" if leaf.kind is LeafKind.BOX else f"{list(leaf.shape)} choices"
    )
    if leaf.kind is LeafKind.BOX and not leaf.name.startswith("action"):
        return text
    low, high = (", ".join(f"{end:.5g}" for end in ends) for ends in (leaf.low, leaf.high))
    return f"{text} from {low} to {high}"
