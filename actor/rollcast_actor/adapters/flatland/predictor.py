"""Where the trains will be if each follows its shortest route: the tree's predictor."""

import math
from typing import NamedTuple

from rollcast_actor.adapters.flatland.tracks import Cell, Place
from rollcast_actor.adapters.flatland.traffic import Traffic


class _Visit(NamedTuple):
    train: int
    heading: int
    entry: float
    exit: float


class RoutePredictor:
    """Times are in ticks from now. A train is there from its departure until its arrival."""

    def __init__(self, traffic: Traffic, ticks: int) -> None:
        self._tracks = traffic.tracks
        self._paces = [traffic.pace(train) for train in range(len(traffic.trains))]
        self._visits: dict[Cell, list[_Visit]] = {}
        for train, pace in enumerate(self._paces):
            if traffic.has_arrived(train) or train in traffic.stuck:
                continue
            entry, ticks_per_cell = pace
            for cell, heading in traffic.shortest_route(train):
                if max(entry, 0) >= ticks:
                    break
                visit = _Visit(train, heading, entry, entry + ticks_per_cell)
                self._visits.setdefault(cell, []).append(visit)
                entry = visit.exit

    def first_conflict(self, train: int, places: list[Place], first_distance: int) -> float:
        """How far off is the first of these places in a row where it would meet one head-on."""
        start, ticks_per_cell = self._paces[train]
        for distance, place in enumerate(places, first_distance):
            for visit in self._visits.get(place[0], ()):
                entry = start + distance * ticks_per_cell
                # Two that would swap cells are in each for stays that just touch.
                meets = entry <= visit.exit and visit.entry <= entry + ticks_per_cell
                if meets and visit.train != train and self._faces(place, visit.heading):
                    return distance
        return math.inf

    def _faces(self, place: Place, heading: int) -> bool:
        """Whether a train that enters the cell with that heading comes from where this leads."""
        against = any(way.place[1] == (heading + 2) % 4 for way in self._tracks.ways(place))
        return against and heading != place[1]
