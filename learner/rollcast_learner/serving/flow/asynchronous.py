"""The usual way to serve a policy: groups collect whenever the pool has credit for them."""

import logging
import time
from collections.abc import Callable

from rollcast_common.data.contract import Snapshot
from rollcast_common.data.unrolls import Unroll
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.stats import TrafficStats
from rollcast_learner.serving.flow.controller import Account
from rollcast_learner.serving.flow.credit import Flow
from rollcast_learner.serving.policy import EpisodesEnded, PolicySpec, ServedPolicy
from rollcast_learner.training.sizing.sizes import Sizes

log = logging.getLogger("rollcast")

# With more groups than this, the fleet is surveyed by the clock, and not as each one joins.
_FEW_GROUPS = 64
# Groups in the middle of an unroll get new weights this often in it, within this much traffic.
_PUSHES_PER_UNROLL = 2
_PUSHED_BYTES_PER_SECOND = 50e6
_PUSHES_PER_SECOND = 1000


class FreeRunning(ServedPolicy):
    def __init__(
        self,
        offer: PolicySpec,
        config: Config,
        stats: TrafficStats,
        on_episodes: Callable[[EpisodesEnded], None],
    ) -> None:
        super().__init__(offer, stats, on_episodes)
        self._takes_turns = config.flow.max_lag == 0
        row_bytes = self.column_bytes / offer.unroll_length
        self._flow = Flow(config.flow, row_bytes, offer.snapshot.version)
        self._warned = False
        self._pushed_version = offer.snapshot.version
        self._next_push = 0.0
        self.resize(offer.sizes, learner_keeps_up=False)

    @property
    def collecting(self) -> bool:
        return self._flow.any_heard_from

    def resize(self, sizes: Sizes, learner_keeps_up: bool) -> None:
        self._sizes, self._flow.learner_keeps_up = sizes, learner_keeps_up
        self._flow.resize(sizes.batch_size, sizes.unroll_length, sizes.max_lag)
        self._survey()
        self._advance()

    def open(self, account: Account) -> None:
        self._flow.open(account)
        self._warn_of_remainder(account)
        if len(self._flow.accounts) <= _FEW_GROUPS:
            self._survey()
        self._advance()

    def close(self, account: Account) -> None:
        self._flow.close(account)
        self._advance()

    def report(self, account: Account, ended: EpisodesEnded) -> None:
        self._on_episodes(ended)

    def deliver(self, account: Account, unroll: Unroll | None, oldest: int, newest: int) -> None:
        self._flow.deliver(account, unroll, oldest, newest)
        self._advance()

    def publish(self, snapshot: Snapshot, progress: float, own_batch: bool = True) -> None:
        self._serve(snapshot, progress)
        self._flow.finish() if own_batch else self._flow.skip()
        self._advance(just_published=True)

    def expire(self) -> list[Account]:
        silent = self._flow.expire()
        self._survey()
        self._advance()
        return silent

    def _advance(self, just_published: bool = False) -> None:
        flow, stale = self._flow, self._flow.stale_steps
        while batch := flow.take():
            self.offer.on_batch(batch)
        flow.grant(just_published)
        self._push_weights()
        self._count_queued(flow.queued_rows, flow.max_batches * self._sizes.batch_size)
        self._stats.stale_steps += flow.stale_steps - stale

    def _survey(self) -> None:
        self.supply = self._flow.survey(self.offer.shortest_unroll)

    def _push_weights(self) -> None:
        """A group that has credit in hand would otherwise get weights only with its next."""
        version, supply, accounts = self.snapshot.version, self.supply, self._flow.accounts
        if version == self._pushed_version or (now := time.monotonic()) < self._next_push:
            return
        rows = supply.envs * self._sizes.unroll_length
        self._pushed_version = version
        self._next_push = now + max(
            rows / supply.rows_per_second / _PUSHES_PER_UNROLL if supply.rows_per_second else 0,
            len(accounts) * self.weight_bytes / _PUSHED_BYTES_PER_SECOND,
            len(accounts) / _PUSHES_PER_SECOND,
        )
        for account in accounts:
            if account.credits:
                account.on_weights()

    def _warn_of_remainder(self, newcomer: Account) -> None:
        columns = self._sizes.batch_columns
        if self._takes_turns and columns % newcomer.columns and not self._warned:
            self._warned = True
            log.warning(
                "A batch of %d unrolls is no multiple of a group of %d envs, so some steps will be "
                "trained on late despite flow.max_lag: 0.",
                columns,
                newcomer.columns,
            )
