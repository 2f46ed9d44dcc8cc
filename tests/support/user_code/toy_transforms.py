"""Batch transforms whose effect can be worked out by hand."""

import torch

import rollcast


class Affine(rollcast.BatchTransform):
    def __init__(self, policy, device, times=1.0, plus=0.0):
        super().__init__(policy, device)
        self.times, self.plus = times, plus

    def forward(self, batch, progress):
        return batch.with_rewards(batch.reward * self.times + self.plus)


class ConstantAdvantage(rollcast.BatchTransform):
    def __init__(self, policy, device, value=8.0, share=None):
        super().__init__(policy, device)
        self.value, self.share = value, share

    def forward(self, batch, progress):
        return batch.with_advantages(torch.full_like(batch.reward, self.value), self.share)


class Forgetful(rollcast.BatchTransform):
    def forward(self, batch, progress):
        pass
