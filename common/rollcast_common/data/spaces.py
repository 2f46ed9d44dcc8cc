"""Observation and action spaces as flat lists of named arrays."""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias
from urllib.parse import quote, unquote

import numpy as np
import numpy.typing as npt

from rollcast_common.data import limits
from rollcast_common.errors import UsageError

Array: TypeAlias = npt.NDArray[Any]
Arrays: TypeAlias = dict[str, Array]

CRITIC = "critic"


@dataclass(frozen=True)
class Spec:
    """The name, type and shape of an array, or of one row of it."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def zeros(self, *leading: int) -> Array:
        return np.zeros((*leading, *self.shape), self.dtype)


class LeafKind(enum.IntEnum):
    BOX = 1
    DISCRETE = 2
    BINARY = 3


@dataclass(frozen=True)
class Leaf(Spec):
    """One array of a space. `name` is its key path, such as `observation/camera/[0]`."""

    kind: LeafKind
    low: tuple[float, ...]
    """The bounds are inclusive. There is one for all elements, or one for each."""
    high: tuple[float, ...]
    stack: int = 0
    """If not 0, the policy sees this many of the newest values, along a new first axis."""

    @property
    def for_critic(self) -> bool:
        """True if the actor adds it to the env's own observation, for the critic alone."""
        return self.name.startswith(f"{CRITIC}/")

    @property
    def seen_shape(self) -> tuple[int, ...]:
        """The shape that the policy sees, which includes the stacked frames."""
        return (self.stack, *self.shape) if self.stack else self.shape

    def bounds(self) -> tuple[Array, Array]:
        """Returns the low and the high bound of each element, as flat arrays."""
        return np.full(self.size, self.low), np.full(self.size, self.high)

    def choices(self) -> list[int]:
        """Returns how many values each element can take, or an empty list for a Box."""
        if self.kind is LeafKind.BOX:
            return []
        low, high = self.bounds()
        return [int(count) for count in high - low + 1]

    def __str__(self) -> str:
        low, high = min(self.low), max(self.high)
        kind = self.kind.name.lower()
        return f"{self.name}: {kind} {self.dtype}{list(self.seen_shape)} in [{low:g}, {high:g}]"


@dataclass(frozen=True)
class Spaces:
    """The observation and action spaces of one type of agent."""

    observation: tuple[Leaf, ...]
    action: tuple[Leaf, ...]
    masked: bool = False

    @cached_property
    def mask(self) -> Spec | None:
        """The action mask, which has a flag for each choice of each discrete action element."""
        if not self.masked:
            return None
        return Spec("mask", np.dtype(bool), (sum(sum(leaf.choices()) for leaf in self.action),))

    def without_critic(self) -> "Spaces":
        """Returns the env's own spaces, without what the actor adds for the critic."""
        own = tuple(leaf for leaf in self.observation if not leaf.for_critic)
        return Spaces(own, self.action, self.masked)

    def excess(self) -> str | None:
        """Describes the first limit that the spaces exceed, if any, without allocating them."""

        def choices(leaf: Leaf) -> float:
            if leaf.kind is LeafKind.BOX:
                return 1
            return float(np.max(np.subtract(leaf.high, leaf.low))) + 1

        seen = [(leaf, max(1, leaf.stack)) for leaf in self.observation]
        observed_bytes = sum(leaf.nbytes * frames for leaf, frames in seen)
        discrete = [(leaf, frames) for leaf, frames in seen if leaf.kind is LeafKind.DISCRETE]
        observed_choices = sum(leaf.size * frames * choices(leaf) for leaf, frames in discrete)
        # Every choice of an action is padded to the largest.
        action_choices = sum(leaf.size for leaf in self.action) * max(map(choices, self.action))
        leaves = self.observation + self.action
        amounts = {
            "leaves in a space": (max(len(seen), len(self.action)), limits.MAX_LEAVES),
            "levels of nesting": (max(leaf.name.count("/") for leaf in leaves), limits.MAX_NESTING),
            "axes in an array": (max(len(leaf.shape) for leaf in leaves), limits.MAX_AXES),
            "stacked frames": (max(frames for _, frames in seen), limits.MAX_STACK),
            "bytes in an observation": (observed_bytes, limits.MAX_OBSERVATION_BYTES),
            "choices in an observation": (observed_choices, limits.MAX_OBSERVED_CHOICES),
            "choices in an action": (action_choices, limits.MAX_ACTION_CHOICES),
        }
        for what, (amount, limit) in amounts.items():
            if amount > limit:
                return f"the spaces have {amount:,.0f} {what}, and the limit is {limit:,}"
        return None

    def to_json(self) -> dict[str, Any]:
        def leaf_json(leaf: Leaf) -> dict[str, Any]:
            # Bounds are text because JSON has no infinity.
            return {
                "name": leaf.name,
                "dtype": leaf.dtype.name,
                "shape": list(leaf.shape),
                "kind": leaf.kind.name.lower(),
                "low": [repr(bound) for bound in leaf.low],
                "high": [repr(bound) for bound in leaf.high],
                "stack": leaf.stack,
            }

        return {
            "observation": [leaf_json(leaf) for leaf in self.observation],
            "action": [leaf_json(leaf) for leaf in self.action],
            "masked": self.masked,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Spaces":
        def leaf(entry: Mapping[str, Any]) -> Leaf:
            return Leaf(
                entry["name"],
                np.dtype(entry["dtype"]),
                tuple(entry["shape"]),
                LeafKind[entry["kind"].upper()],
                tuple(map(float, entry["low"])),
                tuple(map(float, entry["high"])),
                entry["stack"],
            )

        return cls(
            tuple(map(leaf, data["observation"])), tuple(map(leaf, data["action"])), data["masked"]
        )

    def __str__(self) -> str:
        leaves = "; ".join(str(leaf) for leaf in self.observation + self.action)
        return f"{leaves}; with an action mask" if self.masked else leaves


def check_same_spaces(of_run: Spaces, of_env: Spaces) -> None:
    if of_env != of_run:
        raise UsageError(
            f"The env's spaces differ from the run's.\n  The run: {of_run}\n  The env: {of_env}"
        )


def compact_bounds(ends: npt.ArrayLike) -> tuple[float, ...]:
    """Returns bounds in the form that a `Leaf` holds: a single number if all are equal."""
    flat = np.asarray(ends, np.float64).ravel()
    return tuple((flat[:1] if (flat == flat[:1]).all() else flat).tolist())


def child_name(parent: str, key: str | int) -> str:
    """Returns the name of a dictionary's entry, or of a tuple's if `key` is a number."""
    return f"{parent}/[{key}]" if isinstance(key, int) else f"{parent}/{quote(key, safe='')}"


def key_path(name: str) -> list[str | int]:
    """Returns the keys that lead from the top of a space to the leaf of this name."""
    parts = name.split("/")[1:]
    return [int(part[1:-1]) if part.startswith("[") else unquote(part) for part in parts]


def nest(leaves: Mapping[str, Any]) -> Any:
    """Puts values that are keyed by leaf name back into their dictionaries and tuples."""

    def build(items: list[tuple[list[str | int], Any]]) -> Any:
        if not items[0][0]:
            return items[0][1]
        children: dict[str | int, list[tuple[list[str | int], Any]]] = {}
        for (key, *rest), value in items:
            children.setdefault(key, []).append((rest, value))
        if all(isinstance(key, int) for key in children):
            return tuple(build(child) for child in children.values())
        return {key: build(child) for key, child in children.items()}

    return build([(key_path(name), value) for name, value in leaves.items()])
