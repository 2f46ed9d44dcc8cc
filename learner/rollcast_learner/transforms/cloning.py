"""Behaviour cloning beside reinforcement learning: as a start, and then as a loss that fades."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from rollcast_learner.core import collectives
from rollcast_learner.core.batch import Batch, Rows
from rollcast_learner.core.config.demonstrations import CloningConfig
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.demonstrations.cloning_loss import cloning_loss
from rollcast_learner.demonstrations.pool import DemonstrationPool
from rollcast_learner.models.acting import ActingModule
from rollcast_learner.models.actions import ActionDistribution, ActionHead
from rollcast_learner.transforms.base import BatchTransform

_FADE_STEPS, _FADE_SHARE = 200_000, 0.25
# For this share of the fade, the critic learns what the cloned policy is worth, and steers nothing.
_CRITIC_SHARE = 0.05


class Cloning(BatchTransform):
    def __init__(
        self,
        policy: ActingModule,
        device: torch.device,
        config: CloningConfig,
        pool: DemonstrationPool,
        distribution: Callable[[Rows], ActionDistribution],
        optimizer: Optimizer,
        holds_advantages: bool,
    ) -> None:
        """`optimizer` is the algorithm's own for the policy, and gets the loss as an extra term."""
        super().__init__(policy, device)
        self._config, self._pool, self._distribution = config, pool, distribution
        self._holds_advantages = holds_advantages
        # As submodules, these two would be saved with it.
        self._parts = optimizer, ActionHead(policy.contract.spaces).to(device)
        self.steps = nn.Buffer(torch.zeros((), dtype=torch.int64, device=device))
        self.first_progress = nn.Buffer(torch.ones((), device=device))
        """How far the run had come when it got demonstrations, which a resume may add."""
        self._weight, self._loss = 0.0, torch.zeros(())

    def pretrain(self, lr: float) -> Iterator[tuple[float, Tensor]]:
        """Clones at a rate that falls from `lr` to 0. Yields the share done, and the loss."""
        count = -(-self._config.pretrain_steps // self._config.batch_size)
        for step in range(count):
            self._parts[0].minimize(self._draw_loss(fit_std=True), lr * (1 - step / count))
            yield (step + 1) / count, self._loss

    def observe_fresh(self, batch: Batch) -> None:
        self.steps.add_(collectives.sum_over_ranks(batch.valid.sum()))

    def forward(self, batch: Batch, progress: float) -> Batch:
        config, steps = self._config, int(self.steps)
        faded = steps / (config.fade_steps or _FADE_STEPS)
        if not config.fade_steps:
            faded = max(
                faded, (progress - float(self.first_progress.clamp_(max=progress))) / _FADE_SHARE
            )
        # Even a small weight holds a policy back, so most of the fade is spent near 0.
        self._weight = config.weight * max(0, 1 - faded) ** 3
        self._parts[0].extra_loss = self._weighted_loss if self._weight else None
        warming_up = faded < _CRITIC_SHARE and steps < _CRITIC_SHARE * _FADE_STEPS
        if self._holds_advantages and warming_up and config.pretrain_steps and self._weight:
            return replace(batch, extra_advantages=()).with_advantages(0 * batch.reward, share=1.0)
        return batch

    def diagnostics(self) -> dict[str, float]:
        loss = {"cloning_loss": float(self._loss)} if self._weight else {}
        return loss | {"cloning_weight": self._weight}

    def _weighted_loss(self) -> Tensor:
        return self._weight * self._draw_loss(fit_std=False)

    def _draw_loss(self, fit_std: bool) -> Tensor:
        batch = self._pool.draw(self._config.batch_size)
        loss = cloning_loss(self._distribution(batch.rows), self._parts[1], batch, fit_std)
        self._loss = loss.detach()
        return loss
