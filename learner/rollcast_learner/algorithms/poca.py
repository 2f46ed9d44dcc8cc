"""MA-POCA (Cohen et al., 2022): PPO for teams, whose members may come and go.

Each member is trained on its team's reward. The critic V attends over the members that are present,
and gives the λ-return y. An agent that leaves bootstraps from V of those that stay, and so gets
credit for what they earn later. Its advantage is y - Q, where the baseline Q also knows what its
teammates did, so that their luck is not taken for its own merit.
"""

from dataclasses import replace
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from rollcast_common.data.critic_leaves import PRESENT, teammates_name
from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import UsageError
from rollcast_learner.algorithms.base import Diagnostics, Scalar
from rollcast_learner.algorithms.ppo import PPO, PPOConfig
from rollcast_learner.core import losses
from rollcast_learner.core.batch import Batch, Rows
from rollcast_learner.core.config.section import Fraction
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.core.returns import VTrace
from rollcast_learner.models.actor_critic import ActorCritic, Prediction
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.preprocessing import Preprocessor
from rollcast_learner.models.standard import StandardActorCritic, without_own_encoder
from rollcast_learner.models.team_critic import TeamEncoder


class POCAConfig(PPOConfig):
    fixed_keys: ClassVar[tuple[str, ...]] = (*PPOConfig.fixed_keys, "team_size")

    name: str = "poca"
    gamma: Fraction = 0.99
    """The discount."""
    team_size: Annotated[int, Field(ge=1, le=256)] | None = None
    """The most members that the critic sees. Default: as many as a team has at first."""

    @property
    def critic_team_size(self) -> int | None:
        return self.team_size or 0


class POCA(PPO):
    Config = POCAConfig
    static_update = False
    supported_actions = "several agents"
    config: POCAConfig

    def __init__(
        self, config: POCAConfig, model: ModelConfig, spaces: Spaces, device: torch.device
    ) -> None:
        super().__init__(config, model, spaces, device)
        critic = self.policy.critic
        assert isinstance(critic, TeamEncoder)
        encoder = TeamEncoder(spaces, critic.features, with_actions=True)
        self.baseline = nn.Sequential(encoder, head := nn.Linear(encoder.size, 1)).to(device)
        nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)
        self.baseline_optimizer = Optimizer(self.baseline, config.max_grad_norm)
        self._targets: Tensor

    @classmethod
    def supports(cls, spaces: Spaces) -> bool:
        return any(leaf.name == PRESENT for leaf in spaces.observation)

    def build_policy(self, spaces: Spaces, model: ModelConfig) -> ActorCritic:
        if model.custom or model.critic_only:
            raise UsageError("poca has its own critic, so it takes no model.custom or critic_only.")
        if any(leaf.stack for leaf in spaces.observation):
            raise UsageError("poca takes no frame_stack. Give the policy a model.recurrent.")
        features = Preprocessor(spaces.without_critic(), without_own_encoder(model))
        return StandardActorCritic(spaces, model, TeamEncoder(spaces, features, with_actions=False))

    @torch.no_grad()
    def estimate(
        self, batch: Batch, predicted: Prediction, log_ratios: Tensor, **clips: float
    ) -> VTrace:
        targets, advantages, _ = super().estimate(batch, predicted, log_ratios, **clips)
        self._targets = targets
        advantages = advantages + predicted.value - self._baseline(batch.rows)
        return VTrace(targets, advantages * batch.valid, advantages * batch.valid)

    def update(self, batch: Batch, progress: Scalar) -> Diagnostics:
        # The teammates' actions come with the next row, and belong with the one that was acted on.
        names = [teammates_name(leaf.name) for leaf in self.policy.contract.spaces.action]
        observation = batch.rows.observation
        aligned = observation | {name: observation[name].roll(-1, 0) for name in names}
        batch = replace(batch, rows=replace(batch.rows, observation=aligned))
        diagnostics = super().update(batch, progress)
        assert callable(diagnostics)

        for _ in range(self.config.epochs):
            for select in batch.minibatches(self.config.minibatches):
                errors = self._baseline(batch.rows.select(select)) - select(self._targets)
                loss = losses.mean(errors.square(), losses.mean_weights(select(batch.valid)))
                self.baseline_optimizer.minimize(loss, self.config.lr.at(progress))
        return lambda: diagnostics() | {"baseline_loss": loss}

    def _baseline(self, rows: Rows) -> Tensor:
        acted_on = {name: x[: rows.length].flatten(0, 1) for name, x in rows.observation.items()}
        values: Tensor = self.baseline(acted_on).view(rows.length, -1)
        return values
