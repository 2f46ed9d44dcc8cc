"""The Unix socket that carries a stream's messages when actor and learner share a Linux machine.

A message costs gRPC several times what it costs here. The gRPC call stays open all the same: it
checks the token, notices a frozen peer, and carries the last message and the status.

The actor listens, and names its socket in the call's metadata. The learner connects after Hello,
and says so with an empty message. Both take only a peer of their own user.
"""

import os
import re
import secrets
import socket
import struct
import sys

METADATA_KEY = "rollcast-local-socket"
HEADER = struct.Struct("<I")
"""Each message follows its length."""

# Abstract names need no file, and reach exactly as far as loopback does.
_PREFIX = "\0rollcast-"


def listen(learner_port: int) -> tuple[socket.socket, str] | None:
    """Returns a listening socket and the metadata that offers it, or None if there can be none."""
    if sys.platform != "linux":
        return None
    name = secrets.token_hex(16)
    try:
        listener = socket.create_server(_PREFIX + name, family=socket.AF_UNIX)
    except OSError:
        return None
    listener.setblocking(False)
    return listener, f"{learner_port}/{name}"


def accept(listener: socket.socket) -> socket.socket | None:
    """Returns the learner's connection if it has made one, and closes the listener."""
    with listener:
        while True:
            try:
                connection, _ = listener.accept()
            except OSError:
                return None
            if _is_same_user(connection):
                connection.setblocking(False)
                return connection
            connection.close()


def connect(offer: str, own_port: int) -> socket.socket | None:
    """Returns a connection to an offered socket, or None. It never waits.

    An actor that dialled another port comes through a proxy or a tunnel, which is not bypassed.
    """
    if sys.platform != "linux":
        return None
    if not (named := re.fullmatch(rf"{own_port}/(\w{{32}})", offer)):
        return None
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(False)
    if connection.connect_ex(_PREFIX + named[1]) == 0 and _is_same_user(connection):
        return connection
    connection.close()
    return None


def _is_same_user(connection: socket.socket) -> bool:
    if sys.platform != "linux":
        return False
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    _, user, _ = struct.unpack("iII", credentials)
    return bool(user == os.geteuid())
