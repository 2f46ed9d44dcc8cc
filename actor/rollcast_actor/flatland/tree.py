"""Flatland's tree observation, as a vector within ±1."""

from collections.abc import Collection
from typing import Any

import numpy as np
from flatland.envs.observations import Node, TreeObsForRailEnv
from flatland.envs.predictions import ShortestPathPredictorForRailEnv

from rollcast_actor.flatland.settings import Settings
from rollcast_actor.flatland.traffic import Traffic
from rollcast_common.spaces import Array

_FEATURES = 12
# A node's features by group: distances along the branch, to the target, and other trains.
_ALONG, _TO_TARGET, _TRAINS = slice(0, 6), slice(6, 7), slice(7, 12)
_STATUS = 4


def observation_size(settings: Settings) -> int:
    return _FEATURES * _nodes(settings.tree_depth, settings.by_route) + _STATUS * settings.status


class _SomeTrees(TreeObsForRailEnv):  # type: ignore[misc]
    """Flatland predicts only for the trains that it observes, so it is told to observe all."""

    wanted: Collection[int] = ()

    def get(self, handle: int = 0) -> Any:
        return super().get(handle) if handle in self.wanted else None


class Trees:
    def __init__(self, traffic: Traffic, settings: Settings) -> None:
        self._traffic, self._settings = traffic, settings
        ahead = settings.predictor_depth
        predictor = ShortestPathPredictorForRailEnv(ahead) if ahead else None
        self._builder = _SomeTrees(settings.tree_depth, predictor)
        self._builder.reset(traffic.simulator)

    def observe(self, trains: Collection[int]) -> dict[int, Array]:
        if not trains:
            return {}
        self._builder.wanted = trains
        trees = self._builder.get_many(list(range(len(self._traffic.trains))))
        return {train: self._vector(train, trees[train]) for train in trains}

    def _vector(self, train: int, tree: Any) -> Array:
        depth, by_route = self._settings.tree_depth, self._settings.by_route
        table = np.full((_nodes(depth, by_route), _FEATURES), -np.inf, np.float32)
        _fill(table, 0, tree, depth, by_route)
        parts = [_scaled(table[:, _ALONG]), _scaled(table[:, _TO_TARGET]), table[:, _TRAINS]]
        if self._settings.status:
            parts.append(self._status(train))
        return np.concatenate(parts, axis=None).clip(-1, 1)

    def _status(self, train: int) -> Array:
        """What the tree lacks, or loses in being scaled. In units of the map's width + height."""
        traffic, span = self._traffic, self._settings.width + self._settings.height
        lengths = [min(traffic.distance(train, way.place), 1e6) for way in traffic.routes(train)]
        spare = traffic.limit - traffic.time - traffic.time_to_go(train)
        scaled = np.array([lengths[0], lengths[-1] - lengths[0], spare]) / span
        return np.array([traffic.is_on_map(train), *scaled], np.float32)


def _nodes(depth: int, by_route: bool) -> int:
    """No cell has more than two ways on, so a tree that is sorted by route is binary."""
    return sum((2 if by_route else 4) ** level for level in range(depth + 1))


def _fill(table: Array, row: int, node: Any, depth: int, by_route: bool) -> None:
    """A node, then each child's subtree. The rows of those that are missing stay as they are."""
    table[row] = node[:_FEATURES]
    if not depth:
        return
    children = [node.childs[side] for side in "LFRB"]
    if by_route:
        children = sorted(
            (child for child in children if isinstance(child, Node)),
            key=lambda child: child.dist_to_next_branch + child.dist_min_to_target,
        )
    size = _nodes(depth - 1, by_route)
    for index, child in enumerate(children):
        if isinstance(child, Node):
            _fill(table, row + 1 + index * size, child, depth - 1, by_route)


def _scaled(group: Array) -> Array:
    scaled: Array = group / (group.max(initial=0, where=np.isfinite(group)) + 1)
    return scaled
