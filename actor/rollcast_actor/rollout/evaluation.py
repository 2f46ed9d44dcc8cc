"""Plays whole episodes, for evaluation."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from rollcast_actor.envs.batch import AgentGroup, EnvBatch, EnvEpisode, Steps
from rollcast_common.data.contract import Contract, PolicyRunner
from rollcast_common.data.spaces import Arrays
from rollcast_common.data.steps import CUT, Episodes, Step
from rollcast_common.inference.state import ActingState

ActFn: TypeAlias = Callable[[Step], Arrays]
BatchActFn: TypeAlias = Callable[[Steps], dict[int, Arrays]]


def make_act_fn(
    policy: PolicyRunner, contract: Contract, slots: int, seed: Sequence[int], exploration: float
) -> ActFn:
    """A function from each of a squad's steps in turn to its actions."""
    memory, amounts = ActingState(contract, slots, seed), np.full(slots, exploration, np.float32)

    def act(step: Step) -> Arrays:
        memory.observe(step)
        outputs = policy.act(memory.inputs(amounts))
        memory.advance(outputs)
        return outputs

    return act


def make_batch_act_fn(envs: EnvBatch, act_for: Callable[[int, AgentGroup], ActFn]) -> BatchActFn:
    """The same for a whole party. `act_for` is asked once for each squad, when it appears."""
    acts: list[ActFn] = []

    def act(steps: Steps) -> dict[int, Arrays]:
        while len(acts) < len(envs.groups):
            acts.append(act_for(len(acts), envs.groups[len(acts)]))
        return {index: acts[index](step) for index, step in steps.items()}

    return act


def play_episodes(
    envs: EnvBatch,
    act: BatchActFn,
    count: int,
    first_seed: int,
    max_steps: int,
    on_step: Callable[[int, int], None] | None = None,
) -> Episodes:
    """Episode i is seeded `first_seed + i`, and cut off after `max_steps`.

    Each round takes every env's first episode, and waits for the longest. Taking the first to end
    would favour short ones. `on_step` gets the number of episodes that are over, and the length of
    the longest that is not.
    """
    games: list[EnvEpisode] = []
    cut: set[int] = set()
    while len(games) < count:
        wanted = range(min(envs.count, count - len(games)))
        results: dict[int, EnvEpisode] = {}
        steps = envs.reset_groups(first_seed + len(games))
        while any(env not in results for env in wanted):
            steps = envs.step_groups(act(steps))
            for game in envs.take_env_episodes(max_steps):
                if game.env in wanted and game.env not in results:
                    results[game.env] = game
                    if envs.episode_length(game.env) >= max_steps:
                        cut.add(len(games) + game.env)
            if on_step and (going := [env for env in wanted if env not in results]):
                on_step(len(games) + len(wanted) - len(going), max(map(envs.episode_length, going)))
        games += [results[env] for env in wanted]
    types = dict.fromkeys(agent_type for game in games for agent_type in game.returns)
    return Episodes(
        [sum(game.returns.values()) / max(1, len(game.returns)) for game in games],
        [game.length for game in games],
        metrics={CUT: [float(index in cut) for index in range(count)]},
        agent_types={t: [game.returns.get(t, math.nan) for game in games] for t in types},
    )
