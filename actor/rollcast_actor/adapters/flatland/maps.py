"""Has Flatland generate a map, and puts trains on it."""

import math
import random
import warnings
from typing import Any

import numpy as np
from flatland.core.env_observation_builder import DummyObservationBuilder
from flatland.envs.line_generators import sparse_line_generator
from flatland.envs.malfunction_generators import Malfunction, MalfunctionProcessData
from flatland.envs.rail_env import RailEnv
from flatland.envs.rail_generators import sparse_rail_generator
from flatland.envs.rail_grid_transition_map import RailGridTransitionMap
from flatland.envs.timetable_generators import timetable_generator
from flatland.envs.timetable_utils import Timetable

from rollcast_actor.adapters.flatland.settings import FlatlandSettings
from rollcast_actor.adapters.flatland.traffic import Tracks
from rollcast_common.errors import UsageError

# Flatland memoises a map's methods on the class, up to millions of entries each. That keeps every
# map alive, at about 3 MB for 30×30, so the entries are dropped when there are this many.
_MAX_CACHED = 200_000
_CACHES = [
    method
    for kind in (RailGridTransitionMap, RailEnv)
    for name in dir(kind)
    if hasattr(method := getattr(kind, name), "cache_clear")
]


def map_settings(settings: FlatlandSettings) -> dict[str, Any]:
    """Returns the settings that a map depends on."""
    names = "max_num_cities grid_mode max_rails_between_cities max_rail_pairs_in_city p_level_free"
    return {name: getattr(settings, name) for name in ["width", "height", *names.split()]}


class RailMap:
    def __init__(self, plan: dict[str, Any], seed: int) -> None:
        self.plan, self.seed = plan, seed
        options = dict(plan)
        width, height = options.pop("width"), options.pop("height")
        if sum(cache.cache_info().currsize for cache in _CACHES) > _MAX_CACHED:
            for cache in _CACHES:
                cache.cache_clear()
        generate = sparse_rail_generator(**options)
        try:
            # It warns of each map that has room for fewer cities than the most.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                self._generated = generate(width, height, 1, 0, np.random.RandomState(seed))
        except ValueError as error:
            if "Cannot fit" not in str(error):
                raise
            raise UsageError(
                f"Two cities do not fit on a Flatland map of {width}×{height}. Raise "
                "width and height, or lower max_rail_pairs_in_city."
            ) from None
        self.tracks = Tracks(self._generated[0])

    def with_trains(self, settings: FlatlandSettings, seed: int) -> Any:
        """Returns a `RailEnv` that has been reset, and that builds no observations."""
        # Flatland seeds Python's global generator, so that is restored afterwards.
        state = random.getstate()
        try:
            env = RailEnv(
                settings.width,
                settings.height,
                rail_generator=lambda *_: self._generated,
                line_generator=sparse_line_generator(settings.speed_ratio_map),
                number_of_agents=settings.number_of_agents,
                obs_builder_object=DummyObservationBuilder(),
                malfunction_generator=_Malfunctions(settings),
                timetable_generator=lambda *given: _timetable(settings, *given),
                random_seed=seed,
            )
            env.reset()
        finally:
            random.setstate(state)
        return env


class _Malfunctions:
    """Draws as Flatland's generator does, which first draws a million numbers even at rate 0."""

    def __init__(self, settings: FlatlandSettings) -> None:
        self._rate = settings.malfunction_rate
        self._shortest, self._longest = settings.min_duration, settings.max_duration

    def generate(self, rng: np.random.RandomState) -> Any:
        if not self._rate or rng.rand() < math.exp(-self._rate):
            return None
        return Malfunction(rng.randint(self._shortest, self._longest + 1) + 1)

    def get_process_data(self) -> Any:
        return MalfunctionProcessData(self._rate, self._shortest, self._longest)


def _timetable(
    settings: FlatlandSettings, trains: Any, distances: Any, hints: Any, rng: Any
) -> Any:
    if settings.timetable:
        drawn = timetable_generator(trains, distances, hints, rng)
        return drawn._replace(max_episode_steps=settings.horizon or drawn.max_episode_steps)
    # Flatland 2's rules: all may leave at once, and are on time until the end.
    crowding = len(trains) / len(hints["city_positions"])
    limit = settings.horizon or int(8 * (settings.width + settings.height + crowding))
    return Timetable([[0, None] for _ in trains], [[None, limit] for _ in trains], limit)
