"""Finds out, before training, whether an env would play the same episodes under every seed."""

import contextlib
import hashlib
import pickle
import random
import time
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast_actor.adapters.vector import VectorEnvBatch
from rollcast_actor.envs.batch import EnvBatch, Steps
from rollcast_actor.envs.multi_agent.batch import MultiAgentEnvBatch
from rollcast_actor.envs.wrappers import layers
from rollcast_actor.pool.profiling import random_actions

IGNORES_SEEDS = (
    "{name} ignores its seed: two copies with different seeds played the same episodes. Every env "
    "of the run will repeat those, and the policy may only learn them by heart. Pass reset's seed "
    "on, as in super().reset(seed=seed), and draw from self.np_random. A factory of vector envs "
    "can take a `seed` parameter instead."
)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_STEPS = 64
_SECONDS = 2.0


class SeedCheck:
    """Compares copies of an env. Call `examine` with one, and again if `needs_second_copy`.

    Most envs are cleared by one more reset. A deterministic env is cleared too, since it has no use
    for a seed.
    """

    def __init__(self) -> None:
        self._plays: list[list[bytes]] = []

    @property
    def needs_second_copy(self) -> bool:
        return len(self._plays) == 1

    @property
    def ignores_seeds(self) -> bool:
        # Slow envs may have played for different numbers of steps.
        return len(self._plays) == 2 and all(a == b for a, b in zip(*self._plays, strict=False))

    def examine(self, envs: EnvBatch) -> None:
        # An env that fails here is left to the actors, which rebuild it and report the failure.
        with contextlib.suppress(Exception):
            seed = 1000 * (1 + len(self._plays))
            # A Unity player, which is endless, gets a seed of its own when it starts.
            unity = isinstance(envs, MultiAgentEnvBatch) and envs.envs[0].endless
            if not unity and (_has_unseeded_randomness(envs, seed) or self._plays):
                self._plays.append(_play(envs, seed + 500))


def _has_unseeded_randomness(envs: EnvBatch, seed: int) -> bool:
    """True if the same seed gave two starts, or two seeds left a generator in the same state."""
    earlier = dict(_generator_states(envs))
    starts, states = [_fingerprint(envs.reset_groups(seed))], [dict(_generator_states(envs))]
    reseeded = all(state != earlier.get(key) for key, state in states[0].items())
    if reseeded and _draws_only_from_np_random(_first_env(envs), seed):
        return False
    for own_seed in (seed + 100, seed):
        starts.append(_fingerprint(envs.reset_groups(own_seed)))
        states.append(dict(_generator_states(envs)))
    first, other, again = states
    unseeded = any(
        state == other.get(key) or state != again.get(key) for key, state in first.items()
    )
    return unseeded or starts[0] != starts[2]


def _generator_states(envs: EnvBatch) -> Iterator[tuple[object, bytes]]:
    yield "random", pickle.dumps(random.getstate())
    yield "numpy", pickle.dumps(np.random.get_state(legacy=False))
    for key, generator in _generators(_first_env(envs)).items():
        yield key, _state_of(generator)
    for index, seed in enumerate(envs.member_seeds() if isinstance(envs, VectorEnvBatch) else ()):
        if 0 <= seed < 1 << 32:  # A larger one is the system's, for an env that took none.
            yield index, str(seed).encode()


def _generators(env: Any) -> dict[tuple[int, str], Any]:
    """Returns the generators that an env and its wrappers hold, by layer and attribute."""
    return {
        (depth, name): value
        for depth, layer in enumerate(layers(env))
        for name, value in getattr(layer, "__dict__", {}).items()
        if isinstance(value, _GENERATORS)
    }


def _draws_only_from_np_random(env: Any, seed: int) -> bool:
    held = list(_generators(env).values())
    if not (isinstance(env, gym.Env) and len(held) == 1):
        return False
    return held[0] is env.np_random and env.np_random_seed == seed


def _state_of(generator: Any) -> bytes:
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    python = isinstance(generator, random.Random)
    return pickle.dumps(generator.getstate() if python else generator.get_state(legacy=False))


def _first_env(envs: EnvBatch) -> Any:
    if isinstance(envs, MultiAgentEnvBatch):
        return getattr(envs.envs[0].env, "unwrapped", envs.envs[0].env)
    return envs.groups[0].env(0)


def _play(envs: EnvBatch, seed: int) -> list[bytes]:
    """Returns what the envs reported at each step, under actions that are the same each time."""
    rng, deadline = np.random.default_rng(0), time.monotonic() + _SECONDS
    record = [_fingerprint(steps := envs.reset_groups(seed))]
    while len(record) <= _STEPS and time.monotonic() < deadline:
        actions = {i: random_actions(envs.groups[i].spaces, step, rng) for i, step in steps.items()}
        record.append(_fingerprint(steps := envs.step_groups(actions)))
    return record


def _fingerprint(steps: Steps) -> bytes:
    arrays = (rows for step in steps.values() for rows in (*step.observation.values(), step.reward))
    digest = hashlib.sha256()
    for rows in arrays:
        digest.update(rows.tobytes())
    return digest.digest()
