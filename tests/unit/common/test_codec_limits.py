"""Declared spaces that are malformed or too large are refused."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollcast_common.errors import ProtocolError
from rollcast_common.wire import handshake_codec
from rollcast_proto.v1 import rollcast_pb2 as pb
from support.cases import cases
from support.mutations import SPACES
from support.wire import declaration


@given(st.binary(max_size=200))
def test_any_bytes_are_spaces_or_a_protocol_error(noise):
    message = pb.Declaration()
    handshake_codec.encode_spaces(message, SPACES)
    try:
        message.MergeFromString(noise)
        assert handshake_codec.decode_spaces(message).excess() is None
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
def test_spaces_past_a_limit_are_refused(leaves, words):
    with pytest.raises(ProtocolError, match=words):
        handshake_codec.decode_spaces(
            pb.Declaration(observation=leaves, action=declaration().action)
        )
