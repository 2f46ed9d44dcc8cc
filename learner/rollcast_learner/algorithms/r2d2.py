"""R2D2 (Kapturowski et al., 2019): DQN with memory, priorities, and rescaled values.

    y = h(r[t] + … + γⁿ h⁻¹(Q⁻(s[t+n], a*))),    h(x) = sign(x) (√(|x| + 1) - 1) + ε x

The replay draws sequences, each from the state that its actor had. Without memory it draws
transitions, and this is Ape-X (Horgan et al., 2018).

This file uses only names that `rollcast` exports.
"""

from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from rollcast_learner.algorithms.dqn import DQN, DQNConfig
from rollcast_learner.buffers.replay_config import ReplayConfig
from rollcast_learner.core.schedule import Schedule

_EPSILON = 1e-3


class R2D2ReplayConfig(ReplayConfig):
    capacity: PositiveInt = 1_000_000
    batch_size: PositiveInt = 1024
    ratio: PositiveFloat = 1 / 32
    n_step: PositiveInt = 5
    burn_in: NonNegativeInt = 8
    priority_exponent: Annotated[float, Field(ge=0, le=1)] = 0.9


class R2D2Config(DQNConfig):
    model_defaults: ClassVar[dict[str, Any]] = DQNConfig.model_defaults | {
        "recurrent": "lstm",
        "recurrent_size": 64,
    }

    name: str = "r2d2"
    unroll_length: PositiveInt = 16
    """Actions of one env in each unroll. A sequence may start at the first row of any."""
    batch_size: PositiveInt = 256
    lr: Schedule = Schedule(start=2e-3, end=0)
    target_every: PositiveInt = 40
    replay: R2D2ReplayConfig = R2D2ReplayConfig()  # type: ignore[assignment]


class R2D2(DQN):
    Config = R2D2Config

    def to_outputs(self, values: Tensor) -> Tensor:
        return values / ((values.abs() + 1).sqrt() + 1) + _EPSILON * values

    def to_values(self, outputs: Tensor) -> Tensor:
        """Solves ε d² + (1 + 2 ε) d = |y| for d = √(|x| + 1) - 1, with no difference to round."""
        slope = 1 + 2 * _EPSILON
        root = 2 * outputs / (slope + (slope**2 + 4 * _EPSILON * outputs.abs()).sqrt())
        return root * (root.abs() + 2)
