"""Writes `.demo` files as Unity's recorder does, with the stand-in player's own encoder."""

import random
import struct
from pathlib import Path

from support.unity_player import field, floats, varint


def record(
    sensors,
    reward=0.0,
    done=False,
    interrupted=False,
    forbidden=(),
    continuous=(),
    discrete=(),
    old=False,
):
    """With `old`, both parts of the action are in the one list that early versions had."""
    agent = (
        field(7, float(reward)) + field(8, done) + field(9, interrupted) + field(11, [*forbidden])
    )
    agent += b"".join(field(13, sensor) for sensor in sensors)
    packed = [*continuous, *discrete] if old else continuous
    action = field(1 if old else 6, struct.pack(f"<{len(packed)}f", *packed))
    return field(1, agent) + field(2, action if old else action + field(7, [*discrete]))


def write_demo(path, records, continuous=0, branches=(), claimed=None):
    summary = field(1, 1) + field(2, "Recording") + field(3, claimed or len(records))
    behaviour = field(7, "Gunner") + field(9, field(1, continuous) + field(3, [*branches]))
    head, *rest = (varint(len(each)) + each for each in (summary, behaviour, *records))
    Path(path).write_bytes(head.ljust(33, b"\0") + b"".join(rest))
    return Path(path)


def gunner_demo(path, episodes=60):
    """Returns a recording of a Gunner of the stand-in that makes no mistake in lesson 0."""
    chance, records = random.Random(0), []
    for _ in range(episodes):
        for step in range(5):
            target, key = chance.uniform(-0.5, 0.5), chance.randrange(3)
            sensors = floats([target]), floats([float(key == each) for each in range(3)])
            jammed = [each == (key + 1) % 3 for each in range(3)] + [False, False]
            last = step == 4
            records.append(
                record(
                    sensors, 1.25 * (step > 0), last, last, jammed, [target], [key, int(target > 0)]
                )
            )
    return write_demo(path, records, 1, (3, 2))
