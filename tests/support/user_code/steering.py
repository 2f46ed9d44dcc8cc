"""Callbacks that steer a run, and envs whose conditions an evaluation changes."""

import os
import random
import time
from pathlib import Path

import rollcast
from toy_envs import Match, box


class Market(Match):
    """Pays the number in a file for each right action."""

    def __init__(self, prices="train.txt", log=None, seconds=0.0):
        super().__init__(reward=float(Path(prices).read_text()))
        self.log, self.seconds = log, seconds

    def reset(self, *, seed=None, options=None):
        self.hits = 0
        if self.log:
            Path(self.log, str(os.getpid())).touch()
            # The first process is slow until a second one has come.
            time.sleep(self.seconds * (len(list(Path(self.log).iterdir())) < 2))
        return super().reset(seed=seed)

    def step(self, action):
        self.hits += action == self.cue
        *result, _ = super().step(action)
        return *result, {"hits": self.hits, "luck": random.random()}


class Salary(Match):
    """Pays 30 in every step, for ever."""

    def __init__(self, continuous):
        super().__init__()
        self.action_space = box(-1, 1) if continuous else self.action_space

    def step(self, action):
        return self.observe(), 30.0, False, False, {}


def always_left(observation):
    return 0


class Doubled(rollcast.Callback):
    def on_episode_end(self, episode):
        return {"doubled": 2 * episode.total_reward}


class Needy(rollcast.Callback):
    def __init__(self, table):
        self.table = table

    def on_episode_end(self, episode):
        return {"sum": self.table.sum()}


class Steers(rollcast.Callback):
    def __init__(self):
        self.updates = 0

    def note(self, text):
        with Path("notes.txt").open("a") as file:
            print(text, file=file)

    def on_start(self, run):
        weights = sum(each.numel() for each in run.model.parameters())
        self.note(f"start {self.updates} {run.config.env.id} {run.run_dir} {weights > 0}")
        if not self.updates:
            run.configure(lr=0.005)

    def on_update(self, run):
        self.updates += 1
        if self.updates == 3:
            run.configure(lr=run.config.algo.lr.start / 5)
            run.checkpoint()
        if self.updates == 5:
            run.evaluate()

    def on_evaluation(self, run):
        self.note(f"evaluated {run.metrics['eval_length']}")

    def on_end(self, run):
        self.note(f"end {run.stop_reason} {rollcast.evaluate(run.run_dir, 1).steps > 0}")

    def get_state(self):
        return {"updates": self.updates}

    def set_state(self, state):
        self.updates = state["updates"]
