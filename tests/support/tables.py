"""Algorithms whose networks are tables, so that their updates can be worked out by hand."""

import numpy as np
import torch

from rollcast_common.data.spaces import Spaces
from rollcast_common.data.steps import FIRST, MID
from rollcast_common.data.unrolls import Unroll
from rollcast_learner.algorithms import build_algorithm
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.batch import make_batch
from rollcast_learner.models.config import ModelConfig
from support.harness import CPU
from support.strategies import choice_leaf

TABLE = Spaces((choice_leaf("observation", 3),), (choice_leaf("action", 2),))
LINEAR = ModelConfig(hidden=(), normalize_observations=False)
PLAIN = {"gamma": 0.5, "normalize_rewards": False, "max_grad_norm": None}
ONLINE = [[1.0, 2.0], [4.0, 3.0], [5.0, 6.0]]
TARGET = [[10.0, 20.0], [30.0, 40.0], [60.0, 50.0]]


def build(name, spaces=TABLE, **settings):
    return build_algorithm(Config(algo={"name": name} | PLAIN | settings).algo, LINEAR, spaces, CPU)


@torch.no_grad()
def fill(layer, weight, bias=0.0):
    layer.weight.copy_(torch.as_tensor(weight))
    layer.bias.fill_(bias)


def tabulate(policy, table):
    fill(policy.network.policy_head, torch.tensor(table).T)
    fill(policy.network.value_head, torch.tensor(table).mean(1)[None])


def column(algorithm, kinds, observations, actions, rewards, mask=None, **extras):
    contract = algorithm.policy.contract
    unroll = Unroll.zeros(contract, len(actions), 1)
    filled = {"observation": observations, "action": actions}
    filled |= {f"extra/{name}": values for name, values in extras.items()}
    for name, array in (unroll.observation | unroll.action | unroll.extras).items():
        array[...] = np.reshape(filled.get(name, np.zeros(len(array))), array.shape)
    unroll.kind[:, 0], unroll.reward[1:, 0] = kinds, rewards
    if mask:
        unroll.mask[:, 0] = mask
    return make_batch(unroll, contract, CPU)


def two_episodes(algorithm, ending, **more):
    """States 0 → 1 → 2, where the episode ends; then 0 → 1, where the unroll does."""
    kinds = [FIRST, MID, ending, FIRST, MID]
    return column(algorithm, kinds, [0, 1, 2, 0, 1], [1, 0, 1, 0], [1, 2, 99, 3], **more)


def learner(name, spaces=TABLE, **settings):
    algorithm = build(name, spaces, **settings)
    tabulate(algorithm.policy, ONLINE)
    tabulate(algorithm.target.network, TARGET)
    algorithm.target.count_step()  # So that the next update is not one that copies.
    return algorithm
