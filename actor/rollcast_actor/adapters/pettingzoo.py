"""Adapts PettingZoo's parallel and AEC interfaces. An env only has to look like one of them."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from rollcast_actor.envs.multi_agent.env import Agent, AgentStep, MultiAgentEnv
from rollcast_actor.envs.spaces import GymSpaces
from rollcast_common.data.steps import TERMINATED, TRUNCATED
from rollcast_common.errors import BadValueError

# With more possible agents than this, room is made only for those that turn up.
_MAX_KNOWN_AGENTS = 64


def as_multi_agent_env(env: Any) -> MultiAgentEnv | None:
    """Returns the env behind the multi-agent interface, or None if it is no multi-agent env."""
    if isinstance(env, MultiAgentEnv):
        return env
    if not callable(getattr(type(env), "observation_space", None)):
        return None
    return AecAdapter(env) if hasattr(type(env), "last") else ParallelAdapter(env)


class _PettingZooAdapter(MultiAgentEnv):
    def __init__(self, env: Any) -> None:
        self._env = env
        self._alive: dict[Agent, None] = {}
        self.metadata = getattr(env, "metadata", {})
        possible = getattr(env, "possible_agents", None) or ()
        self.agents_are_known = 0 < len(possible) <= _MAX_KNOWN_AGENTS

    @property
    def env(self) -> Any:
        return self._env

    def possible_agents(self) -> Collection[Agent]:
        return list(self._env.possible_agents if self.agents_are_known else self._env.agents)

    def spaces(self, agent: Agent) -> GymSpaces:
        return self._env.observation_space(agent), self._env.action_space(agent)

    def state(self) -> Any:
        with suppress(NotImplementedError):
            return self._env.state() if hasattr(self._env, "state") else None
        return None

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()


class ParallelAdapter(_PettingZooAdapter):
    """Adapts a parallel env. An agent that is left out of the observations sits that step out."""

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> list[AgentStep]:
        result = self._env.reset(seed=seed, options=options)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Mapping)):
            raise BadValueError("reset should return (observations, infos), each by agent")
        self._alive = {}
        return self._agent_steps(result[0], {}, {}, {}, result[1])

    def step(self, actions: dict[Agent, Any]) -> list[AgentStep]:
        return self._agent_steps(*self._env.step(actions))

    def _agent_steps(
        self,
        observations: Mapping[Agent, Any],
        rewards: Mapping[Agent, Any],
        terminations: Mapping[Agent, Any],
        truncations: Mapping[Agent, Any],
        infos: Mapping[Agent, Any],
    ) -> list[AgentStep]:
        present, steps = dict.fromkeys(self._env.agents), []
        alive: dict[Agent, None] = {}
        for agent in self._alive | present:
            truncated = truncations.get(agent) or agent not in present
            ending = _ending(terminations.get(agent), truncated)
            observation, reward = observations.get(agent), rewards.get(agent, 0.0)
            steps.append(AgentStep(agent, observation, reward, infos.get(agent) or {}, ending))
            if not ending:
                alive[agent] = None
        self._alive, self.done = alive, not alive
        return steps


class AecAdapter(_PettingZooAdapter):
    """Adapts an env whose agents take turns. Those that are done take their empty turns at once."""

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> list[AgentStep]:
        self._env.reset(seed=seed, options=options)
        self._alive = {}
        return self._to_next_turn([])

    def step(self, actions: dict[Agent, Any]) -> list[AgentStep]:
        (action,) = actions.values()
        self._env.step(action)
        # `last` is not used, since it would pay twice if the env forgets to clear its sums.
        rewards = self._env.rewards.items()
        return self._to_next_turn([AgentStep(agent, None, r, {}) for agent, r in rewards if r])

    def observe_waiting(self) -> list[AgentStep]:
        env = self._env
        waiting = [agent for agent in self._alive if agent != env.agent_selection]
        return [AgentStep(agent, env.observe(agent), 0.0, env.infos[agent]) for agent in waiting]

    def _to_next_turn(self, steps: list[AgentStep]) -> list[AgentStep]:
        env, ended = self._env, set()
        while env.agents:
            agent = env.agent_selection
            if agent in ended:
                raise BadValueError(f"{agent} is done, and step(None) did not remove it")
            ending = _ending(env.terminations[agent], env.truncations[agent])
            steps.append(AgentStep(agent, env.observe(agent), 0.0, env.infos[agent], ending))
            if not ending:
                self._alive[agent] = None
                break
            self._alive.pop(agent, None)
            ended.add(agent)
            env.step(None)
        present = set(env.agents)
        for agent in [agent for agent in self._alive if agent not in present]:
            del self._alive[agent]
            steps.append(AgentStep(agent, None, 0.0, {}, TRUNCATED))
        self.done = not present
        return steps


def _ending(terminated: Any, truncated: Any) -> int | None:
    return TERMINATED if terminated else TRUNCATED if truncated else None
