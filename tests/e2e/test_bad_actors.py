"""Whatever an actor sends, it costs that actor its stream and the learner nothing."""

import signal
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from rollcast_common.data import limits
from rollcast_common.wire.channel import split_address
from rollcast_proto.v1 import rollcast_pb2 as pb
from support.processes import ENDLESS, sets, wait_until
from support.wire import WireActor, declaration, step

HELLO = pb.Hello(protocol_version=1, envs=2)


@pytest.mark.skipif(sys.platform == "win32", reason="needs rlimits")
def test_idle_connections_cannot_use_up_the_descriptors(start):
    limited = "import resource as r; r.setrlimit(r.RLIMIT_NOFILE, (200, 200))\n"
    command = f"{limited}from rollcast_learner.app.cli import main; main()"
    learner = start("python", "-c", command, *ENDLESS, *sets(checkpoint__every_updates=1))
    start("actor", "--learner", learner.address)
    learner.train_on()
    with ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(socket.create_connection(split_address(learner.address)))
        with ExitStack() as scrapers:
            for _ in range(150):
                scrapers.enter_context(
                    socket.create_connection(("127.0.0.1", learner.metrics_port))
                )
            seen = set(Path("run/checkpoints").iterdir())
            wait_until(lambda: len(set(Path("run/checkpoints").iterdir()) - seen) > 3)
    learner.signal(signal.SIGTERM)
    assert "Could not" not in learner.exits(0)


def test_a_first_actor_with_impossible_spaces_does_not_decide_the_run(start):
    learner = start("learner", *ENDLESS)
    for size, status in ((2**31, "INVALID_ARGUMENT"), (2**24, "FAILED_PRECONDITION")):
        with WireActor(learner.address) as actor:
            actor.send(hello=HELLO, declarations=[declaration(size)])
            assert actor.error()[0] == status
    start("actor", "--learner", learner.address)
    learner.train_on()

    with WireActor(learner.address) as actor:
        actor.send(hello=HELLO, failure=pb.Failure(message="\x1b[2Jone\n00:00:00 Stopped: two"))
        learner.expect(r"failed: \[2Jone\n  00:00:00 Stopped: two")
    with WireActor(learner.address) as actor:
        actor.send(hello=HELLO)
        actor.send(raw=bytes(limits.MAX_MESSAGE_BYTES + 1))
        actor.send(steps=[step([1])])
        assert actor.error()[0] == "RESOURCE_EXHAUSTED"
    learner.train_on()
    assert "Traceback" not in learner.output
