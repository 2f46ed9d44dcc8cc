"""Encodes the engine's settings and env parameters for a player, and decodes its stats."""

import random
import struct
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from rollcast_common.data.limits import MAX_METRICS
from rollcast_common.envs.unity import UnitySettings
from rollcast_common.errors import BadValueError

_ENGINE = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
_PARAMETERS = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
_STATS = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
_FRAME = struct.Struct("<16si")

_CONSTANT, _SAMPLER = 0, 1
_SAMPLERS = {"uniform": 0, "gaussian": 1, "ranges": 2}
_LATEST, _SUM = 1, 2
# Nobody watches a training run, and a small window is quick to draw.
_SMALL_SIDE = 84
_FRAME_RATE = 60


def engine_frames(settings: UnitySettings) -> bytes:
    """Encodes the settings. Real speed has no capture rate, which would detach the game's clock."""
    real = settings.time_scale == 1
    target, capture = settings.target_frame_rate, settings.capture_frame_rate
    target = (_FRAME_RATE if real else -1) if target is None else target
    capture = (0 if real else _FRAME_RATE) if capture is None else capture
    payloads = [
        struct.pack("<ii", 1, settings.quality_level),
        struct.pack("<if", 2, settings.time_scale),
        struct.pack("<ii", 3, target),
        struct.pack("<ii", 4, capture),
    ]
    if settings.width or settings.height or not real:
        sides = settings.width or _SMALL_SIDE, settings.height or _SMALL_SIDE
        payloads.insert(0, struct.pack("<iii", 0, *sides))
    return b"".join(_frame(_ENGINE, payload) for payload in payloads)


def parameter_frames(parameters: Mapping[str, Any], rng: random.Random) -> bytes:
    """Encodes a lesson's parameters. The player draws from the samplers, which `rng` seeds."""
    frames = []
    for name, value in parameters.items():
        payload = struct.pack("<i", len(name)) + name.encode("ascii")
        if isinstance(value, dict):
            ((kind, numbers),) = value.items()
            payload += struct.pack("<iii", _SAMPLER, rng.getrandbits(31), _SAMPLERS[kind])
            if kind == "ranges":
                numbers = [end for ends in numbers for end in ends]
                payload += struct.pack("<i", len(numbers))
            payload += struct.pack(f"<{len(numbers)}f", *numbers)
        else:
            payload += struct.pack("<if", _CONSTANT, value)
        frames.append(_frame(_PARAMETERS, payload))
    return b"".join(frames)


class PlayerStats:
    """Holds what the scene's `StatsRecorder` has sent, for the next episode that ends."""

    def __init__(self) -> None:
        self._totals: dict[str, tuple[float, int]] = {}

    def read(self, frames: bytes) -> None:
        """Adds the stats in these frames, and skips other channels, such as a project's own."""
        try:
            for payload in _payloads(frames, _STATS):
                (length,) = struct.unpack_from("<I", payload)
                name, value, aggregation = struct.unpack_from(f"<{length}sfi", payload, 4)
                self._add(name.decode(errors="replace"), value, aggregation)
        except struct.error:
            raise BadValueError("the player's side channel has a message that is cut off") from None

    def take(self) -> dict[str, float]:
        """Returns the stats. A sum restarts at 0, so its mean over episodes is a sum for each."""
        taken = {name: total / max(1, count) for name, (total, count) in self._totals.items()}
        self._totals = {name: (0.0, 0) for name, (_, count) in self._totals.items() if not count}
        return taken

    def _add(self, name: str, value: float, aggregation: int) -> None:
        if name in self._totals or len(self._totals) < MAX_METRICS:
            total, count = (0.0, 0) if aggregation == _LATEST else self._totals.get(name, (0.0, 0))
            self._totals[name] = total + value, count + (aggregation != _SUM)


def _frame(channel: bytes, payload: bytes) -> bytes:
    return _FRAME.pack(channel, len(payload)) + payload


def _payloads(frames: bytes, wanted: bytes) -> Iterator[bytes]:
    offset = 0
    while offset < len(frames):
        channel, length = _FRAME.unpack_from(frames, offset)
        (payload,) = struct.unpack_from(f"{length}s", frames, offset + _FRAME.size)
        offset += _FRAME.size + length
        if channel == wanted:
            yield payload
