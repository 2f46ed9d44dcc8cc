"""The interface of a flow controller, and what it knows of each group.

A credit lets one group collect one unroll. A policy's controller grants credit, and makes batches.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from rollcast_common.data.unrolls import Unroll
from rollcast_learner.serving.config import CollectionConfig
from rollcast_learner.serving.messages import BatchReady, Channel, EpisodesEnded, PublishWeights
from rollcast_learner.serving.policy import FlowSizes, ServedPolicy


@dataclass(slots=True)
class Credit:
    deadline: int = 0
    """The last update that may train on the unroll."""
    rows: int = 0
    """The rows of the pool that it holds."""
    expired: bool = False


@dataclass(eq=False)
class Account:
    """One group's credits, and how fast it collects."""

    columns: int
    depth: int
    """The most credits that the group may hold. More than one hide the network's round trip."""
    on_credit: Callable[[], None]
    credits: deque[Credit] = field(default_factory=deque)
    busy_since: float = 0.0
    first_slot: int = 0
    follows: bool = False
    """True if another group of the same envs sets the pace."""
    on_weights: Callable[[], None] = lambda: None
    """Sends the group the newest weights, if it runs the policy itself."""
    on_length: Callable[[int], None] | None = None
    """Tells the group a new unroll length. It is None if the group cannot change its length."""
    length: int = 0
    width: float = 0.0
    """The mean columns of recent unrolls, which leave out slots that had nothing to report."""
    step_seconds: float = 0.0
    """The mean time of a step in recent unrolls. It is 0 until one has been delivered."""
    slowest_step: float = 0.0
    straggles: bool = False

    def add_credit(self) -> None:
        """Grants a credit that is not drawn from a pool."""
        self.credits.append(Credit())
        self.on_credit()


class FlowController(ABC):
    """Decides when one policy's groups may collect, and what makes a batch."""

    def __init__(self, policy: ServedPolicy, channel: Channel, config: CollectionConfig) -> None:
        self.policy = policy
        self._channel = channel
        self._config = config.flow

    @abstractmethod
    def open(self, account: Account) -> None: ...

    @abstractmethod
    def deliver(self, account: Account, unroll: Unroll | None, oldest: int, newest: int) -> None:
        """Spends a credit on an unroll that was collected under versions `oldest` to `newest`.

        The unroll is None if all of it was invalid.
        """

    def publish(self, update: PublishWeights) -> None:
        self.policy.set_weights(update.snapshot, update.progress)

    def close(self, account: Account) -> None:  # noqa: B027
        """Forgets a group that has left."""

    def resize(self, sizes: FlowSizes, learner_keeps_up: bool) -> None:  # noqa: B027
        """Collects with new sizes, if this controller can change them."""

    def add_episodes(self, account: Account, ended: EpisodesEnded) -> None:
        self._channel.add_episodes(ended)

    def between_rounds(self, action: Callable[[], None]) -> None:
        """Calls `action` at a moment when its effect on the envs cannot spoil a round."""
        action()

    def tick(self) -> list[Account]:
        """Does what depends on time. Returns the groups that have just been found silent."""
        return []

    def _emit_batch(self, unrolls: list[Unroll]) -> None:
        self.policy.spec.prepare_batch(unrolls)
        self._channel.emit(BatchReady(self.policy.spec.name, unrolls))

    def _record_queue(self, rows: int, max_rows: int) -> None:
        size = rows * self.policy.column_bytes // self.policy.spec.unroll_length
        self.policy.stats.queues[self.policy.spec.name] = size, rows / max_rows


class FrozenFlow(FlowController):
    """Always grants credit, and makes no batches. Trained agents in the same envs set the pace."""

    def open(self, account: Account) -> None:
        for _ in range(account.depth):
            account.add_credit()

    def deliver(self, account: Account, unroll: Unroll | None, oldest: int, newest: int) -> None:
        account.credits.popleft()
        account.add_credit()
