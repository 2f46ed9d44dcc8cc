"""Loads a trained policy, to call it in the user's own loop or to export it."""

import copy
import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast.exporting import write_onnx
from rollcast.guest import restoring_process
from rollcast.playing import assessing
from rollcast.playing.env_paths import enter_env_folder, with_full_paths
from rollcast.playing.players import FoundPlayer
from rollcast_actor.adapters.factory import make_env, only_as_vector
from rollcast_actor.adapters.vector import row_of
from rollcast_actor.envs.masks import MaskReader
from rollcast_actor.envs.multi_agent.env import MultiAgentEnv
from rollcast_actor.envs.spaces import read_leaf
from rollcast_common.data.gym_spaces import ACTION_MASK
from rollcast_common.data.spaces import Array, Arrays, Leaf, LeafKind, key_path, nest
from rollcast_common.data.steps import FIRST, MID, Step
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError
from rollcast_common.inference.builder import ActingState
from rollcast_common.user_code import references
from rollcast_learner.app.trained import Trained
from rollcast_learner.models.acting import TorchPolicy
from rollcast_learner.models.custom import gymnasium_space
from rollcast_learner.storage.finding import pick_policy


class Policy:
    """Acts for one agent or for a batch, and keeps any recurrent state and stacked frames.

        policy = rollcast.load_policy("runs/CartPole-v1-20260101-120000")
        observation, info = env.reset()
        policy.reset()
        action = policy(observation)

    A batch of observations has one more axis in front, as a vector env's has. So do its results.
    """

    def __init__(self, found: FoundPlayer, trained: Trained, stochastic: bool, seed: int) -> None:
        self._found, self._trained, self._stochastic, self._seed = found, trained, stochastic, seed
        module = trained.module
        spaces = self._spaces = module.acting_spaces(module.contract.spaces)
        self._masks = MaskReader(gymnasium_space(spaces.action), trained.config.env.legacy)
        self._contract = dataclasses.replace(module.contract, spaces=spaces)
        self._runner = TorchPolicy(module)
        self._exploration = module.training_exploration * stochastic
        self._states: dict[int, ActingState] = {}
        """One for each size of batch, so that sampling goes on when the size changes."""
        self._kinds = np.full(1, FIRST, np.uint8)

    def reset(self, which: Any = None) -> None:
        """Forgets the last episode. Call it before the first observation of each new one.

        Args:
            which: In a batch, a flag for each row or the numbers of some. Default: all.
        """
        if (self._kinds != FIRST).any():
            self._kinds[slice(None) if which is None else np.asarray(which)] = FIRST

    def __call__(self, observation: Any, *, reward: Any = 0.0, mask: Any = None) -> Any:
        """Returns the action for an observation. Both are in the wrapped env's own form.

        Args:
            reward: What the last action earned, if the model is fed that.
            mask: The env's `info["action_mask"]` or `action_masks()`, if it has either.
        """
        step, is_batch = self._read(observation, reward, mask)
        state = self._state(len(step.kind))
        state.advance(outputs := self._runner.act(self._inputs(state, step)))
        self._kinds = np.full(len(step.kind), MID, np.uint8)
        action: dict[str, Any] = {leaf.name: outputs[leaf.name] for leaf in self._spaces.action}
        for leaf in () if is_batch else self._spaces.action:
            is_number = leaf.kind is LeafKind.DISCRETE and not leaf.shape
            action[leaf.name] = (int if is_number else np.asarray)(action[leaf.name][0, ...])
        return nest(action)

    def value(self, observation: Any, *, reward: Any = 0.0, mask: Any = None) -> Any:
        """Returns the discounted return that the critic expects, in the rewards' units.

        Like `probabilities`, it changes no state, so call it before acting on the observation.
        """
        inputs, is_batch = self._preview(observation, reward, mask)
        rows = (len(inputs["reward"]),) * is_batch
        for leaf in self._trained.module.contract.spaces.observation:
            if leaf.name not in inputs and not (leaf.for_critic or leaf.stack):
                inputs[leaf.name] = _read_rows(observation, leaf, rows)
        values = assessing.values(self._trained.algorithm, inputs)
        return values if is_batch else float(values[0])

    def probabilities(self, observation: Any, *, reward: Any = 0.0, mask: Any = None) -> Any:
        """Returns the probability of each choice of a discrete action, nested as the action is.

        A `MultiDiscrete` has a row for each element, and a continuous part is left out.
        """
        inputs, is_batch = self._preview(observation, reward, mask)
        leaves = assessing.probabilities(self._trained.algorithm, inputs, self._exploration)
        return nest({name: rows if is_batch else rows[0] for name, rows in leaves.items()})

    def make_env(self, **kwargs: Any) -> Any:
        """Builds one env as in training, with its wrappers, and `kwargs` such as `render_mode`."""
        here = Path.cwd()
        with references.providing(self._found.objects), enter_env_folder(self._trained) as spec:
            # The env goes on in the caller's folder, and may read its files only then.
            spec = with_full_paths(spec, Path.cwd(), here)
            kwargs = with_full_paths(EnvSpec(spec.id, kwargs), here, Path.cwd()).kwargs
            spec = dataclasses.replace(spec, kwargs=spec.kwargs | kwargs)
            env = None if only_as_vector(spec) else make_env(spec)
        if isinstance(env, MultiAgentEnv):
            return env.env
        if not isinstance(env, gym.Env):
            raise UsageError(f"{spec.id} was trained on as a vector env. Use rollcast.evaluate.")
        return env

    def export(self, path: str | os.PathLike[str], *, unity: bool = False) -> str:
        """Writes one ONNX file, and returns a description of its inputs and outputs.

        Args:
            unity: Write it for an agent's Behavior Parameters in Unity.
        """
        return write_onnx(self._trained, path, self._stochastic, unity)

    def _read(self, observation: Any, reward: Any, mask: Any) -> tuple[Step, bool]:
        """Returns the step, and whether the observation is a batch."""
        rows = _batch_shape(observation, self._spaces.observation)
        observed = {
            leaf.name: _read_rows(observation, leaf, rows) for leaf in self._spaces.observation
        }
        count = rows[0] if rows else 1
        kinds = self._kinds if len(self._kinds) == count else np.full(count, FIRST, np.uint8)
        step = Step(observed, np.where(kinds == MID, reward, 0).astype(np.float32), kinds.copy())
        if self._spaces.masked:
            if mask is None and isinstance(observation, Mapping):
                mask = observation.get(ACTION_MASK)
            masks = [row_of(mask, row) for row in range(count)] if rows else [mask]
            step.mask = np.stack([*map(self._masks.read, masks)])
        return step, bool(rows)

    def _state(self, rows: int) -> ActingState:
        if rows not in self._states:
            self._states[rows] = ActingState(
                self._contract, rows, [self._seed, *[rows] * (rows > 1)]
            )
        return self._states[rows]

    def _inputs(self, state: ActingState, step: Step) -> Arrays:
        state.observe(step)
        return state.inputs(np.full(len(step.kind), self._exploration, np.float32))

    def _preview(self, observation: Any, reward: Any, mask: Any) -> tuple[Arrays, bool]:
        step, is_batch = self._read(observation, reward, mask)
        state = copy.deepcopy(self._state(len(step.kind)), {id(self._contract): self._contract})
        return self._inputs(state, step), is_batch


