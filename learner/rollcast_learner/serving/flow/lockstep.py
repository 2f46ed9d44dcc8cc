"""`--sync`: rounds, in which every group collects its share of one batch under the same weights.

Nothing that is trained on depends on timing. A batch is laid out by slot number, and round n is
collected under the weights of n updates, or of n - 1 with `flow.overlap`.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from rollcast_common.data.contract import Snapshot
from rollcast_common.data.unrolls import Unroll
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.stats import TrafficStats
from rollcast_learner.serving.flow.controller import Account, Credit
from rollcast_learner.serving.policy import EpisodesEnded, PolicySpec, ServedPolicy


@dataclass
class _Share:
    """What a group has delivered in this round."""

    unrolls: list[Unroll] = field(default_factory=list)
    episodes: list[EpisodesEnded] = field(default_factory=list)
    named: bool = False
    """Whether it has been named for holding the round up."""


class Lockstep(ServedPolicy):
    def __init__(
        self,
        offer: PolicySpec,
        config: Config,
        stats: TrafficStats,
        on_episodes: Callable[[EpisodesEnded], None],
    ) -> None:
        super().__init__(offer, stats, on_episodes, apart=True)
        assert config.actors
        self._unrolls_each = offer.sizes.batch_columns // (config.actors * config.envs_per_actor)
        self._flow = config.flow
        self._shares: dict[Account, _Share] = {}
        self._columns = 0
        self._collecting = True
        self._newest = offer.snapshot, offer.progress
        self._last_version = offer.snapshot.version
        """Of the weights that the last batch handed over will lead to."""
        self._deferred: deque[tuple[int, Callable[[], None]]] = deque()
        """Each is called before the first round under this version of the weights, or a later."""

    def open(self, account: Account) -> None:
        self._shares[account] = _Share()
        if self._collecting:
            self._grant(account)

    def close(self, account: Account) -> None:
        """Whoever takes its place collects the whole share again."""
        for unroll in self._shares.pop(account).unrolls:
            self._columns -= unroll.columns
            self._stats.abandoned_steps += int(unroll.transitions().sum())

    def report(self, account: Account, ended: EpisodesEnded) -> None:
        self._shares[account].episodes.append(ended)

    def deliver(self, account: Account, unroll: Unroll | None, oldest: int, newest: int) -> None:
        account.credits.popleft()
        account.busy_since = time.monotonic()
        unrolls, offer = self._shares[account].unrolls, self.offer
        unrolls += [unroll] if unroll else []
        if missing := account.columns - (unroll.columns if unroll else 0):
            unrolls.append(Unroll.zeros(offer.contract, offer.unroll_length, missing))
        self._columns += account.columns
        if self._columns == offer.sizes.batch_columns:
            self._hand_over()
        self._advance()

    def publish(self, snapshot: Snapshot, progress: float, own_batch: bool = True) -> None:
        self._newest = snapshot, progress
        self._advance()

    def between_rounds(self, action: Callable[[], None]) -> None:
        """Calls `action` while all envs wait, before the first round under the next weights.

        The round under the newest weights may have begun already, depending on timing.
        """
        self._deferred.append((self._newest[0].version + 1, action))

    def expire(self) -> list[Account]:
        """Returns the groups that hold up a round which others have long finished."""
        long_ago = time.monotonic() - self._flow.credit_seconds
        if not any(not a.credits and a.busy_since < long_ago for a in self._shares):
            return []
        late = [
            account
            for account, share in self._shares.items()
            if account.credits and account.busy_since < long_ago and not share.named
        ]
        for account in late:
            self._shares[account].named = True
        return late

    def _hand_over(self) -> None:
        shares = [self._shares[a] for a in sorted(self._shares, key=lambda a: a.first_slot)]
        batch = [unroll for share in shares for unroll in share.unrolls]
        sound = any(unroll.transitions().any() for unroll in batch)
        self._last_version += sound
        for share in shares:
            for ended in share.episodes:
                self._on_episodes(ended._replace(due=self._last_version))
            share.unrolls, share.episodes = [], []
        self._columns, self._collecting = 0, False
        if sound:
            self.offer.on_batch(batch)

    def _advance(self) -> None:
        snapshot, progress = self._newest
        if not self._collecting and self._last_version - snapshot.version <= self._flow.overlap:
            while self._deferred and self._deferred[0][0] <= snapshot.version:
                self._deferred.popleft()[1]()
            self._serve(snapshot, progress)
            self._collecting = True
            for account in self._shares:
                self._grant(account)
        self._count_queued(self._columns * self.offer.unroll_length, self.offer.sizes.batch_size)

    def _grant(self, account: Account) -> None:
        account.busy_since = time.monotonic()
        for _ in range(self._unrolls_each):
            account.credits.append(Credit(self._last_version))
            account.on_credit()
