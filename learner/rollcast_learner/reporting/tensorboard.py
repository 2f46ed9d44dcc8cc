"""Writes scalars for TensorBoard.

tensorboardX's own writer has a thread that dies on a full disk, and then blocks its callers.
"""

import struct
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c

from rollcast_learner.reporting.appender import Appender


class EventFile(Appender):
    def __init__(self, folder: Path, start: int, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        super().__init__(folder / f"events.out.tfevents.{int(time.time())}.start-{start:06d}")
        self._add(Event(file_version="brain.Event:2"))
        # This event hides what earlier starts wrote from this step on.
        self._add(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def add_scalars(self, values: Mapping[str, float | None], step: int) -> None:
        event = Event(step=step)
        for name, value in values.items():
            if value is not None:
                event.summary.value.add(tag=name, simple_value=value)
        self._add(event)

    def _add(self, event: Event) -> None:
        event.wall_time = time.time()
        data = event.SerializeToString()
        parts = (struct.pack("<Q", len(data)), data)
        self.write(b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts))
