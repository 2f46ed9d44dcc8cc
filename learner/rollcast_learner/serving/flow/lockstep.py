"""`--sync`: rounds, in which every group collects its share of one batch under the same weights.

Nothing that is trained on depends on timing. A batch is laid out by slot number, and round n is
collected under the weights of n updates, or of n - 1 with `flow.overlap`.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from rollcast_common.data.unrolls import Unroll
from rollcast_learner.serving.config import CollectionConfig
from rollcast_learner.serving.flow.controller import Account, FlowController
from rollcast_learner.serving.messages import Channel, EpisodesEnded, PublishWeights
from rollcast_learner.serving.policy import ServedPolicy


@dataclass
class _Share:
    """What a group has delivered in this round."""

    unrolls: list[Unroll] = field(default_factory=list)
    episodes: list[EpisodesEnded] = field(default_factory=list)
    reported_late: bool = False


class LockstepFlow(FlowController):
    def __init__(self, policy: ServedPolicy, channel: Channel, config: CollectionConfig) -> None:
        super().__init__(policy, channel, config)
        spec, envs = policy.spec, (config.actors or 0) * config.envs_per_actor
        # Rounding depends on the size of a batch, and so would depend on timing.
        policy.batcher.max_requests = 1
        self._batch_columns = spec.sizes.batch_size // spec.sizes.unroll_length
        self._unrolls_each = self._batch_columns // envs
        self._shares: dict[Account, _Share] = {}
        self._columns = 0
        self._in_round = True
        self._newest = spec.snapshot, spec.progress
        self._last_version = spec.snapshot.version
        """The version that training on the latest batch will lead to."""
        self._deferred: deque[tuple[int, Callable[[], None]]] = deque()
        """Actions, each due before the first round under at least the version beside it."""

    def open(self, account: Account) -> None:
        self._shares[account] = _Share()
        if self._in_round:
            self._grant(account)

    def close(self, account: Account) -> None:
        """Drops the group's share of this round, which its successor collects again."""
        for unroll in self._shares.pop(account).unrolls:
            self._columns -= unroll.columns
            self.policy.stats.abandoned_steps += int(unroll.transitions().sum())

    def add_episodes(self, account: Account, ended: EpisodesEnded) -> None:
        self._shares[account].episodes.append(ended)

    def deliver(self, account: Account, unroll: Unroll | None, oldest: int, newest: int) -> None:
        account.credits.popleft()
        account.busy_since = time.monotonic()
        unrolls, spec = self._shares[account].unrolls, self.policy.spec
        unrolls += [unroll] if unroll else []
        if missing := account.columns - (unroll.columns if unroll else 0):
            unrolls.append(Unroll.zeros(spec.contract, spec.unroll_length, missing))
        self._columns += account.columns
        if self._columns == self._batch_columns:
            self._end_round()
        self._advance()

    def publish(self, update: PublishWeights) -> None:
        self._newest = update.snapshot, update.progress
        self._advance()

    def between_rounds(self, action: Callable[[], None]) -> None:
        # The round under the newest weights may have begun already, depending on timing.
        self._deferred.append((self._newest[0].version + 1, action))

    def tick(self) -> list[Account]:
        """Returns the groups that hold up a round which others have long finished."""
        long_ago = time.monotonic() - self._config.credit_seconds
        if not any(not a.credits and a.busy_since < long_ago for a in self._shares):
            return []
        late = [
            account
            for account, share in self._shares.items()
            if account.credits and account.busy_since < long_ago and not share.reported_late
        ]
        for account in late:
            self._shares[account].reported_late = True
        return late

    def _end_round(self) -> None:
        shares = [self._shares[a] for a in sorted(self._shares, key=lambda a: a.first_slot)]
        batch = [unroll for share in shares for unroll in share.unrolls]
        has_steps = any(unroll.transitions().any() for unroll in batch)
        self._last_version += has_steps
        for share in shares:
            for ended in share.episodes:
                self._channel.add_episodes(replace(ended, due=self._last_version))
            share.unrolls, share.episodes = [], []
        self._columns, self._in_round = 0, False
        if has_steps:
            self._emit_batch(batch)

    def _advance(self) -> None:
        """Begins the next round, if its weights have been published."""
        (snapshot, progress), spec = self._newest, self.policy.spec
        if not self._in_round and self._last_version - snapshot.version <= self._config.overlap:
            while self._deferred and self._deferred[0][0] <= snapshot.version:
                self._deferred.popleft()[1]()
            self.policy.set_weights(snapshot, progress)
            self._in_round = True
            for account in self._shares:
                self._grant(account)
        self._record_queue(self._columns * spec.unroll_length, spec.sizes.batch_size)

    def _grant(self, account: Account) -> None:
        account.busy_since = time.monotonic()
        for _ in range(self._unrolls_each):
            account.add_credit()
