"""Loads a trained policy, to call it in the user's own loop or to export it."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import onnx

from rollcast.env_paths import enter_env_folder, with_full_paths
from rollcast.guest import restoring_process
from rollcast.user_objects import reference_to
from rollcast_actor.adapters.factory import make_env, only_as_vector
from rollcast_actor.envs.masks import MaskReader
from rollcast_actor.envs.multi_agent.env import MultiAgentEnv
from rollcast_actor.envs.spaces import read_leaf
from rollcast_actor.rollout.evaluation import make_act_fn
from rollcast_common.data.gym_spaces import ACTION_MASK
from rollcast_common.data.spaces import LeafKind, key_path, nest
from rollcast_common.data.steps import FIRST, MID, Step
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import RollcastError, UsageError
from rollcast_learner.app.trained import Trained, load_trained
from rollcast_learner.core.config.arguments import without_arguments
from rollcast_learner.models.acting import TorchPolicy
from rollcast_learner.models.custom import gymnasium_space
from rollcast_learner.models.export.acting_graph import standalone_onnx
from rollcast_learner.models.export.converter import ExportError
from rollcast_learner.models.export.unity import unity_onnx
from rollcast_learner.storage.files import write_atomically
from rollcast_learner.storage.finding import pick_policy


class Policy:
    """Acts for one agent at a time, and keeps its recurrent state and stacked frames.

    policy = rollcast.load_policy("runs/CartPole-v1-20260101-120000")
    observation, info = env.reset()
    policy.reset()
    action = policy(observation)
    """

    def __init__(self, trained: Trained, stochastic: bool, seed: int) -> None:
        self._trained = trained
        self._stochastic = stochastic
        module = trained.module
        spaces = self._spaces = module.acting_spaces(module.contract.spaces)
        self._masks = MaskReader(gymnasium_space(spaces.action), trained.config.env.legacy)
        contract = dataclasses.replace(module.contract, spaces=spaces)
        exploration = module.training_exploration * stochastic
        self._act = make_act_fn(TorchPolicy(module), contract, 1, [seed], exploration)
        self._kind = FIRST

    def reset(self) -> None:
        """Forgets the last episode. Call it before the first observation of each new one."""
        self._kind = FIRST

    def __call__(self, observation: Any, *, reward: float = 0.0, mask: Any = None) -> Any:
        """Returns the action for one observation. Both are in the wrapped env's own form.

        Args:
            reward: What the last action earned, if the model is fed that.
            mask: The env's `info["action_mask"]` or `action_masks()`, if it has either.
        """
        spaces, kind = self._spaces, self._kind
        rows = {
            leaf.name: read_leaf(observation, leaf, tuple(key_path(leaf.name)))[None]
            for leaf in spaces.observation
        }
        rewards = np.array([reward * (kind == MID)], np.float32)
        step = Step(rows, rewards, np.array([kind], np.uint8))
        if spaces.masked:
            if mask is None and isinstance(observation, Mapping):
                mask = observation.get(ACTION_MASK)
            step.mask = self._masks.read(mask)[None]
        outputs, self._kind = self._act(step), MID

        action = {leaf.name: outputs[leaf.name][0, ...] for leaf in spaces.action}
        numbers = [
            leaf.name for leaf in spaces.action if leaf.kind is LeafKind.DISCRETE and not leaf.shape
        ]
        return nest(action | {name: int(action[name]) for name in numbers})

    def make_env(self, **kwargs: Any) -> Any:
        """Builds one env as in training, with its wrappers, and `kwargs` such as `render_mode`."""
        here = Path.cwd()
        with enter_env_folder(self._trained) as spec:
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
        trained, module, stochastic = self._trained, self._trained.module, self._stochastic
        about = {
            "spaces": self._spaces.to_json(),
            "env": without_arguments(trained.config.env.model_dump(mode="json")),
            "steps": trained.steps,
        }
        try:
            content = unity_onnx(module) if unity else standalone_onnx(module, stochastic, about)
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(Path(path), content)
        except ExportError as error:
            raise RollcastError(f"The model does not export to ONNX: {error}") from None
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from None

        graph = onnx.load_from_string(content).graph
        lines = [f"Wrote {path}, the policy of step {trained.steps:,}."]
        specs = {spec.name: spec for spec in module.contract.inputs + module.contract.outputs}
        for side, entries in (("input ", graph.input), ("output", graph.output)):
            for entry in entries:
                if unity:
                    dims = entry.type.tensor_type.shape.dim
                    dtype, shape = "", [dim.dim_param or dim.dim_value for dim in dims]
                else:
                    dtype, shape = specs[entry.name].dtype.name, ["rows", *specs[entry.name].shape]
                lines.append(f"  {side} {entry.name}: {dtype}[{', '.join(map(str, shape))}]")
        return "\n".join(lines)


def load_policy(
    run: str | os.PathLike[str],
    *,
    policy: str | None = None,
    best: bool | None = None,
    stochastic: bool = False,
    seed: int = 0,
    model: Callable[..., Any] | None = None,
) -> Policy:
    """Loads a run's policy. It imports the model code that the run names.

    Args:
        run: A run directory, local or `s3://`, or the folder of one checkpoint in it.
        policy: The policy's name, if the run has several. Load one for each agent.
        best: True takes the best checkpoint, and False the newest. Default: the newest, unless the
            best scored clearly more.
        stochastic: Sample actions, as in training, instead of taking the likeliest.
        seed: The seed of that sampling.
        model: Your encoder's or model's class, if the run cannot import it by name.
    """
    with restoring_process():
        trained = load_trained(run, best, reference_to(model) if model else None)
    return Policy(trained[pick_policy(trained, policy, str(run))], stochastic, seed)
