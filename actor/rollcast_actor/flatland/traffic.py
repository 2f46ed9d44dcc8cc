"""One episode on Flatland's simulator: where each train can go, and which never will."""

import math
from typing import Any, NamedTuple, TypeAlias

from flatland.envs.step_utils.states import TrainState

Place: TypeAlias = tuple[tuple[int, int], int]
"""A cell's row and column, and a heading: 0 is north, and 1 east."""

NOTHING, LEFT, FORWARD, RIGHT, STOP = range(5)
"""Flatland's actions."""

_STEPS = ((-1, 0), (0, 1), (1, 0), (0, -1))


class Way(NamedTuple):
    action: int
    place: Place


class Traffic:
    """Trains are known by Flatland's handles, 0 to N - 1."""

    def __init__(self, simulator: Any) -> None:
        self.simulator = simulator
        self.limit: int = simulator._max_episode_steps
        self.trains: list[Any] = simulator.agents
        self._distances = simulator.distance_map.get()
        self._known_ways: dict[Place, list[Way]] = {}
        self.stuck: set[int] = set()
        """Those that are deadlocked, or have no route left to their target."""
        self.rewards = [0.0] * len(self.trains)
        """The sum of Flatland's own, for each train."""
        self.soonest = [0.0] * len(self.trains)
        """When each would arrive if it were alone from now on, as last reckoned on its way."""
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

    def distance(self, train: int, place: Place | None = None) -> float:
        """The fewest cells to its target, from that place or its own."""
        if self.has_arrived(train):
            return 0.0
        (row, column), heading = place or self._place(train)
        return float(self._distances[train, row, column, heading])

    def time_to_go(self, train: int) -> float:
        """The fewest ticks to its target, if it were alone."""
        one = self.trains[train]
        if self.has_arrived(train):
            return 0.0
        cells = self.distance(train) - float(one.speed_counter.distance)
        return cells / float(one.speed_counter.max_speed) + (not self.is_on_map(train))

    def routes(self, train: int) -> list[Way]:
        """Its one or two ways on, the one that is nearer to its target first."""
        place = self._place(train)
        if not self.is_on_map(train):
            return [Way(self._ways(place)[0].action, place)]
        return sorted(self._ways(place), key=lambda way: self.distance(train, way.place))

    def has_choice(self, train: int) -> bool:
        """Whether it can now depart, pick a branch, or give way where another track joins."""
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
        ways = self._ways(place)
        return len(ways) > 1 or any(self._is_joined(way.place) for way in ways)

    def waiting(self, train: int) -> int:
        """The action that holds it. STOP would put a repaired train on the map."""
        return STOP if self.is_on_map(train) else NOTHING

    def tick(self, chosen: dict[int, int]) -> None:
        """Advance by one of Flatland's steps. Trains that have no action here drive on."""
        actions = {}
        for train, one in enumerate(self.trains):
            if train in chosen:
                actions[train] = chosen[train]
            elif train in self.stuck or one.current_configuration is None:
                actions[train] = self.waiting(train)
            else:
                actions[train] = self._ways(one.current_configuration)[0].action
        going = [train for train in actions if self.is_running(train)]
        _, rewards, _, _ = self.simulator.step(actions)
        for train in going:
            self.rewards[train] += float(rewards[train])
            if math.isfinite(to_go := self.time_to_go(train)):
                self.soonest[train] = self.time + to_go
        if self.time < self.limit:
            self._find_stuck()

    def score(self) -> float:
        """Flatland's normalised reward: 1 if all are on time, and 0 at worst."""
        capped = sum(max(reward, -self.limit) for reward in self.rewards)
        return 1 + capped / (self.limit * len(self.trains))

    def _place(self, train: int) -> Place:
        one = self.trains[train]
        place: Place = one.current_configuration or one.initial_configuration
        return place

    def _ways(self, place: Place) -> list[Way]:
        if (ways := self._known_ways.get(place)) is None:
            (row, column), heading = place
            allowed = self.simulator.rail.get_transitions(place)
            ways = self._known_ways[place] = []
            for turn, action in ((-1, LEFT), (0, FORWARD), (1, RIGHT), (2, FORWARD)):
                if allowed[new := int(heading + turn) % 4]:
                    cell = row + _STEPS[new][0], column + _STEPS[new][1]
                    # To Flatland, following a curve is going forward.
                    ways.append(Way(action if sum(allowed) > 1 else FORWARD, (cell, new)))
        return ways

    def _is_joined(self, place: Place) -> bool:
        """Whether the cell has track that a train which enters it so cannot take."""
        # Each piece of track is two of the cell's bits, one for each direction.
        pieces = int(self.simulator.rail.get_full_transitions(*place[0])).bit_count() // 2
        return pieces > len(self._ways(place))

    def _find_stuck(self) -> None:
        """Deadlocked are the trains of the largest set that blocks all its own ways on."""
        going = [train for train in range(len(self.trains)) if not self.has_arrived(train)]
        lost = {train for train in going if math.isinf(self.distance(train))}
        track_of = self.simulator.resource_map.get_resource
        held = {track_of(self._place(train)): train for train in going if self.is_on_map(train)}
        while free := [
            track
            for track, train in held.items()
            if train not in lost
            and any(track_of(way.place) not in held for way in self._ways(self._place(train)))
        ]:
            for track in free:
                del held[track]
        for train in lost.union(held.values()) - self.stuck:
            self.stuck.add(train)
            # It will not move again, so what Flatland will charge at the end is known now.
            simulator = self.simulator
            self.rewards[train] += float(
                simulator.rewards.end_of_episode_reward(
                    self.trains[train], simulator.distance_map, self.limit
                )
            )