def _batch_shape(observation: Any, leaves: tuple[Leaf, ...]) -> tuple[int, ...]:
    """Returns the size of a batch, or nothing for one observation. One number is no batch."""
    leaf, part = max(leaves, key=lambda leaf: leaf.size), observation
    try:
        for key in key_path(leaf.name):
            part = part[key]
        shape = tuple(np.shape(part))
    except (LookupError, TypeError, ValueError):  # Reading it will say what is wrong.
        return ()
    return shape[:1] if len(shape) == len(leaf.shape) + 1 and np.prod(shape) != 1 else ()


def _read_rows(observation: Any, leaf: Leaf, rows: tuple[int, ...]) -> Array:
    array = read_leaf(observation, leaf, tuple(key_path(leaf.name)), *rows)
    return array if rows else array[None]


def load_policy(
    run: str | os.PathLike[str],
    *,
    policy: str | None = None,
    best: bool | None = None,
    stochastic: bool = False,
    seed: int = 0,
    model: Callable[..., Any] | None = None,
    trust: bool = False,
) -> Policy:
    """Loads a run's policy. It imports the model code that the run names.

    Args:
        run: What `train` returned, a run directory, the folder of one checkpoint in it, or a shared
            policy's folder or Hub id.
        policy: The policy's name, if the run has several. Load one for each agent.
        best: True takes the best checkpoint, and False the newest. Default: the newest, unless the
            best scored clearly more.
        stochastic: Sample actions, as in training, instead of taking the likeliest.
        seed: The seed of that sampling.
        model: Your encoder's or model's class, if the run cannot import it by name.
        trust: Let a shared policy run the code that it names.
    """
    with restoring_process():
        found = FoundPlayer.find(run, best, model, trust)
        trained = found.load()
    return Policy(found, trained[pick_policy(trained, policy, found.name)], stochastic, seed)
