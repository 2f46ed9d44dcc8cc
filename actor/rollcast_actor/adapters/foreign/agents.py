"""Makes two kinds of multi-agent env look like PettingZoo's parallel one."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast_actor.envs.multi_agent.env import Agent

_ALL = "__all__"
_pays_each_agent: dict[type, bool] = {}


class _Parallel:
    def __init__(self, env: Any) -> None:
        self.env = env
        self.agents: list[Agent] = []
        self.metadata = getattr(env, "metadata", {})

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


def is_rllib_multi_agent(env: Any) -> bool:
    inner = getattr(env, "unwrapped", env)
    return isinstance(env, gym.Env) and any(
        kind.__name__ == "MultiAgentEnv" for kind in type(inner).__mro__
    )


class RllibAgents(_Parallel):
    """Wraps RLlib's `MultiAgentEnv`, in which the agents that were observed act next."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.possible_agents = list(getattr(env.unwrapped, "possible_agents", None) or ())
        self._ended: set[Agent] = set()

    def observation_space(self, agent: Agent) -> Any:
        return self._space("observation", agent)

    def action_space(self, agent: Agent) -> Any:
        return self._space("action", agent)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        self.agents, self._ended = list(observations), set()
        return observations, infos

    def step(self, actions: dict[Agent, Any]) -> Any:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        named = dict.fromkeys([*self.agents, *observations, *rewards])
        self.agents = [agent for agent in named if agent not in self._ended]
        terminations, truncations = (
            {agent: ends.get(agent) or ends.get(_ALL) for agent in self.agents}
            for ends in (terminated, truncated)
        )
        self._ended |= {a for a in self.agents if terminations[a] or truncations[a]}
        return observations, rewards, terminations, truncations, infos

    def _space(self, kind: str, agent: Agent) -> Any:
        env = self.env.unwrapped
        if own := getattr(env, f"get_{kind}_space", None):
            return own(agent)
        space = getattr(env, f"{kind}_spaces", None) or getattr(env, f"{kind}_space")
        return space[agent] if isinstance(space, Mapping) and agent in list(space) else space


def has_tuple_of_agents(env: gym.Env[Any, Any]) -> bool:
    """True if observations, actions and rewards all have one part for each of several agents.

    Only a step shows the rewards, so the first such env of each class makes one.
    """
    spaces = env.observation_space, env.action_space
    counts = {len(space) if isinstance(space, gym.spaces.Tuple) else 0 for space in spaces}
    if len(counts) > 1 or (count := counts.pop()) < 2:
        return False
    inner = getattr(env.unwrapped, "gym_env", env.unwrapped)
    if (kind := type(inner)) not in _pays_each_agent:
        env.reset(seed=0)
        reward: Any = env.step(env.action_space.sample())[1]
        _pays_each_agent[kind] = np.shape(reward) == (count,)
    return _pays_each_agent[kind]


class TupleOfAgents(_Parallel):
    """Names the parts `agent_0`, `agent_1` and so on. One that has ended repeats its action."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.possible_agents = [f"agent_{number}" for number in range(len(env.action_space))]
        self._actions: dict[Agent, Any] = {}

    def observation_space(self, agent: str) -> Any:
        return self.env.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> Any:
        return self.env.action_space[self.possible_agents.index(agent)]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, info = self.env.reset(seed=seed, options=options)
        self.agents = list(self.possible_agents)
        return self._by_agent(observations), dict.fromkeys(self.agents, info)

    def step(self, actions: dict[Agent, Any]) -> Any:
        self._actions |= actions
        joint = tuple(self._actions[agent] for agent in self.possible_agents)
        observations, rewards, *ends, info = self.env.step(joint)
        count, infos = len(self.possible_agents), dict.fromkeys(self.agents, info)
        terminations, truncations = (self._by_agent(np.broadcast_to(e, count)) for e in ends)
        self.agents = [a for a in self.agents if not (terminations[a] or truncations[a])]
        observed, paid = self._by_agent(observations), self._by_agent(rewards)
        return observed, paid, terminations, truncations, infos

    def _by_agent(self, parts: Any) -> dict[Agent, Any]:
        return dict(zip(self.possible_agents, parts, strict=True))
