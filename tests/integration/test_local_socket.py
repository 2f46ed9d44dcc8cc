"""The Unix socket through which an actor on the learner's machine sends its messages."""

import os
import signal
import socket
import sys
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import pytest

from rollcast_actor.adapters.gymnasium import PlainEnvBatch
from rollcast_actor.runtime.options import ActorOptions
from rollcast_actor.transport.client import Declined, LearnerClient
from rollcast_actor.transport.endpoint import Endpoint
from rollcast_actor.transport.local_stream import open_stream
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.errors import FinalError, UsageError
from rollcast_common.wire import local_socket
from rollcast_proto.v1 import rollcast_pb2 as pb
from support.paths import ROOT
from support.processes import ENDLESS, free_port, sets
from support.wire import status_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the socket")

HELLO = pb.ConnectRequest(hello=pb.Hello(protocol_version=1, envs=1)).SerializeToString()


def local_sockets(command):
    sockets = (one for process in command.family() for one in process.net_connections("unix"))
    return [one for one in sockets if one.laddr.startswith("@rollcast-")]


def receive_for_ever(stream):
    while True:
        stream.receive(None)


@pytest.mark.parametrize("inference", ["local", "central"])
def test_large_messages_pass_both_ways_with_the_socket_and_behind_a_proxy_without(start, inference):
    # The weights and an unroll each take several times the socket's buffer.
    Path("wide.py").write_text(
        "import toy_envs\n"
        "def make():\n"
        "    return toy_envs.Noise(toy_envs.box(0, 1, (4096,)), toy_envs.box(0, 1))\n"
    )
    sizes = sets(model__hidden=[64], algo__epochs=1)
    flags = "--env", "wide.py:make", "--inference", inference, "--envs", 16
    learner, port = start("learner", *ENDLESS, *flags, *sizes), free_port()
    start("python", ROOT / "benchmarks/delay.py", port, learner.address.rpartition(":")[2], 0)
    near, far = (
        start("actor", "--learner", address, "--trust-learner")
        for address in (learner.address, f"127.0.0.1:{port}")
    )
    for actor in (near, far):
        learner.wait_for_steps_from(actor)
    assert (len(local_sockets(near)), len(local_sockets(far))) == (1, 0)
    assert "Lost the learner" not in near.output + far.output


def test_the_token_is_checked_and_a_bad_message_gets_its_status(start):
    learner = start("learner", *ENDLESS, "--env", "CartPole-v1", "--token", "the-token")
    address = learner.address
    with closing(open_stream(Endpoint(address, ActorOptions(address, token="wrong")))) as stream:
        stream.send(HELLO)
        with pytest.raises(UsageError, match="token is missing or wrong"):
            receive_for_ever(stream)
    endpoint = Endpoint(address, ActorOptions(address, token="the-token"))
    with closing(open_stream(endpoint)) as stream:
        stream.send(HELLO)
        assert stream.receive(None) == [b""]
        assert pb.ConnectResponse.FromString(stream.receive(None)[0]).HasField("welcome")
        stream.send(b"\xff" * 9)
        with pytest.raises(FinalError, match="not a ConnectRequest"):
            receive_for_ever(stream)


def test_an_actor_that_is_too_busy_to_read_its_weights_still_learns_that_the_run_is_over(start):
    learner = start("learner", *ENDLESS, "--env", "CartPole-v1", *sets(model__hidden=[512, 512]))
    options = ActorOptions(learner.address)
    with closing(LearnerClient(Endpoint(learner.address, options), CurrentLesson())) as client:
        client.hello(options, 1, None)
        learner.wait_until(lambda: client.await_welcome(1), "the Welcome")
        spaces = PlainEnvBatch([gym.make("CartPole-v1")]).spaces
        assert client.declare("", spaces).graph
        client.open_group(0, "", 1, 0)
        learner.wait_until(lambda: status_of(learner.address)["metrics"]["sent_bytes"] > 1e6)
        learner.signal(signal.SIGTERM)
        learner.exits()
        with pytest.raises(Declined):
            receive_for_ever(client)


def test_neither_side_takes_another_user(monkeypatch):
    listener, offer = local_socket.listen(50051)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert local_socket.connect(offer, 50051) is None
    assert local_socket.accept(listener) is None


def test_the_learner_connects_only_to_a_socket_that_an_actor_made_for_its_port():
    listener, offer = local_socket.listen(50051)
    with socket.create_server(f"\0rollcast-{os.getpid()}", family=socket.AF_UNIX):
        assert local_socket.connect(f"50051/{os.getpid()}", 50051) is None
    assert local_socket.connect(offer, 50052) is None
    with local_socket.connect(offer, 50051) as ours, local_socket.accept(listener) as theirs:
        ours.send(b"hello")
        assert theirs.recv(9) == b"hello"
