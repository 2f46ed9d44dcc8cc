"""The learner's end of the Unix socket that an actor on its machine has offered."""

import asyncio
import contextlib
from typing import Any

from rollcast_common.data.limits import MAX_MESSAGE_BYTES
from rollcast_common.errors import ProtocolError
from rollcast_common.wire import local_socket
from rollcast_common.wire.local_socket import HEADER


class LocalLink:
    """Reads and writes messages, as a gRPC call's context does."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self._draining: asyncio.Future[None] | None = None

    async def read(self) -> bytes | None:
        try:
            (size,) = HEADER.unpack(await self.reader.readexactly(HEADER.size))
            if size > MAX_MESSAGE_BYTES:
                raise ProtocolError(f"a message has {size:,} bytes")
            return await self.reader.readexactly(size)
        except (asyncio.IncompleteReadError, ConnectionError):
            return None

    async def write(self, message: bytes) -> None:
        if not self.writer.is_closing():
            self.writer.write(HEADER.pack(len(message)) + message)
        if self.writer.transport.get_write_buffer_size():
            self._draining = asyncio.ensure_future(self._drain())
            await asyncio.wait([self._draining])

    def stop_waiting(self) -> None:
        """Lets a `write` return although the actor has not read its message."""
        if self._draining:
            self._draining.cancel()

    async def _drain(self) -> None:
        with contextlib.suppress(ConnectionError):
            await self.writer.drain()


class LocalLinks:
    """Takes up the offers of actors that dialled `port`, while it has file descriptors left."""

    def __init__(self, port: int, most: int) -> None:
        self._port, self._left = port, most

    async def open(self, metadata: Any) -> LocalLink | None:
        offer = next((v for k, v in metadata or () if k == local_socket.METADATA_KEY), "")
        if self._left <= 0 or not (connection := local_socket.connect(offer, self._port)):
            return None
        link = LocalLink(*await asyncio.open_connection(sock=connection))
        link.writer.transport.set_write_buffer_limits(0)  # A write ends when all of it has left.
        self._left -= 1
        return link

    def close(self, link: LocalLink) -> None:
        self._left += 1
        link.writer.transport.abort()
