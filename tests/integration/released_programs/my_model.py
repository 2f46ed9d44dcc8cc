"""The encoder of the page on models."""

import torch


class Encoder(torch.nn.Sequential):
    def __init__(self, observation_space, width=256):
        super().__init__(torch.nn.Linear(observation_space.shape[0], width), torch.nn.GELU())
