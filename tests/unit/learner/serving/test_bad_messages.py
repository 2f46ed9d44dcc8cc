"""A malformed or oversized message ends its own stream, and harms nothing else."""

import asyncio
from collections import Counter

import numpy as np
import pytest

from rollcast_common.data import limits
from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Spaces
from rollcast_common.data.unrolls import Unroll
from rollcast_common.errors import ProtocolError
from rollcast_common.wire import handshake_codec
from rollcast_learner.serving.actors import registry
from rollcast_learner.serving.groups.training import UnrollParts
from rollcast_proto.v1 import rollcast_pb2 as pb
from support.mutations import SPACES, Target
from support.strategies import box, choice


def serialized(messages):
    return [message.SerializeToString() for message in messages]


def test_mutated_conversations_cause_no_internal_error():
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


def test_a_stream_past_a_limit_is_ended(monkeypatch):
    async def ending(**parts):
        joining = target.conversation(local=False)[:1]
        return (await target.feed(serialized([*joining, pb.ConnectRequest(**parts)])))[1]

    async def check():
        types = [pb.Declaration(agent_type=str(i)) for i in range(256)]
        for one in types:
            handshake_codec.encode_spaces(one, SPACES)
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
        monkeypatch.setattr(registry, "MAX_CONNECTIONS", 0)
        before = target.stats.traffic.sent_bytes
        assert await ending(steps=[pb.Step()]) == ""
        assert target.stats.traffic.sent_bytes > before

    target = Target()
    asyncio.run(check())


def test_a_slot_cannot_come_in_two_parts():
    part, parts = Unroll.zeros(Contract(Spaces((box(1),), (choice(2),))), 4, 2), UnrollParts()
    assert parts.add(part, continues=True) is None
    with pytest.raises(ProtocolError, match="different slots"):
        parts.add(part, continues=True)
