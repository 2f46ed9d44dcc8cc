"""An algorithm and its envs in one process, with the actor's own builder and ONNX runner."""

from collections import deque

import numpy as np
import torch

from rollcast_actor.adapters.gymnasium import PlainEnvBatch
from rollcast_actor.rollout.evaluation import make_act_fn
from rollcast_common.inference.builder import UnrollBuilder
from rollcast_common.inference.onnx_runner import OnnxRunner
from rollcast_learner.algorithms import find_algorithm
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.batch import make_batch
from rollcast_learner.core.serials import Serials
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.export.acting_graph import export_graph
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.loop import train_on
from rollcast_learner.training.outlier_clipping import OutlierClipper
from rollcast_learner.training.trainer import Trainer

CPU = torch.device("cpu")


class AlgorithmHarness:
    def __init__(self, make_env, name="ppo", model=None, device=CPU, **settings):
        torch.manual_seed(0)
        self.device = device
        self.envs = PlainEnvBatch([make_env() for _ in range(16)])
        first = self.envs.reset(0)
        kind = find_algorithm(name)
        config, model = kind.Config(**settings), ModelConfig(**model or {})
        self.algorithm = kind(config, model, self.envs.spaces, device)
        self.module = self.algorithm.policy
        self.policy = OnnxRunner(export_graph(self.module), self.module.contract)
        self.builder = UnrollBuilder(self.module.contract, 16, 16, [0])
        self.builder.observe(first)

    def collect(self):
        return self.batch_of(self.unroll())

    def batch_of(self, unroll):
        return make_batch(unroll, self.module.contract, self.device)

    def unroll(self):
        self.policy.load(self.module.copy_weights())
        unroll = None
        while unroll is None:
            outputs = self.policy.act(self.builder.inputs(np.ones(16, "f4")))
            self.builder.record(outputs, 0)
            unroll = self.builder.observe(self.envs.step(outputs))
        return unroll

    def train(self, updates):
        for update in range(updates):
            diagnostics = self.algorithm.update(self.collect(), update / updates)
        return diagnostics()

    def mean_return(self):
        return np.mean(self.envs.episodes.take().returns[-50:])

    def value(self):
        value, returns = self.module.predict(self.collect().rows).bootstrap, self.algorithm.returns
        return (value / returns.scale + returns.shift).mean().item()


def make_trainer(spaces, algo, model=None, seed=0, device=CPU, **settings):
    torch.manual_seed(seed)
    config = Config(algo=algo, model=model or {}, **settings)
    return Trainer(config, spaces, device, SeedAllocator(seed), False)


class TrainerHarness:
    """The same around a whole `Trainer`, so with exploration, replay and whole episodes."""

    def __init__(self, envs, algo, model=None, seed=0, lag=0, **settings):
        """`envs` is a group, or makes one env. Each update gets one unroll of every env."""
        config = Config(algo=algo).algo
        if callable(envs):
            envs = PlainEnvBatch([envs() for _ in range(config.batch_columns)])
        self.envs, first = envs, envs.reset(1000 * seed)
        self.trainer = make_trainer(envs.spaces, algo, model, seed, **settings)
        self.algorithm, self.contract = (
            self.trainer.algorithm,
            self.trainer.algorithm.policy.contract,
        )
        self.policy = self.trainer.plan.make_policy()
        self.builder = UnrollBuilder(self.contract, config.unroll_length, envs.slots, [seed])
        self.builder.observe(first)
        self.serials, self.snapshots = Serials(envs.slots), deque(maxlen=lag + 1)

    def unroll(self, progress=0.0):
        self.snapshots.append(self.trainer.snapshot())
        self.policy.load(self.snapshots[0].weights)
        exploration, unroll = self.algorithm.exploration(range(self.envs.slots), progress), None
        while unroll is None:
            outputs = self.policy.act(self.builder.inputs(exploration))
            self.builder.record(outputs, self.snapshots[0].version)
            unroll = self.builder.observe(self.envs.step(outputs))
        return self.serials.stamp(unroll)

    def train(self, updates):
        for update in range(updates):
            train_on(self.trainer, [self.unroll(update / updates)], update / updates)
        return self.trainer.diagnostics()

    def greedy_return(self):
        """It resets the envs, so training cannot go on."""
        self.policy.load(self.trainer.snapshot().weights)
        act = make_act_fn(self.policy, self.contract, self.envs.slots, [0], exploration=0)
        step = self.envs.reset(0)
        self.envs.episodes.take()
        while len(self.envs.episodes.ended.returns) < 32:
            step = self.envs.step(act(step))
        return np.mean(self.envs.episodes.take().returns)


class ClippingHarness(TrainerHarness):
    def __init__(self, env, algo):
        super().__init__(env, algo)
        self.clipper = OutlierClipper(self.contract.spaces, ModelConfig())

    def unroll(self, progress=0.0):
        self.clipper.clip([unroll := super().unroll(progress)])
        return unroll
