"""What an actor reports about its envs, whatever their kind: steps, episodes and timings."""

from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np

from rollcast_common.data.spaces import Array, Arrays, Spec

# The kinds of row. Plain ints, because numpy compares an array with an enum several times slower.
PADDING: Final = 0
FIRST: Final = 1
MID: Final = 2
TERMINATED: Final = 3
TRUNCATED: Final = 4

REWARD = Spec("reward", np.dtype(np.float32), ())
KIND = Spec("kind", np.dtype(np.uint8), ())
SLOTS = Spec("slots", np.dtype(np.int32), ())

CUT = "cut"
"""An evaluation metric that is 1 for an episode that was cut off at the step limit, or else 0."""


@dataclass(slots=True)
class Step:
    """The result of one call of a group's envs: a row for each slot that has news.

    An episode's last observation is a row of its own, whose action is ignored. The move from it
    to the next episode's first row is no transition.
    """

    observation: Arrays
    reward: Array
    """The total that each agent earned since its last action."""
    kind: Array
    mask: Array | None = None
    slots: Array | None = None
    """The slot of each row. None means all slots, in order."""

    def select(self, rows: Array) -> "Step":
        observation = {name: leaf[rows] for name, leaf in self.observation.items()}
        mask = None if self.mask is None else self.mask[rows]
        slots = rows if self.slots is None else self.slots[rows]
        return Step(observation, self.reward[rows], self.kind[rows], mask, slots)


@dataclass(slots=True)
class Episodes:
    """Finished episodes, with the env's own returns."""

    returns: list[float]
    lengths: list[int]
    slots: list[int] = field(default_factory=list)
    """The slot in which each episode ended. Only the actor knows these."""
    metrics: dict[str, list[float]] = field(default_factory=dict)
    """The user's metrics, with a value or NaN for each episode."""
    lessons: list[int] = field(default_factory=list)
    """The lesson revision under which each episode began. It is empty without a curriculum."""
    agent_types: dict[str, list[float]] = field(default_factory=dict)
    """In an evaluation, each agent type's mean return in each episode, or NaN."""
    video: bytes = b""
    """An MP4 file of an evaluation's first episode."""
    video_problem: str = ""

    def to_json(self) -> dict[str, Any]:
        """Returns the fields that training episodes use, as arguments for this class."""
        return {key: getattr(self, key) for key in ("returns", "lengths", "metrics", "lessons")}


@dataclass(slots=True)
class Timing:
    """Where an actor's time went, in seconds. The first four fields add up to the total."""

    env: float = 0.0
    inference: float = 0.0
    messages: float = 0.0
    """The time spent on encoding, sending and decoding."""
    waiting: float = 0.0
    """The time spent waiting for credit or for actions."""
    round_trips: float = 0.0
    """The time from each step to its actions, summed over the groups."""
