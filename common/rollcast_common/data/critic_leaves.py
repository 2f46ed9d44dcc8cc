"""Names the leaves that an actor adds to a multi-agent observation, for the critic alone."""

from dataclasses import replace

from rollcast_common.data.spaces import CRITIC, Leaf

STATE = f"{CRITIC}/state"
PRESENT = f"{CRITIC}/present"
"""A flag for the agent itself, which is false once it has left, and one for each teammate."""


def teammates_name(name: str) -> str:
    """Returns where teammates' values of an observation's or an action's leaf are.

    A row has their present observations, and the actions that those of the row before then took.
    """
    return f"{CRITIC}/team/{name}"


def of_teammates(leaf: Leaf, count: int) -> Leaf:
    low, high = (ends * (count if len(ends) > 1 else 1) for ends in (leaf.low, leaf.high))
    name, shape = teammates_name(leaf.name), (count, *leaf.shape)
    return replace(leaf, name=name, shape=shape, low=low, high=high)
