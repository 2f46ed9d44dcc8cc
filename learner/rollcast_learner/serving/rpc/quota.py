"""Limits the memory that one actor's stream can make the learner use, by what it has declared."""

from rollcast_common.data import limits
from rollcast_common.errors import ProtocolError, UsageError

# A local group may send two unrolls at once. Each row may end an episode, whose record is this big.
_UNROLLS = 2
_EPISODE_BYTES = 20
_FRAMING_BYTES = 1 << 16


class StreamQuota:
    def __init__(self, memory_bytes: int) -> None:
        self._memory_limit = memory_bytes
        self._message_bytes = limits.HANDSHAKE_BYTES
        self._agent_types = self._groups = self._slots = self._memory = 0

    def check_message(self, size: int) -> None:
        """Refuses a large message before it is parsed, which can take many times its size."""
        if size > self._message_bytes:
            raise ProtocolError(
                f"a message has {size:,} bytes, and what was agreed takes at most "
                f"{self._message_bytes:,}"
            )

    def add_video(self) -> None:
        self._message_bytes += limits.MAX_VIDEO_BYTES

    def add_agent_type(self) -> None:
        self._agent_types += 1
        if self._agent_types > limits.MAX_AGENT_TYPES:
            raise ProtocolError(f"an actor may declare {limits.MAX_AGENT_TYPES} agent types")

    def add_group(self, slots: int, column_bytes: int, unroll_length: int) -> None:
        self._groups += 1
        self._slots += slots
        self._memory += slots * column_bytes
        if not slots or self._slots > limits.MAX_SLOTS or self._groups > limits.MAX_GROUPS:
            raise ProtocolError(
                f"an actor may have 1 to {limits.MAX_SLOTS} slots, in at most {limits.MAX_GROUPS} "
                "groups"
            )
        if self._memory > self._memory_limit:
            raise UsageError(
                f"One unroll of this actor's envs takes {self._memory:,} bytes, and "
                f"flow.max_queue_bytes is {self._memory_limit:,}. Raise that, or lower --envs or "
                "algo.unroll_length."
            )
        column = column_bytes + _EPISODE_BYTES * (unroll_length + 1)
        self._message_bytes += _UNROLLS * slots * column + _FRAMING_BYTES
