"""An algorithm of your own: REINFORCE (Williams, 1992), with a learned baseline.

rollcast train --env CartPole-v1 --algo examples/reinforce.py:Reinforce --stop-at 475
"""

import torch

import rollcast


class Reinforce(rollcast.Algorithm):
    class Config(rollcast.AlgoConfig):
        """These become keys of the config's `algo` section, beside `lr`, `gamma` and the rest."""

        lr: rollcast.Schedule = rollcast.Schedule(start=5e-3, end=0)
        entropy: float = 0.01
        return_scale: float = 100.0

    def __init__(self, config, model, spaces, device):
        super().__init__(config, model, spaces, device)
        self.needs = rollcast.WholeEpisodes(max_length=1000)
        # Modules and buffers that are attributes are saved in each checkpoint.
        self.policy = rollcast.actor_critic(spaces, model).to(device)
        self.optimizer = rollcast.Optimizer(self.policy, max_grad_norm=0.5)

    def update(self, batch, progress):
        self.observe(batch)  # The observations' normaliser.
        returns, counted = torch.zeros_like(batch.reward), torch.zeros_like(batch.reward)
        for column, start, stop in batch.episodes:
            counted[start:stop, column] = 1
        following = 0
        for t in reversed(range(len(returns))):
            # Between two episodes of a column lies a row that is no transition.
            following = returns[t] = counted[t] * (batch.reward[t] + self.config.gamma * following)

        def mean(values):
            return (values * counted).sum() / counted.sum().clamp(min=1)

        predicted = self.policy.predict(batch.rows)
        errors = returns / self.config.return_scale - predicted.value
        advantages = errors.detach() / (mean(errors.detach().square()).sqrt() + 1e-8)
        value_loss, entropy = mean(errors.square()), mean(predicted.policy.entropy())
        loss = value_loss - mean(advantages * predicted.log_prob) - self.config.entropy * entropy
        self.optimizer.minimize(loss, self.config.lr.at(progress))
        return lambda: {
            "value_loss": value_loss,
            "entropy": entropy,
            "mean_advantage": mean(errors),
        }
