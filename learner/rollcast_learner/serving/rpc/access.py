"""Decides who may talk to the learner: by token, by TLS and, on loopback, by user."""

import hmac
import os
import secrets
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollcast_common.errors import UsageError, redaction
from rollcast_common.wire import channel
from rollcast_common.wire.tls import Tls
from rollcast_learner.core.config.arguments import read_variables
from rollcast_learner.core.config.task import TaskConfig
from rollcast_learner.serving.config import NetworkConfig


class Access:
    def __init__(
        self, config: NetworkConfig, task: TaskConfig, token: str | None, resume: bool
    ) -> None:
        self.exposed = not channel.is_loopback(config.host)
        if self.exposed and resume and not token:
            raise UsageError(
                "Off loopback, --resume needs --token or ROLLCAST_TOKEN: none is ever stored, and "
                "a new one would lock out the actors that are waiting."
            )
        self.generated = self.exposed and not token
        self.token = secrets.token_hex(16) if self.generated else token
        files = (config.tls.cert, config.tls.key, config.tls.ca)
        self.tls = Tls(*files) if any(files) else None
        self.child_token = secrets.token_hex(16) if self.tls else self.token
        """The token of the learner's own actors. Under TLS they use a plain port on loopback."""
        sent = read_variables([task.env.kwargs, task.env.wrappers, task.callbacks])
        self._sends_secrets = bool(redaction.known_in(sent))

    def allows(self, context: Any) -> bool:
        secured = context.auth_context().get("transport_security_type") == [b"ssl"]
        token = self.token if secured else self.child_token
        if token is None:
            return not (self._sends_secrets and _is_another_user(context.peer()))
        given = next(
            (v for k, v in context.invocation_metadata() or () if k == "authorization"), ""
        )
        expected = channel.authorization(token).encode()
        return hmac.compare_digest(str(given).encode(errors="replace"), expected)

    def actor_command(self, address: str) -> str:
        flags = " --tls-ca CA.pem" * bool(self.tls)
        flags += " --tls-cert ACTOR.pem --tls-key ACTOR.key" * bool(self.tls and self.tls.ca)
        return f"actor --learner {shlex.quote(address)} --token {self.token}{flags}"


def _is_another_user(peer: str) -> bool:
    """True if Linux shows that a connection on loopback comes from neither this user nor root."""
    port, sockets = f"{int(peer.rpartition(':')[2]):04X}", []
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError):
            rows = map(str.split, Path(table).read_text().splitlines()[1:])
            sockets += [(row[1][-4:], row[2][-4:], int(row[7])) for row in rows]
    ours = {near for near, far, user in sockets if far == port and user == os.getuid()}
    owners = {user for near, far, user in sockets if near == port and far in ours}
    return any(user not in (0, os.getuid()) for user in owners)
