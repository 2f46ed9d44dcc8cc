"""Multi-agent envs whose right answers are known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

SEEN = spaces.Box(-np.inf, np.inf, (3,), np.float32)
TWO, THREE = spaces.Discrete(2), spaces.Discrete(3)


class Scripted(ParallelEnv):
    """Each step of the script maps an agent to what it gets. It sees [step, 0, 0], and earns 1.

    `.` is an ordinary step, `z` one without an observation, `T` a termination, `t` the same without
    an observation, `U` a truncation, and `-` means gone without a word.
    """

    def __init__(self, script):
        self.script, self.metadata, self.asked = script, {}, []

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return TWO

    def reset(self, seed=None, options=None):
        self.t = -1
        observations, *_, infos = self._next()
        return observations, infos

    def step(self, actions):
        self.asked.append("".join(sorted(actions)))
        return self._next()

    def _next(self):
        self.t += 1
        now = {agent: mark for agent, mark in self.script[self.t].items() if mark != "-"}
        self.agents = [agent for agent, mark in now.items() if mark in ".z"]
        return (
            {a: np.array([self.t, 0, 0], np.float32) for a, m in now.items() if m not in "zt"},
            dict.fromkeys(now, 1.0),
            {agent: mark in "Tt" for agent, mark in now.items()},
            {agent: mark == "U" for agent, mark in now.items()},
            {agent: {"t": self.t} for agent in now},
        )


class Crowd(ParallelEnv):
    """Agents with fresh ids come and go. Each must repeat the sign that it saw at birth.

    A `cat` sees it on every step. A `dog` has other spaces, acts on every second step, and sees it
    once. `bonus`, a lesson's parameter, is added to every reward.
    """

    DOG = spaces.Dict({"sign": spaces.Discrete(3), "action_mask": spaces.MultiBinary(3)})

    def __init__(self, kinds=("cat", "dog"), most=3, agent_steps=4, length=40):
        self.kinds, self.most, self.agent_steps, self.length = kinds, most, agent_steps, length
        self.metadata, self.born, self.random = {}, 0, np.random.default_rng()

    def observation_space(self, agent):
        return self.DOG if agent.startswith("dog") else SEEN

    def action_space(self, agent):
        return THREE if agent.startswith("dog") else TWO

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.bonus, self.t, self.states = (options or {}).get("bonus", 0), 0, {}
        for kind in self.kinds:
            self._bear(kind)
        return self._observe(self.states), {}

    def step(self, actions):
        assert actions.keys() == self.asked, "exactly those that were asked may act"
        self.t += 1
        rewards, ended = {}, {}
        for agent, state in self.states.items():
            state["age"] += 1
            if agent in actions:
                assert self.action_space(agent).contains(actions[agent]) and actions[agent] != 2
                rewards[agent] = float(actions[agent] == state["sign"]) + self.bonus
            if state["age"] == self.agent_steps or self.t == self.length:
                ended[agent] = state
        if self.t < self.length and len(self.states) < self.most and self.random.random() < 0.7:
            self._bear(self.random.choice(self.kinds))
        observations = self._observe(self.states)
        self.states = {agent: state for agent, state in self.states.items() if agent not in ended}
        if not self.states and self.t < self.length:
            self._bear(self.kinds[0])
        observations |= self._observe(self.states)
        infos = {agent: {"age": state["age"]} for agent, state in ended.items()}
        return observations, rewards, dict.fromkeys(ended, True), {}, infos

    def _bear(self, kind):
        self.born += 1
        self.states[f"{kind}_{self.born}"] = {"age": 0, "sign": int(self.random.integers(2))}

    def _observe(self, states):
        self.agents, seen = list(states), {}
        for agent, state in states.items():
            if agent.startswith("cat"):
                seen[agent] = np.array([state["sign"], state["age"], 0], np.float32)
            elif state["age"] % 2 == 0:
                sign = 2 if state["age"] else state["sign"]
                seen[agent] = {"sign": sign, "action_mask": np.array([1, 1, 0], np.int8)}
        self.asked = seen.keys()
        return seen


class Twins(ParallelEnv):
    """For four steps, a and b each earn 1 for action 1, whatever the other does."""

    def __init__(self):
        self.possible_agents, self.metadata = ["a", "b"], {}

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return TWO

    def reset(self, seed=None, options=None):
        self.agents, self.t = ["a", "b"], 0
        return {a: np.array([0, 0, 0], np.float32) for a in "ab"}, {a: {} for a in "ab"}

    def step(self, actions):
        self.t += 1
        self.agents = self.agents * (self.t < 4)
        return (
            {agent: np.array([self.t, 0, 0], np.float32) for agent in actions},
            {agent: float(action) for agent, action in actions.items()},
            dict.fromkeys(actions, self.t == 4),
            dict.fromkeys(actions, False),
            {agent: {} for agent in actions},
        )


class Turns(AECEnv):
    """a, b, a, b, a. Each move pays its mover 1 and the other 10, and the last ends it for both."""

    def __init__(self):
        super().__init__()
        self.possible_agents, self.metadata = ["a", "b"], {}

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return TWO

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.t = ["a", "b"], "a", 0
        self.rewards, self._cumulative_rewards = dict.fromkeys("ab", 0), dict.fromkeys("ab", 0)
        self.terminations, self.truncations = dict.fromkeys("ab", False), dict.fromkeys("ab", False)
        self.infos = {"a": {}, "b": {}}

    def observe(self, agent):
        return np.array([self.t, 0, 0], np.float32)

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        self.t += 1
        self.agent_selection = other = "b" if mover == "a" else "a"
        self.rewards = {mover: 1, other: 10}
        self.terminations = dict.fromkeys("ab", self.t == 5)


def by_kind(agent):
    return "hounds" if agent.startswith("dog") else None
