"""PPO with a critic that sees more than the policy does. The exported policy takes only `sensors`.

rollcast train --env examples/privileged_env.py:NoisyCartPole \
    --algo examples/privileged_critic.py:PrivilegedPPO --stop-at 400
"""

from torch import nn

import rollcast


class PrivilegedCritic(rollcast.ActorCritic):
    critic_only = ("state",)

    def __init__(self, spaces, model):
        super().__init__(spaces, model)  # This makes `features`, of all but the `critic_only` keys.
        self.critic_features = rollcast.Preprocessor(spaces, model)
        self.actor = network(self.features, self.actions.outputs, gain=0.01)
        self.critic = network(self.critic_features, 1, gain=1.0)

    def step(self, inputs):
        """Actors run this. It returns the logits, and the next state of which there is none."""
        return self.actor(self.features(inputs)), {}

    def unroll(self, rows, length):
        """Only the learner runs this. The last row has no action, but it needs a value."""
        acted_on = {name: leaf[:length].flatten(0, 1) for name, leaf in rows.observation.items()}
        values = self.critic(self.critic_features(rows.flat_observation()))
        return self.actor(self.features(acted_on)), values


def network(features, outputs, gain):
    encoder, size = rollcast.build_encoder(features)
    return nn.Sequential(encoder, rollcast.orthogonal(nn.Linear(size, outputs), gain))


class PrivilegedPPO(rollcast.PPO):
    def build_policy(self, spaces, model):
        return PrivilegedCritic(spaces, model)
