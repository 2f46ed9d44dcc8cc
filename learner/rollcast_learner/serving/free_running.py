"""The usual way to serve a policy: groups collect whenever the pool has credit for them."""

import logging
from collections.abc import Callable

from rollcast_common.casting import DEFAULT_POLICY
from rollcast_common.handshake import Snapshot
from rollcast_common.unrolls import Unroll
from rollcast_learner.config.run import Config
from rollcast_learner.experience.flow import Account, Flow
from rollcast_learner.reporting.stats import Stats
from rollcast_learner.serving.policy import Ended, Offer, ServedPolicy

log = logging.getLogger("rollcast")


class FreeRunning(ServedPolicy):
    def __init__(
        self, offer: Offer, config: Config, stats: Stats, on_episodes: Callable[[Ended], None]
    ) -> None:
        super().__init__(offer, stats, on_episodes)
        self._max_lag = config.flow.max_lag
        self._flow = Flow(
            config.flow, offer.batch_columns, self.column_bytes, offer.snapshot.version
        )
        self._advised_columns = 0

    @property
    def room(self) -> int:
        return self._flow.max_batches * self.offer.batch_columns

    @property
    def collecting(self) -> bool:
        return self._flow.any_heard_from

    def open(self, account: Account) -> None:
        self._flow.open(account)
        self._advise(account)
        self._advance()

    def close(self, account: Account) -> None:
        self._flow.close(account)
        self._advance()

    def report(self, account: Account, ended: Ended) -> None:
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
        self._advance()
        return silent

    def _advance(self, just_published: bool = False) -> None:
        flow, stale = self._flow, self._flow.stale_steps
        while batch := flow.take():
            self.offer.on_batch(batch)
        flow.grant(just_published)
        self._count_queued(flow.queued_columns)
        self._stats.stale_steps += flow.stale_steps - stale

    def _advise(self, newcomer: Account) -> None:
        """Warn when the batch is too small for the fleet, and again when the fleet doubles."""
        flow, offer = self._flow, self.offer
        at_once = self.room
        if (
            not self._max_lag
            and offer.batch_columns % newcomer.columns
            and not self._advised_columns
        ):
            self._advised_columns = 1
            log.warning(
                "A batch of %d unrolls is no multiple of a group of %d envs, so some steps will be "
                "trained on late despite flow.max_lag: 0.",
                offer.batch_columns,
                newcomer.columns,
            )
        if flow.connected_columns <= max(at_once, 2 * self._advised_columns - 1):
            return
        self._advised_columns = flow.connected_columns
        batch_size = -(-flow.connected_columns // flow.max_batches) * offer.unroll_length
        if newcomer.follows:
            effect = f"{flow.connected_columns} agents fill many batches, so lag can be high"
        elif newcomer.columns > at_once:
            lag = max(self._max_lag, -(-newcomer.columns // offer.batch_columns))
            effect = (
                f"One unroll of {newcomer.columns} envs fills many batches, so lag can reach {lag}"
            )
        else:
            effect = f"Only {at_once} of {flow.connected_columns} envs can collect at a time"
        if flow.max_batches < self._max_lag:
            log.warning("%s. Raise flow.max_queue_bytes to use them all.", effect)
        else:
            own = f"policies.{offer.name}." * (offer.name != DEFAULT_POLICY)
            log.warning("%s. --set %salgo.batch_size=%d would suit them.", effect, own, batch_size)
