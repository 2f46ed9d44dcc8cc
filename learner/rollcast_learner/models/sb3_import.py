"""Converts Stable-Baselines3's standard PPO, A2C and SAC policies to Rollcast's models."""

import math
import re
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from rollcast_common.data.spaces import Arrays, Leaf, LeafKind, key_path
from rollcast_common.errors import UsageError, printable
from rollcast_learner.models.acting import ActingModule, copy_arrays
from rollcast_learner.models.actions import ActionHead
from rollcast_learner.models.preprocessing import Preprocessor
from rollcast_learner.models.sb3_file import read_sb3_file, read_statistics

_ACTIVATIONS = {"Tanh": "tanh", "ReLU": "relu", "ELU": "elu", "SiLU": "silu"}
_STANDARD_MODULES = ("stable_baselines3.common.policies", "stable_baselines3.sac.policies")
_NATURE_LAYERS = {"cnn.0": 0, "cnn.2": 2, "cnn.4": 4, "linear.0": 7}
# Rollcast's SAC bounds its log deviation by a sigmoid. This line touches that at -2.
_SPREAD_SLOPE, _SPREAD_AT_ZERO = 1 / 1.5, 2 / 1.5 - 1.3


class SB3Policy:
    """Only the policy is taken. Critics start afresh, since theirs are in other units."""

    def __init__(self, source: str) -> None:
        self._source = source
        data, self._tensors = read_sb3_file(source)
        kwargs, described = data.get("policy_kwargs") or {}, data.get("policy_class") or {}
        if described.get("__module__") not in _STANDARD_MODULES:
            self._refuse("it is not one of the standard policies of PPO, A2C or SAC")
        if data.get("use_sde") or kwargs.get("use_sde"):
            self._refuse("it explores by gSDE (use_sde)")
        if "features_extractor_class" in kwargs or kwargs.get("normalize_images") is False:
            self._refuse("it has a features_extractor_class of its own, or normalize_images=False")
        self._is_sac = any(name.startswith("actor.") for name in self._tensors)
        given = re.search(r"(\w+)'>$", str(kwargs.get("activation_fn", "")))
        self._activation = given[1] if given else "ReLU" if self._is_sac else "Tanh"
        if self._activation not in _ACTIVATIONS:
            self._refuse(f"its activation is {printable(self._activation, 40)}")
        self._mlp = "actor.latent_pi" if self._is_sac else "mlp_extractor.policy_net"
        self._cnn = "actor.features_extractor" if self._is_sac else "pi_features_extractor"
        layers = (self._tensors.get(f"{self._mlp}.{2 * n}.bias") for n in range(len(self._tensors)))
        self._hidden = [len(bias) for bias in layers if bias is not None]
        encoder = {name for name in self._tensors if name.startswith(f"{self._cnn}.")}
        self._has_cnn = bool(encoder)
        if any(name.startswith("mlp_extractor.shared_net") for name in self._tensors):
            self._refuse("it has shared layers, as before version 1.8")
        if encoder and (
            f"{self._cnn}.cnn.0.weight" not in encoder or (self._hidden and not self._is_sac)
        ):
            self._refuse("it reads images among other inputs, or has layers after its CNN")
        self._statistics = read_statistics(source, data)

    def settings(self) -> dict[str, Any]:
        """Returns the config keys under which Rollcast builds the same network."""
        model = {
            "hidden": self._hidden,
            "activation": _ACTIVATIONS[self._activation],
            "normalize_observations": bool(self._statistics),
            **({"cnn": "nature"} if self._has_cnn else {"image_layout": "flat"}),
        }
        return {"model": model} | ({"algo": {"name": "sac"}} if self._is_sac else {})

    def weights_for(self, policy: ActingModule) -> Arrays:
        """Returns the policy's state with these weights in it, under the names of a checkpoint."""
        owner: Any = getattr(policy, "backbone", policy) if self._is_sac else policy
        weights = dict(policy.state_dict())
        if ("temperature.log" if self._is_sac else "policy_head.weight") not in weights:
            wanted = "--algo sac" if self._is_sac else "ppo, impala or a3c, and the built-in model"
            raise UsageError(f"The policy in {self._source} needs {wanted}.")
        features, own = owner.features, self.settings()["model"]
        for key in ("activation", "normalize_observations"):
            if getattr(features.config, key) != own[key]:
                raise UsageError(f"The policy in {self._source} needs model.{key}: {own[key]}.")
        try:
            taken = self._layers(features) | self._head(
                owner.actions, policy.contract.spaces.action
            )
            prefix = "backbone." * self._is_sac + "features.normalizer."
            taken |= {prefix + key: value for key, value in self._normalizer(features).items()}
        except (KeyError, IndexError, RuntimeError, ValueError):
            taken = {}
        unfit = [n for n, t in taken.items() if n not in weights or weights[n].shape != t.shape]
        if (
            unfit
            or not taken
            or policy.contract.state
            or list(features.config.hidden) != self._hidden
        ):
            raise UsageError(
                f"The policy in {self._source}, or its statistics, do not fit this run. "
                f"Give the env with the wrappers that it was trained with, and no `model` settings."
                f"\n  The env: {policy.contract.spaces}"
            )
        weights |= {name: tensor.to(weights[name]) for name, tensor in taken.items()}
        return copy_arrays({f"policy.{name}": tensor for name, tensor in weights.items()})

    def _layers(self, features: Preprocessor) -> dict[str, Tensor]:
        mlp, cnn = (
            ("actor", "backbone.encoder.cnns.0") if self._is_sac else ("trunk.mlp", "trunk.cnns.0")
        )
        names = {f"{self._mlp}.{2 * n}": f"{mlp}.{2 * n}" for n in range(len(self._hidden))}
        if self._has_cnn:
            names |= {f"{self._cnn}.{old}": f"{cnn}.{new}" for old, new in _NATURE_LAYERS.items()}
        taken = {
            f"{new}.{part}": self._tensors[f"{old}.{part}"]
            for old, new in names.items()
            for part in ("weight", "bias")
        }
        if (first := f"{mlp}.0.weight") in taken and not self._has_cnn:
            order = _input_order(features)
            if len(order) != taken[first].shape[1]:
                raise ValueError
            taken[first] = taken[first][:, order]
        elif not self._has_cnn and _input_order(features) != list(range(features.vector_size)):
            self._refuse("it has no hidden layer, and observations of several kinds")
        return taken

    def _head(self, head: ActionHead, leaves: tuple[Leaf, ...]) -> dict[str, Tensor]:
        tensors = self._tensors
        if self._is_sac:  # Both squash the mean by tanh, and scale it to the bounds.
            last, mean, spread = f"actor.{2 * len(self._hidden)}", "actor.mu", "actor.log_std"
            weight = [tensors[f"{mean}.weight"], tensors[f"{spread}.weight"] * _SPREAD_SLOPE]
            bias = [
                tensors[f"{mean}.bias"],
                tensors[f"{spread}.bias"] * _SPREAD_SLOPE + _SPREAD_AT_ZERO,
            ]
            return {f"{last}.weight": torch.cat(weight), f"{last}.bias": torch.cat(bias)}
        weights, biases = tensors["action_net.weight"], tensors["action_net.bias"]
        if ("log_std" in tensors) != bool(head.normal_noise):
            raise ValueError
        if leaves[0].kind is LeafKind.BINARY:  # It has one logit for each flag, and Rollcast two.
            weights, biases = (torch.stack([0 * t, t], 1).flatten(0, 1) for t in (weights, biases))
        if not head.normal_noise:
            return {"policy_head.weight": weights, "policy_head.bias": biases}
        # Its actions are in the env's units, and Rollcast's are ±1 at the bounds.
        box: Any = head.boxes[0]
        centre, radius = box.centre.cpu(), box.radius.cpu()
        return {
            "policy_head.weight": weights / radius[:, None],
            "policy_head.bias": (biases - centre) / radius,
            "actions.log_std": tensors["log_std"] - radius.log(),
        }

    def _normalizer(self, features: Preprocessor) -> dict[str, Tensor]:
        if not self._statistics:
            return {}

        # A Dict observation has statistics for each key, which are saved as KEY/mean and so on.
        def joined(part: str) -> Tensor:
            rows = []
            for leaf in features.quantities:
                key = "".join(f"{each}/" for each in key_path(leaf.name))
                own = self._statistics[key + part].ravel()
                # They may be those of one frame, if the frames were stacked after normalising.
                rows.append(np.tile(own, max(1, leaf.stack)) if own.size == leaf.size else own)
            return torch.from_numpy(np.concatenate(rows))

        mean, variance, count = map(joined, ("mean", "var", "count"))
        scale = (variance + 1e-8).rsqrt()
        return {
            "count": count[0],
            "mean": mean,
            "variance": variance,
            "shift": mean,
            "scale": scale,
        }

    def _refuse(self, reason: str) -> NoReturn:
        raise UsageError(
            f"The policy in {self._source} cannot be taken, since {reason}. To learn from it all "
            "the same, call it in a function, and record that with `rollcast eval --record`."
        )


def _input_order(features: Preprocessor) -> list[int]:
    """Returns, for each of Rollcast's inputs, its place among those of Stable-Baselines3.

    That joins the leaves in the space's order, and Rollcast sorts them by their kind.
    """
    places, start = {}, 0
    for leaf in features.spaces.observation:
        one_hot = leaf.kind is LeafKind.DISCRETE
        size = max(1, leaf.stack) * (sum(leaf.choices()) if one_hot else math.prod(leaf.shape))
        places[leaf], start = range(start, start + size), start + size
    return [place for leaf in features.vector_leaves for place in places[leaf]]
