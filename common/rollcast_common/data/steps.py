"""The one format in which every kind of env reports."""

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
"""An evaluation's metric: 1 for an episode that was cut off at the limit of steps, or else 0."""


@dataclass(slots=True)
class Step:
    """One row for each slot that has something to report.

    An episode's last observation is a row of its own, whose action is ignored. The move from it
    to the next episode's first row is no transition.
    """

    observation: Arrays
    reward: Array
    """All that each agent earned since its last action."""
    kind: Array
    mask: Array | None = None
    slots: Array | None = None
    """The slot of each row. None means all slots, in order."""


@dataclass(slots=True)
class Episodes:
    """Episodes that ended, with the env's own returns."""

    returns: list[float]
    lengths: list[int]
    slots: list[int] = field(default_factory=list)
    """Where each ended. Known only on the actor."""
    metrics: dict[str, list[float]] = field(default_factory=dict)
    """The user's own, with a value or NaN for each episode."""
    lessons: list[int] = field(default_factory=list)
    """The revision of the lesson under which each began. Empty without a curriculum."""
    agent_types: dict[str, list[float]] = field(default_factory=dict)
    """Of an evaluation: the mean return of each type's agents in each episode, or NaN."""
    video: bytes = b""
    """Of an evaluation's first episode, as an MP4 file."""
    video_problem: str = ""

    def to_json(self) -> dict[str, Any]:
        """Of training episodes, as arguments for this class."""
        return {key: getattr(self, key) for key in ("returns", "lengths", "metrics", "lessons")}


@dataclass(slots=True)
class Timing:
    """Seconds. The first four add up to the time that they cover."""

    env: float = 0.0
    inference: float = 0.0
    messages: float = 0.0
    """Encoding, sending and decoding."""
    waiting: float = 0.0
    """For credit, or for actions."""
    round_trips: float = 0.0
    """From each step to its actions, summed over the groups."""
