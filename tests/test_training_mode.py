"""A policy gradient is taken of the policy that acted, whatever layers the user's model has."""

import torch
from torch import nn

from lab import Lab
from outlier_envs import Cue


class Regularised(nn.Sequential):
    def __init__(self, space):
        super().__init__(nn.Linear(space.shape[0], 16), nn.BatchNorm1d(16), nn.Dropout(0.5))


def test_dropout_and_batch_normalisation_do_not_change_the_probabilities():
    lab = Lab(Cue, model={"encoder": "test_training_mode:Regularised"})
    lab.train(3)
    rows = lab.collect().rows
    torch.testing.assert_close(lab.module.predict(rows).log_prob, rows.extras["extra/log_prob"])
