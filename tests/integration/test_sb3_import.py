"""`init_from` with the policies that Stable-Baselines3 itself has saved."""

import io
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import rollcast
from support.cases import cases
from toy_envs import Noise, box

VECTOR, PICTURE, TORQUES = box(-3, 9, (5,)), box(0, 255, (40, 40, 3), np.uint8), box(-1, 3, (2,))
MIXED = spaces.Dict(a=spaces.Discrete(3), b=spaces.MultiBinary(2), c=box(-1, 1, (2, 2)))
RUN = {"run_dir": "run", "init_from": "model.zip", "updates": 1, "metrics_port": 0, "actors": 1}


def saved(kind, make, policy="MlpPolicy", normalize=False, **settings):
    """Returns the model, with weights that are large enough to tell observations apart."""
    env = VecNormalize(DummyVecEnv([make])) if normalize else make()
    small = (
        {"n_steps": 16, "batch_size": 16}
        if kind is PPO
        else {}
        if kind is A2C
        else {"buffer_size": 99}
    )
    model = kind(policy, env, seed=0, **small, **settings)
    model.set_logger(Logger(None, []))
    model.learn(16)
    with torch.no_grad():
        for weight in model.policy.parameters():
            weight += (
                torch.randn_like(weight) / weight[0].numel() ** 0.5 / (2 if weight.ndim > 1 else 20)
            )
    model.save("model.zip")
    return model


@cases(
    ("kind", "observed", "acted", "options"),
    {
        "ppo": (PPO, VECTOR, spaces.Discrete(4), {}),
        "ppo, continuous and normalised": (PPO, VECTOR, TORQUES, {"normalize": True}),
        "ppo on pictures": (PPO, PICTURE, box(-20, 20, (3,)), {"policy": "CnnPolicy"}),
        "ppo on a dict": (PPO, MIXED, spaces.MultiBinary(3), {"policy": "MultiInputPolicy"}),
        "a2c of other sizes": (
            A2C,
            spaces.Discrete(50),
            spaces.MultiDiscrete([2, 5]),
            {
                "policy_kwargs": {
                    "net_arch": {"pi": [9, 20, 7], "vf": [4]},
                    "activation_fn": torch.nn.ReLU,
                }
            },
        ),
        "sac": (SAC, VECTOR, TORQUES, {"normalize": True}),
        "sac on pictures": (SAC, PICTURE, TORQUES, {"policy": "CnnPolicy"}),
    },
)
def test_the_actions_are_the_same(kind, observed, acted, options):
    model = saved(kind, make := partial(Noise, observed, acted), **options)
    if normalizer := model.get_vec_normalize_env():
        np.savez("model.npz", **vars(normalizer.obs_rms))
    rollcast.train(RUN, env=make, algo={"lr": 0, "unroll_length": 4, "batch_size": 16})
    observed.seed(0)
    policy, observations = rollcast.load_policy("run"), [observed.sample() for _ in range(1000)]
    seen = map(normalizer.normalize_obs, observations) if normalizer else observations
    expected = np.array([model.predict(each, deterministic=True)[0] for each in seen])
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_allclose([*map(policy, observations)], expected, atol=1e-5, rtol=0)


class Explodes:
    def __reduce__(self):
        return Path.touch, (Path("exploded"),)


def with_code_in_its_weights():
    with zipfile.ZipFile("model.zip") as archive:
        data = archive.read("data")
    torch.save({"weight": Explodes()}, weights := io.BytesIO())
    with zipfile.ZipFile("model.zip", "w") as archive:
        archive.writestr("data", data)
        archive.writestr("policy.pth", weights.getvalue())


@cases(
    ("kind", "options", "harm", "settings", "message"),
    {
        "no statistics": (
            PPO,
            {"normalize": True},
            None,
            {},
            r"under VecNormalize.*savez\('model.npz'",
        ),
        "statistics in a pickle": (
            SAC,
            {},
            Path("vec_normalize.pkl").touch,
            {},
            "under VecNormalize",
        ),
        "no suffix": (PPO, {}, None, {"init_from": "model"}, "--init-from model.zip"),
        "gsde": (PPO, {"use_sde": True}, None, {}, "gSDE"),
        "activation": (
            PPO,
            {"policy_kwargs": {"activation_fn": torch.nn.GELU}},
            None,
            {},
            "is GELU",
        ),
        "dqn": (DQN, {}, None, {}, "not one of the standard policies"),
        "code": (PPO, {}, with_code_in_its_weights, {}, "holds more than tensors"),
        "cut": (PPO, {}, lambda: Path("model.zip").write_bytes(b"PK"), {}, "not a whole model"),
        "other env": (PPO, {}, None, {"env": "Pendulum-v1"}, "do not fit this run"),
        "other model": (
            PPO,
            {},
            None,
            {"model": {"activation": "relu"}},
            "needs model.activation: tanh",
        ),
        "other algorithm": (SAC, {}, None, {"algo": "ppo"}, "needs --algo sac"),
    },
)
def test_what_cannot_be_taken_is_refused(kind, options, harm, settings, message):
    saved(
        kind,
        make := partial(Noise, VECTOR, spaces.Discrete(2) if kind is DQN else TORQUES),
        **options,
    )
    if harm:
        harm()
    with pytest.raises(rollcast.UsageError, match=message):
        rollcast.train(RUN | {"env": make} | settings)
    assert not Path("exploded").exists()
