"""Collects what is to be sent to one actor, and writes it to the stream."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable
from weakref import WeakKeyDictionary

from rollcast_common.data.contract import Snapshot
from rollcast_common.data.spaces import Array, Arrays
from rollcast_common.envs.lessons import Lesson
from rollcast_common.wire import codec, handshake_codec
from rollcast_common.wire.handshake import EvaluationTask, Welcome
from rollcast_learner.core.stats import TrafficStats
from rollcast_learner.serving.policy import ServedPolicy
from rollcast_proto.v1 import rollcast_pb2 as pb

# A snapshot is serialised once, however many actors get it.
_encoded: WeakKeyDictionary[Snapshot, bytes] = WeakKeyDictionary()


class Outbox:
    """Merges everything that is added during one write into the next message.

    It cannot grow: a group has only its few credits or one reply pending, and weights are only
    looked up at the moment of sending, so a slow actor skips to the newest.
    """

    def __init__(self, stats: TrafficStats) -> None:
        self.on_ending: Callable[[], None] = lambda: None
        """Is called when the next message becomes the stream's last."""
        self._stats = stats
        self._response = pb.ConnectResponse()
        self._ready = asyncio.Event()
        self._closed = False
        self._weights_due: dict[ServedPolicy, Snapshot | None] = {}
        self._lengths_due: dict[int, int] = {}
        self._sent_versions: dict[ServedPolicy, int] = {}
        self._pool: set[str] = set()
        self._opponents_due: dict[str, bytes] = {}

    def next_message(self) -> pb.ConnectResponse:
        """Returns the next message, for the caller to add to before the event loop sends it."""
        self._ready.set()
        return self._response

    def welcome(self, welcome: Welcome) -> None:
        self.next_message().welcome.CopyFrom(handshake_codec.encode_welcome(welcome))

    def credit(self, group: int, exploration: Array, policy: ServedPolicy) -> None:
        """Adds a credit, and the policy's newest weights unless the actor has them."""
        codec.encode_tensor(self._response.credits.add(group=group).exploration, exploration)
        self._weights_due[policy] = None
        self._ready.set()

    def weights(self, policy: ServedPolicy, snapshot: Snapshot | None = None) -> None:
        """Adds these weights, or else the newest, unless the actor has them."""
        if snapshot or self._sent_versions.get(policy) != policy.snapshot.version:
            self._weights_due[policy] = snapshot
            self._ready.set()

    def unroll_length(self, group: int, length: int) -> None:
        self._lengths_due[group] = length
        self._ready.set()

    def actions(self, group: int, policy: ServedPolicy, outputs: Arrays) -> None:
        action = [outputs[leaf.name] for leaf in policy.spec.contract.spaces.action]
        codec.encode_tensors(self._response.actions.add(group=group).action, action)
        self._ready.set()

    def evaluation(self, task: EvaluationTask) -> None:
        self.next_message().evaluation.CopyFrom(pb.Evaluation(**dataclasses.asdict(task)))

    def lesson(self, lesson: Lesson) -> None:
        handshake_codec.encode_lesson(self.next_message().lesson, lesson)

    def opponents(self, shares: dict[str, float], encoded: dict[str, bytes]) -> None:
        """Adds the pool, and each of its opponents that the actor does not have."""
        self.next_message().pool.CopyFrom(pb.OpponentPool(shares=shares))
        sent = self._pool - self._opponents_due.keys()
        self._opponents_due = {name: encoded[name] for name in shares if name not in sent}
        self._pool = set(shares)

    def redirect(self, address: str) -> None:
        self.next_message().redirect.address = address
        self.on_ending()

    def goodbye(self, finished: bool, reason: str) -> None:
        self.next_message().goodbye.CopyFrom(pb.Goodbye(finished=finished, reason=reason))
        self.on_ending()

    def close(self) -> None:
        self._closed = True
        self._ready.set()

    async def drain(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        """Sends messages until Goodbye or Redirect has been sent, or the outbox is closed."""
        while True:
            await self._ready.wait()
            if self._closed:
                return
            self._ready.clear()
            response, self._response = self._response, pb.ConnectResponse()
            while self._lengths_due:
                group, length = self._lengths_due.popitem()
                response.unroll_lengths.add(group=group, length=length)
            # Serialised messages that are laid end to end parse as one.
            message = response.SerializeToString()
            if is_last := response.HasField("goodbye") or response.HasField("redirect"):
                self._weights_due.clear()
            while self._weights_due:
                policy, snapshot = self._weights_due.popitem()
                message += self._unsent_weights(policy, snapshot or policy.snapshot)
            if self._opponents_due:  # A whole pool might not fit into one message.
                message += self._opponents_due.popitem()[1]
                if self._opponents_due:
                    self._ready.set()
            self._stats.sent_bytes += len(message)
            await write(message)
            if is_last:
                return

    def _unsent_weights(self, policy: ServedPolicy, snapshot: Snapshot) -> bytes:
        graph = policy.spec.plan.graph
        assert graph is not None
        if self._sent_versions.get(policy) == snapshot.version:
            return b""
        self._sent_versions[policy] = snapshot.version
        if snapshot not in _encoded:
            response = pb.ConnectResponse()
            weights = response.weights.add(policy=policy.spec.name, version=snapshot.version)
            codec.encode_tensors(weights.tensors, [snapshot.weights[w.name] for w in graph.weights])
            _encoded[snapshot] = response.SerializeToString()
        return _encoded[snapshot]
