"""Converts tensors, steps, unrolls, episodes and timings to protobuf messages and back.

Encoders fill a message in place, which saves a copy of every tensor. Decoders check a message
against what the handshake agreed, and raise `ProtocolError` if it does not fit.
"""

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import lz4.block
import numpy as np
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer as Repeated

from rollcast_common.data import steps
from rollcast_common.data.contract import Contract
from rollcast_common.data.limits import MAX_AGENT_TYPES, MAX_AXES, MAX_METRICS
from rollcast_common.data.spaces import Array, Arrays, LeafKind, Spaces, Spec
from rollcast_common.data.unrolls import VERSION, Unroll
from rollcast_common.errors import ProtocolError
from rollcast_proto.v1 import rollcast_pb2 as pb

DTYPES: dict[int, np.dtype[Any]] = {
    code: np.dtype(name.removeprefix("D_TYPE_").lower()) for name, code in pb.DType.items() if code
}
DTYPE_CODES: dict[np.dtype[Any], Any] = {dtype: code for code, dtype in DTYPES.items()}

# An observation of at least this many single bytes is taken for an image, and worth compressing.
_IMAGE_BYTES = 256

_TIMING_FIELDS = [field.name for field in pb.Timing.DESCRIPTOR.fields]


def encode_tensor(message: pb.Tensor, array: Array, compress: bool = False) -> None:
    message.dtype = DTYPE_CODES[array.dtype]
    message.shape.extend(array.shape)
    data = array.tobytes()
    if compress and len(packed := lz4.block.compress(data, store_size=False)) < len(data):
        data, message.compression = packed, pb.COMPRESSION_LZ4
    message.data = data


def decode_tensor(message: pb.Tensor, spec: Spec, *leading: int) -> Array:
    """Returns a read-only array of shape `[*leading, *spec.shape]`."""
    shape = (*leading, *spec.shape)
    dtype = DTYPES.get(message.dtype)
    if dtype is None or dtype != spec.dtype or tuple(message.shape[:]) != shape:
        given = "missing" if dtype is None else f"{dtype}{message.shape[: MAX_AXES + 3]}"
        raise ProtocolError(f"{spec.name} should be {spec.dtype}{list(shape)}, but is {given}")
    data, size = message.data, math.prod(shape) * dtype.itemsize
    if message.compression:
        data = _decompress(message, spec.name, size)
    if len(data) != size:
        raise ProtocolError(f"{spec.name} is {dtype}{list(shape)}, but has {len(data)} bytes")
    return np.ndarray(shape, dtype, data)


def encode_tensors(messages: Repeated[pb.Tensor], arrays: Iterable[Array]) -> None:
    for array in arrays:
        encode_tensor(messages.add(), array)


def decode_tensors(messages: Sequence[pb.Tensor], specs: Sequence[Spec], *leading: int) -> Arrays:
    if len(messages) != len(specs):
        names = [spec.name for spec in specs]
        raise ProtocolError(f"expected a tensor for each of {names}, but got {len(messages)}")
    return {
        spec.name: decode_tensor(message, spec, *leading)
        for message, spec in zip(messages, specs, strict=True)
    }


def encode_step(message: pb.Step, step: steps.Step, compress: bool = False) -> None:
    _encode_observation(message.observation, step.observation, step.kind.size, compress)
    encode_tensor(message.reward, step.reward)
    encode_tensor(message.kind, step.kind)
    if step.mask is not None:
        encode_tensor(message.mask, step.mask)
    if step.slots is not None:
        encode_tensor(message.slots, step.slots)


def decode_step(message: pb.Step, spaces: Spaces, group_slots: int) -> steps.Step:
    slots = _decode_slots(message.slots, group_slots) if message.HasField("slots") else None
    rows = group_slots if slots is None else len(slots)
    step = steps.Step(
        decode_tensors(message.observation, spaces.observation, rows),
        decode_tensor(message.reward, steps.REWARD, rows),
        _decode_kind(message.kind, b"\1\2\3\4", rows),
        decode_tensor(message.mask, spaces.mask, rows) if spaces.mask else None,
        slots,
    )
    _check_choices(spaces, step.observation, step.kind)
    return step


def encode_unroll(message: pb.Unroll, unroll: Unroll, compress: bool = False) -> None:
    encode_tensor(message.slots, unroll.slots)
    _encode_observation(message.observation, unroll.observation, unroll.kind.size, compress)
    encode_tensor(message.reward, unroll.reward)
    encode_tensor(message.kind, unroll.kind)
    if unroll.mask is not None:
        encode_tensor(message.mask, unroll.mask)
    encode_tensors(message.action, unroll.action.values())
    encode_tensors(message.extras, unroll.extras.values())
    encode_tensor(message.version, unroll.version)
    encode_tensors(message.state, unroll.state.values())


