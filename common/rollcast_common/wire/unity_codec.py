"""Decodes the parts that a Unity player's messages and its `.demo` files have in common."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rollcast_common.data.spaces import Array
from rollcast_common.errors import BadValueError, missing_extra
from rollcast_proto.unity import player_pb2 as pb

_SIGNATURE_BYTES = 8
_CHUNK_FRAMING_BYTES = 12


@dataclass(frozen=True)
class ActionSizes:
    continuous: int
    branches: tuple[int, ...]


def read_action_sizes(behaviour: pb.Behaviour) -> ActionSizes:
    if behaviour.actions.continuous or behaviour.actions.branches:
        return ActionSizes(behaviour.actions.continuous, tuple(behaviour.actions.branches))
    if behaviour.old_is_continuous:
        return ActionSizes(sum(behaviour.old_sizes), ())
    return ActionSizes(0, tuple(behaviour.old_sizes))


def read_sensor(observation: pb.Observation, channels_last: bool) -> Array:
    """Returns a reading. One of three axes gets its channels first."""
    shape = observation.shape[:]
    if pngs := observation.pngs:
        return read_pngs(pngs, shape, observation.channel_mapping)
    values = observation.floats.values
    if len(values) != 4 * math.prod(shape):
        raise BadValueError(f"a sensor of shape {shape} has sent {len(values) // 4} values")
    array = np.frombuffer(values, "<f4").reshape(shape)
    return array.transpose(2, 0, 1) if channels_last and array.ndim == 3 else array


def read_pngs(data: bytes, shape: Sequence[int], mapping: Sequence[int]) -> Array:
    """Returns uint8 [channels, height, width], whether `shape` has the channels first or last.

    Each PNG holds three planes. `mapping` says which channel each plane is averaged into.
    """
    planes = np.concatenate([_decode(png) for png in _split(data)])
    sides, shape = planes.shape[1:], tuple(shape)
    if len(shape) != 3 or sides not in (shape[1:], shape[:2]):
        raise BadValueError(f"a PNG of {sides[0]}x{sides[1]} does not fit its shape {shape}")
    channels = shape[0] if sides == shape[1:] else shape[2]
    # Older players send none: one channel is grey, and planes beyond the last channel are padding.
    targets = list(mapping) or ([0, 0, 0] if channels == 1 else list(range(channels)))
    if len(targets) > len(planes) or set(targets) - {-1} != set(range(channels)):
        raise BadValueError(
            f"{len(planes)} planes of PNG, mapped as {targets}, do not make {channels} channel(s)"
        )
    if [target for target in targets if target >= 0] == targets[:channels] == [*range(channels)]:
        return planes[:channels]
    sources = (np.flatnonzero(np.equal(targets, channel)) for channel in range(channels))
    means = [planes[indices].mean(axis=0, dtype=np.float32) for indices in sources]
    return np.stack(means).round().astype(np.uint8)


def _split(data: bytes) -> Iterator[bytes]:
    """Yields each PNG. It follows the chunks' lengths, since pixels may look like a signature."""
    start, offset = 0, _SIGNATURE_BYTES
    while start < len(data):
        if offset + _CHUNK_FRAMING_BYTES > len(data):
            raise BadValueError("a compressed observation is not a whole PNG")
        kind = data[offset + 4 : offset + 8]
        offset += int.from_bytes(data[offset : offset + 4]) + _CHUNK_FRAMING_BYTES
        if kind == b"IEND":
            yield data[start:offset]
            start, offset = offset, offset + _SIGNATURE_BYTES


def _decode(png: bytes) -> Array:
    try:
        from PIL import Image
    except ImportError:
        raise missing_extra("A Unity camera or grid sensor", "pillow", "unity") from None
    try:
        with Image.open(io.BytesIO(png), formats=["PNG"]) as image:
            rows = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    except (OSError, SyntaxError) as error:
        raise BadValueError(f"a PNG observation cannot be read: {error}") from None
    return rows.transpose(2, 0, 1)
