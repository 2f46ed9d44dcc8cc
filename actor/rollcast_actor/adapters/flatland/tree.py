"""Flatland's tree observation, as a vector within ±1.

It is built here because Flatland 4.3's builder never finds a conflict, whatever its predictor
says: it looks for a list among numbers. The other eleven features are the same as there.
"""

import math
from typing import NamedTuple

import numpy as np

from rollcast_actor.adapters.flatland.settings import FlatlandSettings
from rollcast_actor.adapters.flatland.traffic import LEFT, Cell, Place, Traffic
from rollcast_common.data.spaces import Array

_FEATURES = 12
# A node's features by group: distances along the branch, to the target, and other trains.
_ALONG, _TO_TARGET, _TRAINS = slice(0, 6), slice(6, 7), slice(7, 12)
_STATUS = 4


def observation_size(settings: FlatlandSettings) -> int:
    return _FEATURES * _nodes(settings.tree_depth, settings.by_route) + _STATUS * settings.status


class TreeBuilder:
    """Builds the trees of one tick, which share the trains' positions and predicted routes."""

    def __init__(self, traffic: Traffic, settings: FlatlandSettings) -> None:
        self._traffic, self._settings = traffic, settings
        self._predictor = RoutePredictor(traffic, settings.predictor_depth)
        everyone = list(enumerate(traffic.trains))
        self._on_map = {traffic.place(t)[0]: one for t, one in everyone if traffic.is_on_map(t)}
        self._waiting = [traffic.place(t)[0] for t, one in everyone if one.state.is_off_map_state()]

    def vector(self, train: int) -> Array:
        traffic, depth = self._traffic, self._settings.tree_depth
        one = traffic.trains[train]
        table = np.full((_nodes(depth, self._settings.by_route), _FEATURES), -np.inf, np.float32)
        broken, speed = one.malfunction_handler.malfunction_down_counter, one.speed_counter.speed
        table[0] = 0, 0, 0, 0, 0, 0, traffic.distance(train), 0, 0, broken, float(speed), 0
        self._fill_children(table, train, traffic.place(train), 0, depth)
        parts = [_scaled(table[:, _ALONG]), _scaled(table[:, _TO_TARGET]), table[:, _TRAINS]]
        if self._settings.status:
            parts.append(self._status(train))
        return np.concatenate(parts, axis=None).clip(-1, 1)

    def _fill_children(
        self, table: Array, train: int, place: Place, travelled: int, depth: int
    ) -> None:
        """Writes each child's subtree after the node's own row. Missing ones stay at -∞."""
        by_route, traffic = self._settings.by_route, self._traffic
        size = _nodes(depth - 1, by_route)
        for rank, way in enumerate(traffic.ranked_ways(train, place)):
            subtree = table[1 + size * (rank if by_route else way.action - LEFT) :]
            branch = traffic.tracks.branch(way.place)
            subtree[0], goes_on = self._node(train, way.place, travelled + 1)
            if goes_on and depth > 1:
                end, length = branch.places[-1], len(branch.places)
                self._fill_children(subtree, train, end, travelled + length, depth - 1)

    def _node(self, train: int, start: Place, first: int) -> tuple[list[float], bool]:
        """Returns a branch's features, and whether it has children. What it lacks is at ∞."""
        traffic = self._traffic
        places, first_join, is_loop = traffic.tracks.branch(start)
        own_target = other_target = nearest_train = math.inf
        along = against = broken = waiting = 0
        slowest = 1.0
        for distance, (cell, heading) in enumerate(places, first):
            if other := self._on_map.get(cell):
                nearest_train = min(nearest_train, distance)
                broken = max(broken, other.malfunction_handler.malfunction_down_counter)
                # As in Flatland, only trains that another train keeps from departing count.
                waiting += self._waiting.count(cell)
                if other.current_configuration[1] == heading:
                    along, slowest = along + 1, min(slowest, float(other.speed_counter.speed))
                else:
                    against += 1
            if cell == traffic.targets[train]:
                own_target, places = distance, places[: distance - first + 1]
                break
            if cell in traffic.targets:
                other_target = min(other_target, distance)

        arrives = own_target < math.inf
        join = math.inf if first_join is None else first + first_join
        return [
            own_target,
            other_target,
            nearest_train,
            self._predictor.first_conflict(train, places, first),
            join if join < own_target else math.inf,
            math.inf if is_loop and not arrives else first + len(places) - 1,
            traffic.distance(train, places[-1]),
            *(along, against, broken, slowest, waiting),
        ], not (arrives or is_loop)

    def _status(self, train: int) -> Array:
        """Returns what the tree lacks or loses by scaling, in units of width + height."""
        traffic, span = self._traffic, self._settings.width + self._settings.height
        lengths = [min(traffic.distance(train, way.place), 1e6) for way in traffic.routes(train)]
        spare = traffic.limit - traffic.time - traffic.time_to_go(train)
        scaled = np.array([lengths[0], lengths[-1] - lengths[0], spare]) / span
        return np.array([traffic.is_on_map(train), *scaled], np.float32)


def _nodes(depth: int, by_route: bool) -> int:
    """Returns a tree's size. Sorted by route it is binary, as no cell has over two ways on."""
    return 1 + (2 if by_route else 4) * _nodes(depth - 1, by_route) if depth else 1


def _scaled(group: Array) -> Array:
    scaled: Array = group / (group.max(initial=0, where=np.isfinite(group)) + 1)
    return scaled


class _Visit(NamedTuple):
    train: int
    heading: int
    entry: float
    exit: float


class RoutePredictor:
    """Predicts where the trains will be, in ticks from now, on their shortest routes."""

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
        """Returns the distance to the first of `places` where the train meets another head-on."""
        start, ticks_per_cell = self._paces[train]
        for distance, place in enumerate(places, first_distance):
            for visit in self._visits.get(place[0], ()):
                entry = start + distance * ticks_per_cell
                # Two trains that would swap cells are in each cell at times that just touch.
                meets = entry <= visit.exit and visit.entry <= entry + ticks_per_cell
                if meets and visit.train != train and self._faces(place, visit.heading):
                    return distance
        return math.inf

    def _faces(self, place: Place, heading: int) -> bool:
        """True if a train that enters the cell with `heading` comes from where `place` leads."""
        against = any(way.place[1] == (heading + 2) % 4 for way in self._tracks.ways(place))
        return against and heading != place[1]