def decode_unroll(
    message: pb.Unroll, contract: Contract, length: int, group_slots: int, or_shorter: bool = False
) -> Unroll:
    spaces = contract.spaces
    if or_shorter and message.version.shape and 0 < message.version.shape[0] < length:
        length = message.version.shape[0]
    slots = _decode_slots(message.slots, group_slots)
    rows, actions = (length + 1, len(slots)), (length, len(slots))
    unroll = Unroll(
        observation=decode_tensors(message.observation, spaces.observation, *rows),
        reward=decode_tensor(message.reward, steps.REWARD, *rows),
        kind=_decode_kind(message.kind, b"\0\1\2\3\4", *rows),
        mask=decode_tensor(message.mask, spaces.mask, *rows) if spaces.mask else None,
        action=decode_tensors(message.action, spaces.action, *actions),
        extras=decode_tensors(message.extras, contract.extras, *actions),
        version=decode_tensor(message.version, VERSION, *actions),
        state=decode_tensors(message.state, contract.carried, len(slots)),
        slots=slots,
    )
    _check_choices(spaces, unroll.observation, unroll.kind)
    return unroll


def _encode_observation(
    messages: Repeated[pb.Tensor], observation: Arrays, rows: int, compress: bool
) -> None:
    for array in observation.values():
        is_image = array.itemsize == 1 and array.size >= rows * _IMAGE_BYTES
        encode_tensor(messages.add(), array, compress and is_image)


def _decompress(message: pb.Tensor, name: str, size: int) -> bytes:
    """Decompresses a tensor, to at most the `size` that the handshake agreed on."""
    if message.compression == pb.COMPRESSION_LZ4:
        with contextlib.suppress(lz4.block.LZ4BlockError, OverflowError, ValueError):
            return bytes(lz4.block.decompress(message.data, uncompressed_size=size))
    raise ProtocolError(f"{name} is not an LZ4 block of {size} bytes")


def _check_choices(spaces: Spaces, observation: Arrays, kind: Array) -> None:
    """Refuses discrete observations outside their space, which a model may use as indices."""
    for leaf in spaces.observation:
        if leaf.kind is LeafKind.DISCRETE:
            values = observation[leaf.name][kind != steps.PADDING].reshape(-1, leaf.size)
            if len(strays := values[~((values >= leaf.low) & (values <= leaf.high))]):
                raise ProtocolError(f"{strays[0]} is outside the space of {leaf}")


def _decode_kind(message: pb.Tensor, allowed: bytes, *shape: int) -> Array:
    kind = decode_tensor(message, steps.KIND, *shape)
    if others := kind.tobytes().translate(None, allowed):
        raise ProtocolError(
            f"kind should be from {allowed[0]} to {steps.TRUNCATED}, not {others[0]}"
        )
    return kind


def _decode_slots(message: pb.Tensor, group_slots: int) -> Array:
    slots = decode_tensor(message, steps.SLOTS, message.shape[0] if message.shape else 0)
    numbers = set(slots.tolist()) if len(slots) <= group_slots else set()
    if not numbers or len(numbers) < len(slots) or min(numbers) < 0 or max(numbers) >= group_slots:
        raise ProtocolError(f"slots should be distinct numbers from 0 to {group_slots - 1}")
    return slots


def encode_episodes(message: pb.Episodes, episodes: steps.Episodes) -> None:
    message.returns.extend(episodes.returns)
    message.lengths.extend(episodes.lengths)
    for name, values in list(episodes.metrics.items())[:MAX_METRICS]:
        message.measures.add(name=name, values=values)
    message.lessons.extend(episodes.lessons)
    for name, values in episodes.agent_types.items():
        message.agent_types.add(name=name, values=values)
    if episodes.video or episodes.video_problem:
        message.video, message.video_problem = episodes.video, episodes.video_problem


def decode_episodes(message: pb.Episodes) -> steps.Episodes:
    count = len(message.returns)
    if not 0 < count == len(message.lengths):
        raise ProtocolError("Episodes should have as many lengths as returns, and some")
    if len(message.lessons) not in (0, count):
        raise ProtocolError("Episodes should have a lesson for each return, or none")
    return steps.Episodes(
        message.returns[:],
        message.lengths[:],
        metrics=_decode_measures(message.measures, count, MAX_METRICS),
        lessons=message.lessons[:],
        agent_types=_decode_measures(message.agent_types, count, MAX_AGENT_TYPES),
        video=message.video,
        video_problem=message.video_problem,
    )


def _decode_measures(
    measures: Sequence[pb.Measure], count: int, most: int
) -> dict[str, list[float]]:
    if len(measures) > most or any(len(measure.values) != count for measure in measures):
        raise ProtocolError(f"Episodes may have {most} measures, with a value for each")
    return {measure.name: measure.values[:] for measure in measures}


def encode_timing(message: pb.Timing, timing: steps.Timing) -> None:
    for name, seconds in zip(_TIMING_FIELDS, dataclasses.astuple(timing), strict=True):
        setattr(message, name, seconds)


def decode_timing(message: pb.Timing) -> steps.Timing:
    seconds = [getattr(message, name) for name in _TIMING_FIELDS]
    if not all(0 <= part < 1e12 for part in seconds):
        raise ProtocolError("a Timing's seconds should be finite, and from 0 up")
    return steps.Timing(*seconds)
