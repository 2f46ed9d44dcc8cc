"""A model of one's own: it attends to the plants as a set, in whatever order they come.

Only the learner imports this file. Actors get the model as an ONNX graph.
"""

import gymnasium as gym
import torch
from torch import Tensor, nn

import rollcast


class Attentive(rollcast.Model):
    def __init__(
        self, observation_space: gym.Space, action_space: gym.Space, outputs: int, width: int = 32
    ) -> None:
        super().__init__()
        self.plant = nn.Sequential(
            nn.Linear(3, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        )
        self.interest = nn.Linear(width, 1)
        self.policy = nn.Linear(width, outputs)
        self.value = nn.Linear(width, 1)

    def forward(
        self, observation: dict[str, Tensor], state: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        plants = self.plant(
            torch.cat([observation["offsets"], observation["edible"][..., None]], 2)
        )
        summary = (self.interest(plants).softmax(1) * plants).sum(1)
        return self.policy(summary), self.value(summary)[:, 0], state
