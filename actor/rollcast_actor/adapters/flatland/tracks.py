"""A map's rails as a graph, which is read from Flatland's grid as trains come to need it."""

from typing import Any, NamedTuple, TypeAlias

Cell: TypeAlias = tuple[int, int]
Place: TypeAlias = tuple[Cell, int]
"""A cell and a heading: 0 is north, and 1 east."""

NOTHING, LEFT, FORWARD, RIGHT, STOP = range(5)
"""Flatland's actions."""

_STEPS = ((-1, 0), (0, 1), (1, 0), (0, -1))
_DIAMOND_CROSSING = 0x8421


class Way(NamedTuple):
    """One way out of a cell: the action that takes it, and where it leads."""

    action: int
    place: Place


class Branch(NamedTuple):
    places: list[Place]
    """The places up to and including the next switch that offers a choice, or a dead end."""
    first_join: int | None
    """The index of the first switch that offers no choice in this direction."""
    is_loop: bool


class Tracks:
    def __init__(self, rail: Any) -> None:
        self._rail = rail
        self._ways: dict[Place, list[Way]] = {}
        self._branches: dict[Place, Branch] = {}

    def ways(self, place: Place) -> list[Way]:
        """Returns the one or two ways out of a place, from left to right."""
        if (ways := self._ways.get(place)) is None:
            (row, column), heading = place
            allowed = self._rail.get_transitions(place)
            ways = self._ways[place] = []
            for turn, action in ((-1, LEFT), (0, FORWARD), (1, RIGHT), (2, FORWARD)):
                if allowed[new := int(heading + turn) % 4]:
                    cell = row + _STEPS[new][0], column + _STEPS[new][1]
                    # To Flatland, following a curve is going forward.
                    ways.append(Way(action if sum(allowed) > 1 else FORWARD, (cell, new)))
        return ways

    def is_joined(self, place: Place) -> bool:
        """True if the cell has track that a train with this heading cannot take."""
        # Each piece of track is two of the cell's bits, one for each direction.
        return self._bits(place).bit_count() // 2 > len(self.ways(place))

    def branch(self, start: Place) -> Branch:
        if start not in self._branches:
            self._branches[start] = self._walk(start)
        return self._branches[start]

    def _walk(self, place: Place) -> Branch:
        places: dict[Place, None] = {}
        first_join = None
        while place not in places:
            places[place] = None
            ways, bits = self.ways(place), self._bits(place)
            if len(ways) != 1 or bits.bit_count() == 1:
                return Branch(list(places), first_join, is_loop=False)
            if first_join is None and self.is_joined(place) and bits != _DIAMOND_CROSSING:
                first_join = len(places) - 1
            place = ways[0].place
        return Branch(list(places), first_join, is_loop=True)

    def _bits(self, place: Place) -> int:
        return int(self._rail.get_full_transitions(*place[0]))
