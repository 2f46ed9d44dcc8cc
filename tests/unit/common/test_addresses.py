"""Network addresses as users type them, and as gRPC reports them."""

import pytest

from rollcast_common.errors import UsageError
from rollcast_common.wire import channel
from rollcast_common.wire.channel import parse_address
from support.cases import cases


@cases(
    ("text", "address"),
    {
        "name": ("learner", "learner:50051"),
        "name and port": ("localhost:7", "localhost:7"),
        "ipv6 and port": ("[::1]:7", "[::1]:7"),
        "ipv6 in brackets": ("[::1]", "[::1]:50051"),
        "bare ipv6": ("::1", "[::1]:50051"),
    },
)
def test_an_address_gets_the_default_port(text, address):
    assert parse_address(text) == address


@cases(
    "text",
    {
        "empty": "",
        "no host": ":7",
        "port as text": "host:port",
        "port 0": "host:0",
        "port too high": "host:70000",
        "url": "http://host:7",
    },
)
def test_a_malformed_address_is_refused(text):
    with pytest.raises(UsageError, match="host:port"):
        parse_address(text)


@cases(
    ("peer", "near"),
    {
        "ipv4 loopback": ("ipv4:127.0.0.1:5", True),
        "ipv6 loopback": ("ipv6:%5B::1%5D:5", True),
        "remote": ("ipv4:192.0.2.1:5", False),
    },
)
def test_only_an_actor_on_another_machine_counts_as_remote(peer, near):
    assert channel.is_loopback(channel.peer_host(peer)) == near
