"""Tensors, steps, unrolls and the handshake survive the wire, and bad ones are refused."""

import json

import lz4.block
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollcast_common.data.spaces import Spaces, Spec
from rollcast_common.data.steps import MID, Step
from rollcast_common.data.unrolls import Unroll
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import ProtocolError
from rollcast_common.wire import codec, handshake_codec
from rollcast_common.wire.handshake import Assignment
from rollcast_proto.v1 import rollcast_pb2 as pb
from support.cases import cases
from support.strategies import box_leaf, choice_leaf, contracts, dtypes, randoms, scramble, shapes

SPACES = Spaces((box_leaf("observation", (2,)),), (choice_leaf("action", 2),))


def across_the_wire(encode, kind, value):
    message = kind()
    encode(message, value)
    return kind.FromString(message.SerializeToString())


def assert_identical(actual, expected):
    assert [(a.dtype, a.shape, a.tobytes()) for a in actual] == [
        (a.dtype, a.shape, a.tobytes()) for a in expected
    ]


@given(dtypes, shapes, randoms, st.booleans())
def test_a_tensor_keeps_every_bit(dtype, shape, random, transposed):
    array = scramble(np.zeros(shape, dtype), random)
    array = array.T if transposed else array
    message = across_the_wire(codec.encode_tensor, pb.Tensor, array)
    assert_identical([codec.decode_tensor(message, Spec("x", dtype, array.shape))], [array])


def test_a_tensor_is_row_major_and_little_endian():
    message = across_the_wire(codec.encode_tensor, pb.Tensor, np.array([[1, 2], [3, 260]], "u2").T)
    assert message == pb.Tensor(dtype=pb.D_TYPE_UINT16, shape=[2, 2], data=b"\1\0\3\0\2\0\4\1")


@given(contracts(), st.integers(1, 4), st.integers(1, 4), randoms)
def test_an_unroll_survives(contract, length, columns, random):
    def arrays(unroll):
        return [*unroll.row_arrays(), *unroll.action_arrays(), *unroll.state.values(), unroll.slots]

    unroll = Unroll.zeros(contract, length, columns)
    for array in arrays(unroll)[:-1]:
        scramble(array, random)
    unroll.kind %= 5
    message = across_the_wire(codec.encode_unroll, pb.Unroll, unroll)
    assert_identical(
        arrays(codec.decode_unroll(message, contract, length, columns)), arrays(unroll)
    )


@given(contracts(), st.integers(1, 4), st.booleans(), randoms)
def test_a_step_survives(contract, rows, sparse, random):
    def arrays(step):
        optional = [array for array in (step.mask, step.slots) if array is not None]
        return [*step.observation.values(), step.reward, step.kind, *optional]

    spaces = contract.spaces
    step = Step(
        {leaf.name: scramble(leaf.zeros(rows), random) for leaf in spaces.observation},
        random.random(rows, np.float32),
        random.integers(1, 5, rows, np.uint8),
        scramble(spaces.mask.zeros(rows), random) if spaces.mask else None,
        random.permutation(9)[:rows].astype(np.int32) if sparse else None,
    )
    message = across_the_wire(codec.encode_step, pb.Step, step)
    assert_identical(
        arrays(codec.decode_step(message, spaces, 9 if sparse else rows)), arrays(step)
    )


@given(contracts())
def test_the_handshake_survives(contract):
    spaces = handshake_codec.decode_spaces(
        across_the_wire(handshake_codec.encode_spaces, pb.Declaration, contract.spaces)
    )
    assert spaces == contract.spaces
    assert Spaces.from_json(json.loads(json.dumps(spaces.to_json(), allow_nan=False))) == spaces
    assignment = Assignment("red", "central", 7, contract, None)
    message = across_the_wire(handshake_codec.encode_assignment, pb.Assignment, assignment)
    assert handshake_codec.decode_assignment(message, spaces) == assignment


def test_env_kwargs_keep_their_types():
    env = EnvSpec("Env-v0", {"n": 2**60 + 1, "x": 1.0, "s": "1", "none": None})
    assert repr(handshake_codec.decode_env(handshake_codec.encode_env(env))) == repr(env)


@cases(
    ("changes", "message"),
    {
        "shape": (
            {"observation": {"x": np.zeros((2, 3), "f4")}},
            r"float32\[2, 2\], but is float32\[2, 3\]",
        ),
        "dtype": ({"observation": {"x": np.zeros((2, 2), "f8")}}, "but is float64"),
        "no observation": ({"observation": {}}, "a tensor for each of"),
        "kind 0": ({"kind": np.array([2, 0], "u1")}, "kind should be from 1 to 4, not 0"),
        "kind 5": ({"kind": np.array([2, 5], "u1")}, "not 5"),
        "slot twice": ({"slots": np.array([1, 1], "i4")}, "distinct"),
        "slot too high": ({"slots": np.array([0, 2], "i4")}, "from 0 to 1"),
        "negative slot": ({"slots": np.array([0, -1], "i4")}, "from 0 to 1"),
        "no slots": ({"slots": np.zeros(0, "i4")}, "distinct"),
    },
)
def test_a_step_that_does_not_fit_is_refused(changes, message):
    good = {"observation": {"x": np.zeros((2, 2), "f4")}, "kind": np.full(2, MID, "u1")}
    step = Step(reward=np.zeros(2, "f4"), **good | changes)
    with pytest.raises(ProtocolError, match=message):
        codec.decode_step(across_the_wire(codec.encode_step, pb.Step, step), SPACES, 2)


def test_a_shape_that_claims_more_than_was_sent_is_refused():
    message = pb.Tensor(dtype=pb.D_TYPE_FLOAT32, shape=[2**31], data=b"1234")
    with pytest.raises(ProtocolError, match="has 4 bytes"):
        codec.decode_tensor(message, Spec("x", np.dtype("f4"), ()), 2**31)


@cases(
    "data", {"broken": b"\xff\xff", "too large": lz4.block.compress(bytes(999), store_size=False)}
)
def test_a_block_that_is_broken_or_larger_than_agreed_is_refused(data):
    tensor = pb.Tensor(dtype="D_TYPE_UINT8", shape=[8], data=data, compression="COMPRESSION_LZ4")
    with pytest.raises(ProtocolError, match="not an LZ4 block of 8 bytes"):
        codec.decode_tensor(tensor, Spec("image", np.dtype("u1"), ()), 8)
