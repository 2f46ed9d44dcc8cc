"""Connects a policy's demonstrations to its algorithm: cloning, GAIL and the replay."""

import time
from collections.abc import Callable

import numpy as np
import torch

from rollcast_common.errors import RollcastError, UsageError
from rollcast_common.logs import log
from rollcast_learner.algorithms.base import Algorithm
from rollcast_learner.buffers.base import Buffer, BufferSetup
from rollcast_learner.buffers.replay import ReplayBuffer
from rollcast_learner.core import collectives
from rollcast_learner.core.config.demonstrations import DemonstrationsConfig
from rollcast_learner.demonstrations.buffer import DemonstrationBuffer
from rollcast_learner.demonstrations.cloning_loss import cloning_loss
from rollcast_learner.demonstrations.dataset import check_spaces
from rollcast_learner.demonstrations.finding import open_datasets
from rollcast_learner.demonstrations.pool import DemonstrationPool, list_episodes, read_unrolls
from rollcast_learner.models.actions import ActionHead
from rollcast_learner.training.config import TrainerConfig
from rollcast_learner.transforms.cloning import Cloning

# The normalisers start from this many batches, and the held-out loss is the mean of as many.
_BATCHES, _BATCH_SIZE = 16, 256
_LOG_SECONDS = 10


def demonstrations_of(config: TrainerConfig) -> DemonstrationsConfig | None:
    if config.algo.offline and not config.demonstrations:
        raise UsageError(
            f"{config.algo.name} learns from demonstrations. Give --demonstrations PATH."
        )
    return config.demonstrations


class Imitation:
    def __init__(
        self, config: DemonstrationsConfig, algorithm: Algorithm, device: torch.device
    ) -> None:
        self._config, self._algorithm = config, algorithm
        algo, contract = algorithm.config, algorithm.policy.contract
        optimizer = algorithm.policy_optimizer if config.cloning else None
        self._fills_replay = config.replay and bool(algo.replay_settings)
        if not (algo.offline or optimizer or config.gail or self._fills_replay):
            raise UsageError(
                f"Nothing would use the demonstrations: this run of {algo.name} neither clones "
                "them nor fills a replay. Set demonstrations.gail: true, or take ppo, sac or dqn."
            )
        datasets = open_datasets(config.path, contract.spaces)
        for dataset in datasets:
            check_spaces(dataset, contract.spaces)
        episodes = list_episodes(datasets)
        # The same episodes are held out on every rank, and after a resume.
        order = np.random.default_rng(0).permutation(len(episodes))
        share = algo.held_out if algo.offline else 0
        count = min(len(episodes) - 1, max(round(share * len(episodes)), share > 0))
        held_out, kept = ([episodes[i] for i in part] for part in (order[:count], order[count:]))
        self.pool = DemonstrationPool(kept, contract, device)
        self._held_out = DemonstrationPool(held_out, contract, device) if held_out else None
        self._head = ActionHead(contract.spaces).to(device)
        self.cloning = None
        if optimizer and config.cloning:
            parts = self.pool, algorithm.action_distribution, optimizer, algorithm.mixes_advantages
            self.cloning = Cloning(algorithm.policy, device, config.cloning, *parts)
        log.info(
            f"The demonstrations have {len(episodes):,} episodes of "
            f"{sum(dataset.steps for dataset in datasets):,} steps in all."
            + f" {count:,} of them are held out." * bool(share)
            + " They are streamed from the disk." * self.pool.streams
        )

    @classmethod
    def for_config(
        cls, config: TrainerConfig, algorithm: Algorithm, device: torch.device
    ) -> "Imitation | None":
        return cls(given, algorithm, device) if (given := demonstrations_of(config)) else None

    def build_buffer(self, setup: BufferSetup) -> DemonstrationBuffer:
        """Returns the buffer of an algorithm that learns from nothing else."""
        size = self._algorithm.config.batch_size
        return DemonstrationBuffer(setup, self.pool, size, self._held_out_metrics)

    def begin(self, buffer: Buffer, untrained: bool, interrupted: Callable[[], bool]) -> None:
        """Does what comes before the first update. All ranks must call it together."""
        algorithm, config = self._algorithm, self._config
        collectives.set_rank_weight(1)
        if untrained:
            for _ in range(_BATCHES):
                algorithm.observe(self.pool.draw_unobserved(_BATCH_SIZE))
        if untrained and self.cloning and config.cloning and config.cloning.pretrain_steps:
            log.info(f"Cloning {config.cloning.pretrain_steps:,} demonstrated steps, as a start.")
            self._pretrain(self.cloning, interrupted)
        if self._fills_replay and isinstance(buffer, ReplayBuffer):
            own = self.pool.episodes[collectives.own_rank() :: collectives.count_ranks()]
            if steps := buffer.fill(read_unrolls(own, algorithm.policy.contract)):
                log.info(f"The replay starts with {steps:,} demonstrated steps.")

    def _pretrain(self, cloning: Cloning, interrupted: Callable[[], bool]) -> None:
        logged = time.monotonic()
        for done, loss in cloning.pretrain(self._algorithm.config.lr.start):
            if collectives.sum_over_ranks(torch.tensor(int(interrupted()))):
                raise RollcastError("Stopped while cloning, before there was anything to save.")
            if done == 1 or time.monotonic() - logged > _LOG_SECONDS:
                logged = time.monotonic()
                log.info(f"Cloning is {done:.0%} done, at a loss of {float(loss):.3g}.")

    def _held_out_metrics(self) -> dict[str, float]:
        if not self._held_out:
            return {}
        batches = (self._held_out.draw(_BATCH_SIZE) for _ in range(_BATCHES))
        policy = self._algorithm.action_distribution
        each = [
            cloning_loss(policy(batch.rows), self._head, batch, fit_std=False) for batch in batches
        ]
        return {"held_out_loss": float(torch.stack(each).mean())}
