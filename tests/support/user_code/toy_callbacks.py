"""Callbacks as users write them."""

import time

import gymnasium as gym

import rollcast
from toy_envs import Counter

ODD_NAME = '=cmd|"/../a", b\n'


class Informative(Counter):
    """Says in `info` which step it is at."""

    def reset(self, **options):
        observation, _ = super().reset(**options)
        return observation, {"t": 0, "episode": self.episode}

    def step(self, action):
        *rest, _ = super().step(action)
        info = {"t": self.t, "twice": 2 * self.t, "deep": {"t": self.t}, "episode": self.episode}
        return *rest, info | ({"rare": True} if self.t == 7 else {})


def informative(num_envs, mode):
    return gym.vector.SyncVectorEnv([Informative] * num_envs, autoreset_mode=mode)


class Episodic:
    def on_episode_start(self, episode):
        assert episode.info["t"] == 0
        episode.data["number"] = episode.info["episode"]

    def on_episode_end(self, episode):
        assert episode.data["number"] == episode.info["episode"]
        return {ODD_NAME: episode.total_reward, "length": episode.length}


class Learning(rollcast.Callback):
    def __init__(self, evaluations):
        self.left = evaluations

    def on_update(self, run):
        print("a word from the callback")
        return {"updates": run.metrics["updates"], "kl": run.metrics["kl"]}

    def on_evaluation(self, run):
        self.left -= 1
        if not self.left:
            run.stop()
        return {"evaluated": run.metrics["eval_return"]}


class Misspelt(rollcast.Callback):
    def on_episode_ended(self, episode):
        pass


class Raises(rollcast.Callback):
    def on_update(self, run):
        raise KeyError("no such score")


class Prolific(rollcast.Callback):
    def on_update(self, run):
        return {f"{run.metrics['updates']}-{i}": i for i in range(60)}


class StallLate:
    """All but stops a run that is half done, so that only somebody else can end it."""

    def on_update(self, run):
        time.sleep(2 if run.metrics["progress"] > 0.5 else 0.02)
