"""Plays whole episodes. Evaluating actors and `rollcast eval` both play through this file."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from rollcast_actor.envs.batch import AgentGroup, EnvBatch, EnvEpisode, Steps
from rollcast_actor.rollout.evaluation_metrics import EvaluationMetrics
from rollcast_common.data.contract import Contract, PolicyRunner
from rollcast_common.data.spaces import Arrays
from rollcast_common.data.steps import CUT, Episodes, Step
from rollcast_common.inference.builder import ActingState

ActFn: TypeAlias = Callable[[Step], Arrays]
BatchActFn: TypeAlias = Callable[[Steps], dict[int, Arrays]]
Viewer: TypeAlias = Callable[[EnvBatch], None]
"""A function that is shown the envs before each step, to record or display a frame."""


class Recorder(Protocol):
    """Is shown every step and action. A round ends when each env has finished an episode."""

    def observe(self, steps: Steps) -> None: ...

    def act(self, steps: Steps, actions: dict[int, Arrays]) -> None: ...

    def end_round(self) -> None: ...


def make_act_fn(
    policy: PolicyRunner, contract: Contract, slots: int, seed: Sequence[int], exploration: float
) -> ActFn:
    """Returns a function from each of a group's steps to its actions. It keeps the state."""
    state = ActingState(contract, slots, seed)
    explorations = np.full(slots, exploration, np.float32)

    def act(step: Step) -> Arrays:
        state.observe(step)
        outputs = policy.act(state.inputs(explorations))
        state.advance(outputs)
        return outputs

    return act


def make_batch_act_fn(envs: EnvBatch, act_fn_for: Callable[[int, AgentGroup], ActFn]) -> BatchActFn:
    """Returns such a function for a batch. `act_fn_for` is called when a group first appears."""
    acts: list[ActFn] = []

    def act(steps: Steps) -> dict[int, Arrays]:
        while len(acts) < len(envs.groups):
            acts.append(act_fn_for(len(acts), envs.groups[len(acts)]))
        return {index: acts[index](step) for index, step in steps.items()}

    return act


def play_episodes(
    envs: EnvBatch,
    act: BatchActFn,
    count: int,
    first_seed: int,
    max_steps: int,
    *,
    viewers: Sequence[Viewer] = (),
    recorder: Recorder | None = None,
    metrics: EvaluationMetrics | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Episodes:
    """Plays `count` episodes. Episode i has the seed `first_seed + i`, and at most `max_steps`.

    Each round takes every env's first episode, and waits for the longest, since taking the first to
    end would favour short ones. `on_progress` is told how many episodes have ended, and the length
    of the longest that has not.
    """
    played: list[EnvEpisode] = []
    cut: set[int] = set()
    while len(played) < count:
        wanted = range(min(envs.count, count - len(played)))
        results: dict[int, EnvEpisode] = {}
        steps = envs.reset_groups(first_seed + len(played))
        if recorder:
            recorder.observe(steps)
        if metrics:
            metrics.observe(steps, len(played), wanted)
        while any(env not in results for env in wanted):
            for viewer in viewers:
                viewer(envs)
            actions = act(steps)
            if recorder:
                recorder.act(steps, actions)
            steps = envs.step_groups(actions)
            if recorder:
                recorder.observe(steps)
            if metrics:
                metrics.observe(steps, len(played), set(wanted) - results.keys())
            for episode in envs.take_env_episodes(max_steps):
                if episode.env in wanted and episode.env not in results:
                    results[episode.env] = episode
                    if envs.episode_length(episode.env) >= max_steps:
                        cut.add(len(played) + episode.env)
            if on_progress and (unfinished := [env for env in wanted if env not in results]):
                on_progress(len(played) + len(results), max(map(envs.episode_length, unfinished)))
        if recorder:
            recorder.end_round()
        played += [results[env] for env in wanted]
    types = dict.fromkeys(agent_type for episode in played for agent_type in episode.returns)
    return Episodes(
        [sum(episode.returns.values()) / max(1, len(episode.returns)) for episode in played],
        [episode.length for episode in played],
        metrics=(metrics.columns(count) if metrics else {})
        | {CUT: [float(index in cut) for index in range(count)]},
        agent_types={t: [episode.returns.get(t, math.nan) for episode in played] for t in types},
    )
