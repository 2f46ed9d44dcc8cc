"""Addresses, and the gRPC settings on which both sides must agree."""

import ipaddress
from urllib.parse import unquote

from rollcast_common.data.limits import MAX_MESSAGE_BYTES
from rollcast_common.errors import UsageError
from rollcast_proto.v1 import rollcast_pb2 as pb

DEFAULT_PORT = 50051
SERVICE = pb.DESCRIPTOR.services_by_name["LearnerService"].full_name
METHOD = "Connect"
REPORT_METHOD = "Report"
STATUS_METHOD = "Status"
INTERNAL_ERROR = "The learner could not handle it"
"""This prefix tells the learner's own INTERNAL status from that of a broken connection."""

_COMMON_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # gRPC's own threads answer pings, so a slow env or update is never taken for a dead peer.
    ("grpc.keepalive_time_ms", 5_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
]
SERVER_OPTIONS = [
    *_COMMON_OPTIONS,
    # Otherwise a second learner shares the port in silence.
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 2_000),
    # A connection that asks for nothing gives its descriptor back.
    ("grpc.server_handshake_timeout_ms", 20_000),
    ("grpc.max_connection_idle_ms", 30_000),
]
CLIENT_OPTIONS = [
    *_COMMON_OPTIONS,
    # Otherwise `http_proxy` captures even localhost.
    ("grpc.enable_http_proxy", 0),
    # Each attempt has a new channel, which must not inherit the last one's backoff.
    ("grpc.use_local_subchannel_pool", 1),
    # Despite its name, this is how long a connection may take.
    ("grpc.min_reconnect_backoff_ms", 5_000),
    ("grpc.enable_retries", 0),
]


def keep_grpc_running() -> None:
    """Keeps `grpc.aio` from shutting down with its last object. Call it on the event loop.

    Before grpcio 1.75.1, that shutdown may wait for ever for a thread that Python's exit has ended.
    """
    import grpc  # Not at the top, where `--help` would wait for it.

    grpc.aio.init_grpc_aio()


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_address(text: str, default_port: int = DEFAULT_PORT) -> str:
    """Returns `host:port` for a host name or an IP address, with or without a port."""
    host, port = text.strip(), str(default_port)
    if host.startswith("["):
        host, _, rest = host[1:].partition("]")
        port = rest.removeprefix(":") if rest else port
    elif host.count(":") == 1:
        host, port = host.split(":")
    if not host or "/" in text or not port.isdecimal() or not 0 < int(port) < 65536:
        raise UsageError(
            f"{text!r} is not a learner's address. "
            f"Write it as host:port, such as localhost:{DEFAULT_PORT} or [::1]:{DEFAULT_PORT}."
        )
    return join_address(host, int(port))


def split_address(address: str) -> tuple[str, int]:
    """Returns the host and the port of an address from `join_address`."""
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def peer_host(peer: str) -> str:
    """Returns the host in gRPC's name for a peer, such as `ipv6:%5B::1%5D:50051`."""
    return unquote(peer).partition(":")[2].rpartition(":")[0].strip("[]")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_token(token: str | None) -> None:
    if token and not (token.isascii() and token.isprintable() and token == token.strip()):
        raise UsageError("The token should be printable ASCII, with no space at either end.")


def authorization(token: str) -> str:
    """Returns the value of the `authorization` metadata for this token."""
    return f"Bearer {token}"
