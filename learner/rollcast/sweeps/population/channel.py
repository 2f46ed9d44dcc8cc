"""The pipe between a sweep and one of its members, which carries JSON objects."""

import json
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any


class MemberPipe:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def send(self, message: dict[str, Any]) -> None:
        """Drops the message if the other side has gone."""
        with suppress(OSError):
            self._connection.send_bytes(json.dumps(message).encode())

    def receive(self, seconds: float = 0) -> dict[str, Any] | None:
        """Returns the next message, or None if none comes in time or the other side has gone."""
        with suppress(OSError, EOFError):
            if self._connection.poll(seconds):
                return dict(json.loads(self._connection.recv_bytes()))
        return None

    def close(self) -> None:
        self._connection.close()
