"""A batch transform of your own: a bonus for novelty, by random network distillation.

One network learns to predict a second, fixed one (Burda et al., 2019). Its error stays large on
observations that it has seldom seen, and is added to the reward.

rollcast train --env MountainCar-v0 --set algo.transforms=examples/rnd.py:RND
"""

import torch
from torch import nn

import rollcast


class RND(rollcast.BatchTransform):
    def __init__(self, policy, device, weight=0.1, lr=1e-3):
        super().__init__(policy, device)
        self.weight, self.lr, self.mean_error = weight, lr, 0.0
        # Modules that are attributes are saved in each checkpoint.
        self.features = rollcast.Preprocessor(policy.contract.spaces, rollcast.ModelConfig())
        self.target, self.predictor = self.network().requires_grad_(False), self.network()
        self.errors = rollcast.Normalizer()
        self.to(device)
        self.optimizer = rollcast.Optimizer(self.predictor, max_grad_norm=1.0)

    def network(self):
        encoder, size = rollcast.build_encoder(self.features)
        return nn.Sequential(encoder, nn.Linear(size, 16))

    def forward(self, batch, progress):
        # The action at row t is paid for the novelty of row t + 1.
        after = {name: rows[1:].flatten(0, 1) for name, rows in batch.rows.observation.items()}
        valid = batch.valid.flatten()
        self.features.observe(after, valid)
        features = self.features(after)
        errors = (self.predictor(features) - self.target(features)).square().mean(1)
        loss = rollcast.losses.mean(errors, batch.loss_weights())
        self.optimizer.minimize(loss, self.lr)

        with torch.no_grad():
            self.mean_error = loss.detach()
            self.errors.update(errors, valid)
            bonus = (errors * self.errors.scale).view_as(batch.reward)
            return batch.with_rewards(batch.reward + self.weight * bonus * batch.valid)

    def diagnostics(self):
        return {"rnd_error": self.mean_error}
