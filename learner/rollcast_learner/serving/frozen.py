"""A policy that acts and is never trained."""

from rollcast_common.data.contract import Snapshot
from rollcast_common.data.unrolls import Unroll
from rollcast_learner.serving.flow.controller import Account, Credit
from rollcast_learner.serving.policy import EpisodesEnded, ServedPolicy


class Frozen(ServedPolicy):
    """Its groups always have credit. The trained agents in the same envs set their pace."""

    def open(self, account: Account) -> None:
        for _ in range(account.depth):
            self._grant(account)

    def close(self, account: Account) -> None:
        pass

    def report(self, account: Account, ended: EpisodesEnded) -> None:
        self._on_episodes(ended)

    def deliver(self, account: Account, unroll: Unroll | None, oldest: int, newest: int) -> None:
        account.credits.popleft()
        self._grant(account)

    def publish(self, snapshot: Snapshot, progress: float, own_batch: bool = True) -> None:
        raise AssertionError("a frozen policy has no new weights")

    def expire(self) -> list[Account]:
        return []

    def _grant(self, account: Account) -> None:
        account.credits.append(Credit(self.snapshot.version))
        account.on_credit()
