"""Puts Flatland behind PettingZoo's parallel interface."""

from typing import Any, ClassVar, TypeAlias

import gymnasium as gym
import numpy as np

from rollcast_actor.adapters.flatland.maps import RailMap, map_settings
from rollcast_actor.adapters.flatland.settings import FlatlandSettings
from rollcast_actor.adapters.flatland.traffic import STOP, Traffic
from rollcast_actor.adapters.flatland.tree import TreeBuilder, observation_size
from rollcast_actor.envs.multi_agent.env import METRICS
from rollcast_common.data.gym_spaces import ACTION_MASK
from rollcast_common.data.spaces import Array
from rollcast_common.errors import UsageError

SHORTEST, OTHER, WAIT = range(3)
"""The actions with `by_route`."""

_ATTEMPTS = 20

Infos: TypeAlias = dict[str, dict[str, Any]]


class Flatland:
    """Each step runs the simulator until some trains have a choice, and observes only those.

    A train is terminated when it arrives or can no longer, and truncated when time is up.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 5}
    map: RailMap
    traffic: Traffic

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        self.render_mode = render_mode
        self._base = self.settings = FlatlandSettings().updated(settings)
        size = observation_size(self.settings)
        self._observation_space = gym.spaces.Box(-1, 1, (size,), np.float32)
        self._actions = 3 if self.settings.by_route else 5
        self._action_space = gym.spaces.Discrete(self._actions)
        self.possible_agents = [_name(train) for train in range(self.settings.number_of_agents)]
        self._rng = np.random.default_rng()
        self._episodes_on_map = 0
        self._running: dict[str, int] = {}
        self._choices: dict[str, dict[int, int]] = {}
        """Maps each acting train's actions, the shortest route first, to Flatland's own."""
        self._paid: dict[str, float] = {}
        """The total reward so far of each train that has been observed."""
        self._renderer: Any = None

    @property
    def agents(self) -> list[str]:
        return list(self._running)

    def observation_space(self, agent: str) -> gym.Space[Any]:
        return self._observation_space

    def action_space(self, agent: str) -> gym.Space[Any]:
        return self._action_space

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Array], Infos]:
        """A seed fixes the map and the trains. `options` override settings for one episode."""
        self.settings = settings = self._base.for_lesson(options) if options else self._base
        self._choose_map(seed)
        self._renderer = None
        # The same trains may all break down, or be due too late, to have any choice.
        for _ in range(_ATTEMPTS):
            self.traffic = Traffic(
                self.map.with_trains(settings, self._draw_seed()), self.map.tracks
            )
            self._running = {_name(train): train for train in range(settings.number_of_agents)}
            self._run_to_a_choice()
            if self._choices:
                self._running, self._paid = self._still_running(), {}
                return self._observe([])
        raise UsageError(
            f"No Flatland train could depart in {_ATTEMPTS} episodes. Raise horizon, or lower "
            "malfunction_rate."
        )

    def step(
        self, actions: dict[str, Any]
    ) -> tuple[dict[str, Array], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """A train whose action the mask forbids waits."""
        traffic, before = self.traffic, self._running
        traffic.tick(
            {
                before[agent]: choices.get(int(actions[agent]), traffic.waiting(before[agent]))
                for agent, choices in self._choices.items()
            }
        )
        self._run_to_a_choice()
        self._running = self._still_running()

        terminated = {a: t in traffic.stuck or traffic.has_arrived(t) for a, t in before.items()}
        truncated = {a: a not in self._running and not terminated[a] for a in before}
        rewards = dict.fromkeys(before, 0.0)
        begun = [agent for agent in before if agent in self._paid]
        for agent in begun:
            total = self._total_reward(before[agent])
            rewards[agent], self._paid[agent] = total - self._paid[agent], total
        # A value is bootstrapped from a truncated train's last observation.
        observations, infos = self._observe([before[a] for a in begun if truncated[a]])
        if not self._running:
            # Only one train carries the metrics, so that each episode counts once.
            infos[begun[0]] = {METRICS: self.results()}
        return observations, rewards, terminated, truncated, infos

    def shortest_action(self, agent: str) -> int:
        """Returns the action that keeps an acting train on its shortest route."""
        return next(iter(self._choices[agent]))

    def results(self) -> dict[str, float]:
        traffic, count = self.traffic, len(self.traffic.trains)
        arrived = sum(map(traffic.has_arrived, range(count)))
        return {
            "score": traffic.score(),
            "arrived": arrived / count,
            "solved": float(arrived == count),
            "deadlocked": len(traffic.stuck) / count,
        }

    def render(self) -> Array:
        # The renderer loads a library of images, which training does not need.
        from flatland.utils.rendertools import RenderTool

        self._renderer = self._renderer or RenderTool(self.traffic.simulator, gl="PILSVG")
        picture = self._renderer.render_env(show_observations=False, return_image=True)
        return np.ascontiguousarray(picture[..., :3])

    def _choose_map(self, seed: int | None) -> None:
        plan, last = map_settings(self.settings), self.map if self._episodes_on_map else None
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        elif last and last.plan == plan and self._episodes_on_map < self.settings.episodes_per_map:
            self._episodes_on_map += 1
            return
        map_seed = self._draw_seed()
        if not (last and (last.plan, last.seed) == (plan, map_seed)):
            self.map = RailMap(plan, map_seed)
        self._episodes_on_map = 1

    def _draw_seed(self) -> int:
        return int(self._rng.integers(2**32))

    def _still_running(self) -> dict[str, int]:
        return {a: train for a, train in self._running.items() if self.traffic.is_running(train)}

    def _run_to_a_choice(self) -> None:
        traffic, self._choices = self.traffic, {}
        while running := self._still_running():
            self._choices = {
                a: self._choices_of(t) for a, t in running.items() if traffic.has_choice(t)
            }
            if self._choices:
                return
            traffic.tick({})

    def _choices_of(self, train: int) -> dict[int, int]:
        moves = [way.action for way in self.traffic.routes(train)]
        if self.settings.by_route:
            return dict(enumerate(moves)) | {WAIT: self.traffic.waiting(train)}
        return {move: move for move in moves} | {STOP: self.traffic.waiting(train)}

    def _observe(self, timed_out: list[int]) -> tuple[dict[str, Array], Infos]:
        infos: Infos = {}
        for agent, choices in self._choices.items():
            mask = np.zeros(self._actions, np.int8)
            mask[list(choices)] = 1
            infos[agent] = {ACTION_MASK: mask}
            if agent not in self._paid:
                self._paid[agent] = self._total_reward(self._running[agent])
        trains = [self._running[agent] for agent in self._choices] + timed_out
        trees = TreeBuilder(self.traffic, self.settings)
        return {_name(train): trees.vector(train) for train in trains}, infos

    def _total_reward(self, train: int) -> float:
        """Returns a train's total so far. Each reward is the change in this."""
        traffic, settings = self.traffic, self.settings
        if traffic.has_arrived(train):
            outcome = settings.arrival_reward
        elif train in traffic.stuck:
            outcome = settings.deadlock_reward
        else:
            outcome = settings.timeout_reward * (traffic.time >= traffic.limit)
        own = settings.flatland_reward * traffic.rewards[train]
        return outcome + own + settings.delay_reward * traffic.soonest[train]


def _name(train: int) -> str:
    return f"train_{train}"
