"""Generative adversarial imitation (Ho and Ermon, 2016): a reward for resembling demonstrations.

    reward = log D - log(1 - D)

D is a discriminator's belief that a step was demonstrated. This reward has no sign of its own, and
a step that terminates earns it for ever, as an absorbing state (Kostrikov et al., 2019). So the
policy gains nothing from dragging an episode out or from ending it, unless the teacher did that.
"""

from typing import Any

import torch
from torch import Tensor, nn

from rollcast_learner.core import losses
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.config.demonstrations import GailConfig
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.demonstrations.pool import DemonstrationPool
from rollcast_learner.models.encoders import build_encoder
from rollcast_learner.models.layers import mlp
from rollcast_learner.models.preprocessing import EncoderInputs
from rollcast_learner.transforms.bonus import Bonus

_ROWS = 256
_GRADIENT_PENALTY = 0.3
_MOST_LOGIT = 10
_LONGEST_HORIZON = 1000


class GAIL(Bonus):
    episodic = True
    critic_steps = 4
    config: GailConfig

    def __init__(self, *arguments: Any, pool: DemonstrationPool, n_step: int) -> None:
        """A replay's `n_step` must span the teacher's steps too, or it would give them away."""
        super().__init__(*arguments)
        self._pool, self._n_step = pool, n_step
        encoder, size = build_encoder(self.features, hidden=())
        size += 1 + self.actions.feature_size * self.config.actions
        hidden = self.config.hidden
        head = mlp(size, hidden, "elu").append(nn.Linear((size, *hidden)[-1], 1))
        self.discriminator = nn.ModuleDict({"encoder": encoder, "head": head}).to(self.device)
        self.optimizer = Optimizer(self.discriminator, max_grad_norm=1.0)

    def observe_fresh(self, batch: Batch) -> None:
        """The statistics are of both kinds of step, so that neither is clipped."""
        super().observe_fresh(batch)
        super().observe_fresh(self._pool.draw_unobserved(_ROWS))

    def learn(self, batch: Batch, inputs: EncoderInputs) -> Tensor:
        head, shown = self.discriminator["head"], self._pool.draw(_ROWS, self._n_step)
        own = self._encode(batch, inputs)
        teachers = self._encode(shown, self.features(shown.rows.flat_observation()))
        own_logits, teacher_logits = head(own)[:, 0], head(teachers)[:, 0]
        weights, teacher_weights = (losses.mean_weights(each.valid) for each in (batch, shown))
        loss = losses.mean(nn.functional.softplus(own_logits), weights)
        loss = loss + losses.mean(nn.functional.softplus(-teacher_logits), teacher_weights)

        # A discriminator that is steep between the two kinds would give no direction to follow.
        pairs = [
            rows.detach()[torch.multinomial(share.flatten() + 1e-12, _ROWS, replacement=True)]
            for rows, share in ((own, weights), (teachers, teacher_weights))
        ]
        between = pairs[0].lerp(pairs[1], torch.rand_like(pairs[0][:, :1])).requires_grad_()
        (slopes,) = torch.autograd.grad(head(between).sum(), between, create_graph=True)
        self.optimizer.minimize(
            loss + _GRADIENT_PENALTY * slopes.square().sum(1).mean(), self.config.lr
        )

        reward = own_logits.detach().clamp(-_MOST_LOGIT, _MOST_LOGIT).view_as(batch.valid)
        self.metrics = {"gail_reward": losses.mean(reward, weights), "gail_loss": loss.detach()}
        horizon = 1 / max(1 - self.config.gamma, 1 / _LONGEST_HORIZON)
        steps = 1 if batch.steps is None else batch.steps.clamp(min=1)  # The base multiplies by it.
        return torch.where(batch.terminated, reward * horizon / steps, reward)

    def _encode(self, batch: Batch, inputs: EncoderInputs) -> Tensor:
        """Returns [T · B, size]: each action with its observation, or else where it led."""
        columns, sees_actions = batch.valid.shape[1], self.config.actions
        rows = inputs.select(slice(-columns) if sees_actions else slice(columns, None))
        parts = [self.discriminator["encoder"](rows), batch.terminated.flatten()[:, None]]
        return torch.cat([*parts, self.action_features(batch)] if sees_actions else parts, 1)
