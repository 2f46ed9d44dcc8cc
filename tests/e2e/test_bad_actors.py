"""Whatever an actor sends, it costs that actor its stream and the learner nothing."""

import asyncio
import signal
import socket
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollcast_common.data import limits
from rollcast_common.errors import ProtocolError
from rollcast_common.wire import codec
from rollcast_common.wire.channel import split_address
from rollcast_learner.serving import roster
from rollcast_proto.v1 import rollcast_pb2 as pb
from support.cases import cases
from support.mutations import SPACES, Target
from support.processes import ENDLESS, sets, wait_until
from support.wire import WireActor, declaration, step

HELLO = pb.Hello(protocol_version=1, envs=2)


def serialized(messages):
    return [message.SerializeToString() for message in messages]


@pytest.mark.slow
def test_mutated_conversations():
    async def fuzz():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
        for local in (False, True):
            assert await target.feed(serialized(target.conversation(local))) == ("OK", "")
        return [await asyncio.wait_for(target.try_seed(seed), 60) for seed in range(2000)]

    target, errors = Target(), []
    outcomes = asyncio.run(fuzz())
    assert [(seed, why) for seed, (code, why) in enumerate(outcomes) if code == "INTERNAL"] == []
    counts = Counter(code for code, _ in outcomes)
    assert min(counts[code] for code in ("OK", "INVALID_ARGUMENT", "FAILED_PRECONDITION")) > 20
    assert (errors, target.stats.fleet.actors) == ([], 0)
    assert target.trainer.updates > 100
    assert all(np.isfinite(t).all() for t in target.trainer.get_state().tensors.values())


@given(st.binary(max_size=200))
def test_any_bytes_are_spaces_or_a_protocol_error(noise):
    message = pb.Declaration()
    codec.encode_spaces(message, SPACES)
    try:
        message.MergeFromString(noise)
        assert codec.decode_spaces(message).excess() is None
    except Exception as error:
        assert isinstance(error, ProtocolError) or type(error).__name__ == "DecodeError"


def leaf(name="observation", shape=(), high=1, kind=pb.LEAF_KIND_BOX, **more):
    spec = pb.TensorSpec(name=name, dtype=pb.D_TYPE_INT32, shape=shape)
    return pb.Leaf(spec=spec, kind=kind, low=[0], high=[high], **more)


@cases(
    ("leaves", "words"),
    {
        "bytes": (
            [leaf(shape=[2**31, 2**31])],
            "bytes in an observation, and the limit is 268,435,456",
        ),
        "axes": ([leaf(shape=[1] * 9)], "at most 8 axes"),
        "stack": ([leaf(stack=2**31)], "stacked frames, and the limit is 256"),
        "choices": ([leaf(high=2**30, kind=pb.LEAF_KIND_DISCRETE)], "choices in an observation"),
        "bounds": ([leaf(high=2**40, kind=pb.LEAF_KIND_DISCRETE)], "impossible bounds"),
        "nesting": ([leaf("observation" + "/a" * 17)], "17 levels of nesting, and the limit is 16"),
        "leaves": ([leaf(f"observation/{i}") for i in range(1025)], "at most 1024"),
        "leaf inside leaf": (
            [leaf("observation/a"), leaf("observation/a/b")],
            "none inside another",
        ),
        "bad name": ([leaf("observation/[x]")], "should be named"),
    },
)
def test_spaces_past_a_limit(leaves, words):
    with pytest.raises(ProtocolError, match=words):
        codec.decode_spaces(pb.Declaration(observation=leaves, action=declaration().action))


def test_streams_past_a_limit(monkeypatch):
    async def ending(**parts):
        joining = target.conversation(local=False)[:1]
        return (await target.feed(serialized([*joining, pb.ConnectRequest(**parts)])))[1]

    async def check():
        types = [pb.Declaration(agent_type=str(i)) for i in range(256)]
        for one in types:
            codec.encode_spaces(one, SPACES)
        assert "256 agent types" in await ending(declarations=types)
        groups = [pb.Group(id=i + 1, slots=1) for i in range(1024)]
        assert "at most 1024 groups" in await ending(groups=groups)
        assert "1 to 65536 slots" in await ending(groups=[pb.Group(id=1, slots=65535)])
        assert "what was agreed takes at most" in await ending(failure={"message": "x" * (9 << 20)})
        flood = pb.Episodes(returns=[0] * 100, lengths=[1] * 100)
        assert "more episodes than steps" in await ending(episodes=[flood])
        with monkeypatch.context() as patch:
            patch.setattr(limits, "HELLO_SECONDS", 0)
            assert "no Hello came" in await ending()
        monkeypatch.setattr(roster, "MAX_CONNECTIONS", 0)
        before = target.stats.traffic.sent_bytes
        assert await ending(steps=[pb.Step()]) == ""
        assert target.stats.traffic.sent_bytes > before

    target = Target()
    asyncio.run(check())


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
        port = int(learner.expect(r"http://\S+:(\d+)/metrics")[1])
        with ExitStack() as scrapers:
            for _ in range(150):
                scrapers.enter_context(socket.create_connection(("127.0.0.1", port)))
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
