"""Algorithms as users write them, on Rollcast's public names alone."""

import torch
from torch import nn

import rollcast


class SquashedGaussian(rollcast.ActingModule):
    """A policy whose deviation depends on the observation, and a critic of its actions."""

    def __init__(self, spaces, model):
        super().__init__()
        self.features = rollcast.Preprocessor(spaces, model)
        self.actions = rollcast.ActionHead(spaces)
        size = self.actions.outputs
        encoder, width = rollcast.build_encoder(self.features)
        self.actor = nn.Sequential(encoder, nn.Linear(width, 2 * size))
        self.critic = rollcast.mlp(self.features.vector_size + size, [32], "relu")
        self.critic.append(nn.Linear(32, 1))
        self.declare(spaces, extras={"sample": (size,)}, normal_noise=size)

    def sample(self, observation, noise, exploration):
        mean, log_std = self.actor(self.features(observation)).chunk(2, dim=1)
        policy = self.actions.distribution(mean, log_std=log_std.clamp(-5, 1))
        raw = policy.sample({"noise/normal": noise}, exploration)
        action = raw.continuous.tanh()
        return action, policy.log_prob(raw) - (1 - action.square() + 1e-6).log().sum(1)

    def act(self, inputs):
        action, _ = self.sample(inputs, inputs["noise/normal"], inputs["exploration"])
        return self.actions.to_env(rollcast.RawAction(continuous=action))

    def value(self, observation, action):
        return self.critic(torch.cat([self.features.vector(observation), action], dim=1))[:, 0]


class SoftActorCritic(rollcast.Algorithm):
    """It has one critic and a fixed temperature."""

    Config = rollcast.BootstrappingConfig

    def __init__(self, config, model, spaces, device):
        super().__init__(config, model, spaces, device)
        self.needs = rollcast.ReplayConfig(warmup=200, ratio=1 / 8, batch_size=64)
        self.policy = SquashedGaussian(spaces, model).to(device)
        self.actor_optimizer = rollcast.Optimizer(self.policy.actor, config.max_grad_norm)
        self.critic_optimizer = rollcast.Optimizer(self.policy.critic, config.max_grad_norm)
        self.target = rollcast.TargetNetwork(self.policy)

    def update(self, batch, progress):
        policy, lr, weights = self.policy, self.config.lr.at(progress), batch.loss_weights()[0]
        now, after = ({k: v[t] for k, v in batch.rows.observation.items()} for t in (0, 1))
        taken = batch.rows.extras["extra/sample"][0]

        def soft_value(critic, observation):
            noise, exploration = torch.randn_like(taken), torch.ones_like(weights)
            action, log_prob = policy.sample(observation, noise, exploration)
            return critic.value(observation, action) - 0.02 * log_prob

        with torch.no_grad():
            discounts = batch.discounts(self.config.gamma)[0]
            targets = batch.reward[0] + discounts * soft_value(self.target.network, after)
        value_loss = rollcast.losses.mean((policy.value(now, taken) - targets).square(), weights)
        self.critic_optimizer.minimize(value_loss, lr)
        self.actor_optimizer.minimize(-rollcast.losses.mean(soft_value(policy, now), weights), lr)
        self.target.update(0.05)
        return {"value_loss": value_loss.detach()}
