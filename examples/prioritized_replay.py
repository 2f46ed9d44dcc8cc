"""A buffer of your own: prioritised replay (Schaul et al., 2016) of sequences with stored state.

rollcast train --env CartPole-v1 --algo examples/prioritized_replay.py:PrioritizedQ
"""

import numpy as np
import torch

import rollcast


class PrioritizedReplay(rollcast.Buffer):
    replays = True

    def __init__(self, setup, config):
        super().__init__(setup)
        self.config = config
        self.builder = rollcast.SequenceBuilder(config.unrolls_per_sequence)
        self.random = np.random.default_rng(torch.initial_seed())
        self.sequences, self.priorities = [], np.zeros(0)

    def add(self, unrolls, version):
        new = self.builder.add(unrolls)
        # A new sequence gets the highest priority, so that it is sampled soon.
        self.store(new, np.full(len(new), self.priorities.max(initial=1.0)))

    def store(self, sequences, priorities):
        self.sequences = (self.sequences + sequences)[-self.config.capacity :]
        self.priorities = np.append(self.priorities, priorities)[-self.config.capacity :]

    def sample(self):
        config = self.config
        # All learners get the same total, and so agree on when the warm-up ends.
        if rollcast.collectives.set_rank_weight(len(self.sequences)) < config.sequences_per_batch:
            return
        for _ in range(config.batches_per_update):
            if not self.sequences:  # A learner without actors still takes part, with padding.
                yield self.to_batch([rollcast.Unroll.zeros(self.contract, 1, 1)])
                continue
            odds = self.priorities**config.alpha
            keys = self.random.choice(len(odds), config.sequences_per_batch, p=odds / odds.sum())
            weights = (odds[keys].min() / odds[keys]) ** config.beta
            yield self.to_batch([self.sequences[key] for key in keys], keys, weights)

    def update_priorities(self, keys, priorities):
        self.priorities[keys] = priorities.max(axis=0) + 1e-3

    def diagnostics(self):
        return {"stored_sequences": len(self.sequences)}

    def get_data(self):
        arrays = rollcast.pack_unrolls(self.sequences, "sequences/")
        return arrays | {"priorities": self.priorities.copy()}

    def set_data(self, shards, rank, ranks):
        for shard in shards:
            sequences = rollcast.unpack_unrolls(shard, "sequences/", self.contract)
            self.store(sequences[rank::ranks], shard["priorities"][rank::ranks])


class PrioritizedQ(rollcast.NStepQ):
    """n-step Q-learning already weighs its loss by `batch.weights`, and sets `self.priorities`."""

    class Config(rollcast.NStepQConfig):
        capacity: int = 5000
        unrolls_per_sequence: int = 2
        sequences_per_batch: int = 16
        batches_per_update: int = 4
        alpha: float = 0.6
        beta: float = 0.4

    def build_buffer(self, setup):
        return PrioritizedReplay(setup, self.config)
