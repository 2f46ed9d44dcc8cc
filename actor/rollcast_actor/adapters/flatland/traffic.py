"""Runs one episode on Flatland's simulator, and follows each train's routes over the tracks."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from flatland.envs.step_utils.states import TrainState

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
    """A map's rails as a graph, which is read from Flatland's grid as trains come to need it."""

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


class Traffic:
    """The trains of one episode, which are known by Flatland's handles, 0 to N - 1."""

    def __init__(self, simulator: Any, tracks: Tracks) -> None:
        self.simulator, self.tracks = simulator, tracks
        self.limit: int = simulator._max_episode_steps
        self.trains: list[Any] = simulator.agents
        self.targets: list[Cell] = [next(iter(one.targets))[0] for one in self.trains]
        self._distances = simulator.distance_map.get()
        self._onward: list[dict[Place, list[Way]]] = [{} for _ in self.trains]
        self.stuck: set[int] = set()
        """The trains that are deadlocked, or have no route left to their target."""
        self.rewards = [0.0] * len(self.trains)
        """The sum of Flatland's own rewards for each train."""
        self.soonest = [0.0] * len(self.trains)
        """The latest estimate of when each train would arrive if it were alone from now on."""
        self._find_stuck()

    @property
    def time(self) -> int:
        return int(self.simulator._elapsed_steps)

    def has_arrived(self, train: int) -> bool:
        return bool(self.trains[train].state == TrainState.DONE)

    def is_on_map(self, train: int) -> bool:
        return self.trains[train].current_configuration is not None

    def is_running(self, train: int) -> bool:
        return not (train in self.stuck or self.has_arrived(train) or self.time >= self.limit)

    def place(self, train: int) -> Place:
        """Returns where a train is, or where it will depart from."""
        one = self.trains[train]
        place: Place = one.current_configuration or one.initial_configuration
        return place

    def distance(self, train: int, place: Place | None = None) -> float:
        """Returns the fewest cells to a train's target, from `place` or from where it is."""
        if self.has_arrived(train):
            return 0.0
        (row, column), heading = place or self.place(train)
        return float(self._distances[train, row, column, heading])

    def time_to_go(self, train: int) -> float:
        """Returns the fewest ticks to a train's target, if it were alone."""
        one = self.trains[train]
        if self.has_arrived(train):
            return 0.0
        cells = self.distance(train) - float(one.speed_counter.distance)
        return cells / float(one.speed_counter.max_speed) + (not self.is_on_map(train))

    def pace(self, train: int) -> tuple[float, float]:
        """Returns when a train enters its cell, in ticks from now, and its ticks for each cell."""
        one = self.trains[train]
        ticks_per_cell = 1 / float(one.speed_counter.max_speed)
        held = one.malfunction_handler.malfunction_down_counter
        if self.is_on_map(train):
            return held - float(one.speed_counter.distance) * ticks_per_cell, ticks_per_cell
        return max(held, one.earliest_departure - self.time) + 1, ticks_per_cell

    def ranked_ways(self, train: int, place: Place) -> list[Way]:
        """Returns the ways out of a place, the one nearer to the train's target first."""
        if (ways := self._onward[train].get(place)) is None:
            ways = sorted(self.tracks.ways(place), key=lambda way: self.distance(train, way.place))
            self._onward[train][place] = ways
        return ways

    def routes(self, train: int) -> list[Way]:
        """Returns a train's ranked ways on. Departing only puts it on its first cell."""
        ways = self.ranked_ways(train, place := self.place(train))
        return ways if self.is_on_map(train) else [Way(ways[0].action, place)]

    def shortest_route(self, train: int) -> Iterator[Place]:
        """Yields the places from a train's own up to its target. It must not be stuck."""
        place = self.place(train)
        while place[0] != self.targets[train]:
            yield place
            place = self.ranked_ways(train, place)[0].place

    def has_choice(self, train: int) -> bool:
        """True if a train can now depart, pick a branch, or give way where tracks join."""
        one = self.trains[train]
        if one.malfunction_handler.in_malfunction:
            return False
        if (place := one.current_configuration) is None:
            # After a breakdown, Flatland lets a train depart without being ready first.
            repaired = one.state == TrainState.MALFUNCTION_OFF_MAP
            due = one.earliest_departure <= self.time + 1
            return bool(one.state == TrainState.READY_TO_DEPART or (repaired and due))
        if not one.speed_counter.is_cell_exit(one.speed_counter.max_speed):
            return False
        ways = self.tracks.ways(place)
        return len(ways) > 1 or any(self.tracks.is_joined(way.place) for way in ways)

    def waiting(self, train: int) -> int:
        """Returns the action that holds a train. STOP would put a repaired one on the map."""
        return STOP if self.is_on_map(train) else NOTHING

    def tick(self, chosen: dict[int, int]) -> None:
        """Makes one of Flatland's steps. Trains that have no action in `chosen` drive on."""
        actions = {}
        for train, one in enumerate(self.trains):
            if train in chosen:
                actions[train] = chosen[train]
            elif train in self.stuck or one.current_configuration is None:
                actions[train] = self.waiting(train)
            else:
                actions[train] = self.tracks.ways(one.current_configuration)[0].action
        going = [train for train in actions if self.is_running(train)]
        _, rewards, _, _ = self.simulator.step(actions)
        for train in going:
            self.rewards[train] += float(rewards[train])
            if math.isfinite(to_go := self.time_to_go(train)):
                self.soonest[train] = self.time + to_go
        if self.time < self.limit:
            self._find_stuck()

    def score(self) -> float:
        """Returns Flatland's normalised reward: 1 if all are on time, and 0 at worst."""
        capped = sum(max(reward, -self.limit) for reward in self.rewards)
        return 1 + capped / (self.limit * len(self.trains))

    def _find_stuck(self) -> None:
        """Finds the largest set of trains that block all of each other's ways on."""
        going = [train for train in range(len(self.trains)) if not self.has_arrived(train)]
        lost = {train for train in going if math.isinf(self.distance(train))}
        track_of = self.simulator.resource_map.get_resource
        held = {track_of(self.place(train)): train for train in going if self.is_on_map(train)}
        while free := [
            track
            for track, train in held.items()
            if train not in lost
            and any(track_of(way.place) not in held for way in self.tracks.ways(self.place(train)))
        ]:
            for track in free:
                del held[track]
        for train in lost.union(held.values()) - self.stuck:
            self.stuck.add(train)
            # It will not move again, so what Flatland will charge at the end is known now.
            charge = self.simulator.rewards.end_of_episode_reward
            distances = self.simulator.distance_map
            self.rewards[train] += float(charge(self.trains[train], distances, self.limit))
