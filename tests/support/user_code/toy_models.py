"""Networks as users write them."""

import time
from pathlib import Path

import torch
from gymnasium.spaces import flatdim
from torch import nn

import rollcast


class Encoder(nn.Sequential):
    def __init__(self, observation_space, width=16):
        super().__init__(
            nn.Linear(flatdim(observation_space), width), nn.LayerNorm(width), nn.Tanh()
        )


class Branching(Encoder):
    """Tracing cannot follow it."""

    def forward(self, observation):
        return super().forward(observation.new_tensor(observation.tolist()))


class OnePart(nn.Linear):
    """It reads only one part of a nested observation."""

    def __init__(self, observation_space, key):
        super().__init__(flatdim(observation_space[key]), 8)
        self.key = key

    def forward(self, observation):
        return super().forward(observation[self.key].flatten(1))


class FirstSensor(Encoder):
    """It reads a Unity agent's first sensor."""

    def __init__(self, observation_space):
        super().__init__(observation_space["obs_0"])

    def forward(self, observation):
        return super().forward(observation["obs_0"])


class Elman(rollcast.Model):
    def __init__(self, observation_space, action_space, outputs):
        super().__init__()
        self.state_shapes = {"memory": (16,)}
        self.mix = nn.Linear(flatdim(observation_space) + 16, 16)
        self.head = nn.Linear(16, outputs + 1)

    def forward(self, observation, state):
        memory = (self.mix(torch.cat([observation, state["memory"]], 1)) + state["memory"]).tanh()
        heads = self.head(memory)
        return heads[:, 1:], heads[:, 0], {"memory": memory}


class WideValue(Elman):
    def forward(self, observation, state):
        outputs, value, state = super().forward(observation, state)
        return outputs, value[:, None], state


class Troubled(nn.Linear):
    """An encoder whose updates are slow, raise or block while a file of that name exists."""

    def __init__(self, observation_space, seconds=0.0):
        super().__init__(observation_space.shape[0], 8)
        self.seconds = seconds

    def forward(self, observation):
        if torch.is_grad_enabled() and not torch.jit.is_tracing():
            time.sleep(2 if Path("slow").exists() else self.seconds)
            if Path("raise").exists():
                raise ArithmeticError("the model is on fire")
            while Path("block").exists():
                Path("blocked").touch()
                time.sleep(0.02)
        return super().forward(observation)


class Peeking(Encoder):
    """It reads a value on the host, which no CUDA graph can."""

    def forward(self, observation):
        return super().forward(observation) * (observation.abs().max().item() < 100)


class Waiting(Encoder):
    """It waits for the GPU in a way that torch does not notice, so CUDA rejects a capture."""

    def forward(self, observation):
        if observation.is_cuda:
            torch.cuda.synchronize()
        return super().forward(observation)


class Counting(Encoder):
    """It can be captured, but its graph would go on using one count."""

    calls = 0

    def forward(self, observation):
        self.calls += 1
        return super().forward(observation) * (1 + self.calls % 7 / 7)


class Dropping(Encoder):
    def forward(self, observation):
        return nn.functional.dropout(super().forward(observation), 0.1, self.training)


class Regularised(nn.Sequential):
    def __init__(self, space):
        super().__init__(nn.Linear(space.shape[0], 16), nn.BatchNorm1d(16), nn.Dropout(0.5))
