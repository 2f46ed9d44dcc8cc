"""The task of `toy_envs.Match`, written for other libraries. Each factory imports its own."""

import os
import socket
from pathlib import Path

import gymnasium as gym
import numpy as np

from toy_envs import Match, box


def old_gym(four_values=True):
    import gym as old

    class Dated(old.Env):
        observation_space = old.spaces.Box(-1, 1, (1,))
        action_space = old.spaces.Discrete(2)

        def __init__(self):
            self.task = Match()

        def reset(self):
            self.task.np_random = self.np_random
            return self.task.reset()[0]

        def step(self, action):
            observation, reward, terminated, truncated, info = self.task.step(action)
            return observation, reward, terminated or truncated, info

    class Recent(Dated):
        def reset(self, *, seed=None, options=None):
            return self.task.reset(seed=seed)

        def step(self, action):
            return self.task.step(action)

    return Dated() if four_values else Recent()


class Configured(Match):
    def __init__(self, config):
        super().__init__(reward=config.get("pay", 1))
        self.worker = config.worker_index


def rllib_agents(config=None):
    from ray.rllib.env.multi_agent_env import MultiAgentEnv

    class InTurns(MultiAgentEnv):
        """Two agents have five turns each, and only `__all__` says when it is over."""

        def __init__(self):
            super().__init__()
            self.possible_agents = self.agents = ["left", "right"]
            self.observation_spaces = dict.fromkeys(self.agents, box(-1, 1))
            self.action_spaces = dict.fromkeys(self.agents, Match.action_space)
            self.task = Match()

        def reset(self, *, seed=None, options=None):
            return {"left": self.task.reset(seed=seed)[0]}, {}

        def step(self, actions):
            ((agent, action),) = actions.items()
            observation, reward, terminated, truncated, _ = self.task.step(action)
            done, other = terminated or truncated, "right" if agent == "left" else "left"
            observed = {} if done else {other: observation}
            return observed, {agent: 2 * reward}, {"__all__": done}, {"__all__": False}, {}

    return InTurns()


class Pair(gym.Env):
    observation_space = gym.spaces.Tuple([box(-1, 1)] * 2)
    action_space = gym.spaces.Tuple([Match.action_space] * 2)

    def __init__(self):
        self.tasks = Match(), Match()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        seeds = self.np_random.integers(1 << 30, size=2).tolist()
        return tuple(t.reset(seed=s)[0] for t, s in zip(self.tasks, seeds, strict=True)), {}

    def step(self, actions):
        results = [task.step(action) for task, action in zip(self.tasks, actions, strict=True)]
        observations, rewards, terminated, truncated, _ = zip(*results, strict=True)
        return observations, list(rewards), list(terminated), any(truncated), {}


def old_gym_pair():
    import gym as old

    class Listed(old.Env):
        def __init__(self):
            self.pair = Pair()
            self.observation_space = [old.spaces.Box(-1, 1, (1,))] * 2
            self.action_space = [old.spaces.Discrete(2)] * 2

        def reset(self):
            return list(self.pair.reset(seed=int(self.np_random.integers(1000)))[0])

        def step(self, actions):
            observations, rewards, terminated, truncated, info = self.pair.step(actions)
            return list(observations), rewards, [end or truncated for end in terminated], info

    return Listed()


class JointPair(Pair):
    def step(self, actions):
        observations, rewards, terminated, truncated, info = super().step(actions)
        return observations, sum(rewards), any(terminated), truncated, info


def sb3_vector(num_envs=3, normalize=False, env=Match):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    envs = make_vec_env(env, num_envs)
    return VecNormalize(envs) if normalize else envs


def deepmind(seed=0):
    import dm_env
    from dm_env import specs

    class Cued(dm_env.Environment):
        def __init__(self):
            self.task = Match()
            self.task.reset(seed=seed)

        def observation_spec(self):
            return {"cue": specs.Array((1,), np.float32)}

        def action_spec(self):
            return specs.DiscreteArray(2)

        def reset(self):
            return dm_env.restart({"cue": self.task.reset()[0]})

        def step(self, action):
            cue, reward, terminated, truncated, _ = self.task.step(action)
            make = dm_env.termination if terminated or truncated else dm_env.transition
            return make(reward, {"cue": cue})

    return Cued()


def control_suite():
    os.environ["MUJOCO_GL"] = "disable"
    from dm_control import suite

    return suite.load("cartpole", "balance", {"time_limit": 0.2})


def array_vector(num_envs, library, takes_numpy=False):
    """It fails if its actions are of another kind than it expects."""
    if library == "torch":
        import torch

        kind, convert = torch.Tensor, torch.tensor
    else:
        import jax

        kind, convert = jax.Array, jax.numpy.asarray

    class Foreign(gym.vector.VectorWrapper):
        def reset(self, **arguments):
            observations, info = self.env.reset(**arguments)
            return convert(observations), info

        def step(self, actions):
            assert isinstance(torch.from_numpy(actions) if takes_numpy else actions, kind)
            *arrays, info = self.env.step(np.asarray(actions))
            return *map(convert, arrays), info

    return Foreign(gym.vector.SyncVectorEnv([Match] * num_envs))


class Numbered(Match):
    """Holds a port that follows from its index, and notes each time that it is built."""

    def __init__(self, env_index, folder):
        super().__init__()
        self.index, self.folder = env_index, Path(folder)
        self.port = socket.socket(socket.AF_UNIX)
        self.port.bind("\0" + f"{self.folder}/{env_index}"[-90:])
        with (self.folder / f"{env_index}.log").open("a") as log:
            print(os.getpid(), file=log)

    def step(self, action):
        if (order := self.folder / f"{self.index}.raise").exists():
            order.unlink()
            raise RuntimeError("the simulator is on fire")
        return super().step(action)

    def close(self):
        self.port.close()
