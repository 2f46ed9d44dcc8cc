"""Reads the `.demo` files of Unity's Demonstration Recorder.

A file is a row of protobuf messages, each after its length as a varint: a summary, from byte 33 the
behaviour, and then a record for each decision. A step's reward and ending are in the next record.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from rollcast_common.data.spaces import Array, Leaf, LeafKind, Spaces, child_name, compact_bounds
from rollcast_common.envs.unity import CONTINUOUS, DISCRETE, sensor_key
from rollcast_common.errors import BadValueError, UsageError
from rollcast_common.wire.unity_codec import read_action_sizes, read_sensor
from rollcast_learner.demonstrations.dataset import Demonstration, damaged
from rollcast_proto.unity import player_pb2 as pb

M = TypeVar("M", bound=Message)

_BEHAVIOUR_OFFSET = 33
_VERSIONS = (0, 1)
_CONTINUOUS, _DISCRETE = (child_name("action", key) for key in (CONTINUOUS, DISCRETE))


class UnityDemo:
    def __init__(self, path: Path, env: Spaces | None = None) -> None:
        """The `env`'s shapes show whether a grid of floats was recorded with its channels last."""
        self.name, self._path = str(path), path
        self._shapes = dict(enumerate(leaf.shape for leaf in env.observation)) if env else {}
        with self._reading() as file:
            summary = _read_message(pb.DemoSummary, file)
            if (
                not summary
                or summary.api_version not in _VERSIONS
                or file.tell() > _BEHAVIOUR_OFFSET
            ):
                raise UsageError(f"{path} is not a file of Unity's Demonstration Recorder.")
            file.seek(_BEHAVIOUR_OFFSET)
            if not (behaviour := _read_message(pb.Behaviour, file)):
                raise ValueError("it ends before its behaviour")
            self._sizes = read_action_sizes(behaviour)
            self._spans = self._find_episodes(file, summary.steps)
            if not self._spans:
                raise UsageError(f"{path} has no steps.")
            file.seek(self._spans[0][0])
            sensors = self._sensors(next(_records(file)).agent)
        if not sensors:
            raise UsageError(f"{path} has no sensors. Record it with ML-Agents 0.12 or newer.")
        self.episodes, self.steps = len(self._spans), sum(count - 1 for _, count in self._spans)
        observation = tuple(map(_sensor_leaf, itertools.count(), sensors))
        self.spaces = Spaces(observation, self._action_leaves(), bool(self._sizes.branches))

    def read(self, index: int) -> Demonstration:
        (offset, count), sizes = self._spans[index], self._sizes
        with self._reading() as file:
            file.seek(offset)
            records = list(itertools.islice(_records(file), count))
            agents = [record.agent for record in records]
            readings = zip(*map(self._sensors, agents), strict=True)
            names = (leaf.name for leaf in self.spaces.observation)
            arrays = dict(zip(names, map(np.stack, readings), strict=True))
            actions = np.array([_action_values(record.action) for record in records[:-1]])
            if sizes.continuous:
                arrays[_CONTINUOUS] = actions[:, : sizes.continuous].astype(np.float32)
            if choices := sum(sizes.branches):
                arrays[_DISCRETE] = actions[:, sizes.continuous :].astype(np.int64)
                flags = (
                    a.forbidden if len(a.forbidden) == choices else bytes(choices) for a in agents
                )
                arrays["mask"] = np.frombuffer(b"".join(flags), np.uint8).reshape(count, -1) == 0
            rewards = np.array([agent.reward + agent.group_reward for agent in agents[1:]])
            return Demonstration(arrays, rewards, agents[-1].done and not agents[-1].interrupted)

    def _find_episodes(self, file: BinaryIO, expected: int) -> list[tuple[int, int]]:
        """Returns the offset of each episode that has a step, and its number of records."""
        spans, start, count, total = [], file.tell(), 0, 0
        for record in itertools.islice(_records(file), max(0, expected)):
            count, total = count + 1, total + 1
            if record.agent.done or total == expected:
                spans += [(start, count)] * (count > 1)
                start, count = file.tell(), 0
        if total < expected:
            raise ValueError(f"it has {total:,} of its {expected:,} records")
        return spans

    def _sensors(self, agent: pb.Agent) -> list[Array]:
        sensors = []
        for index, observation in enumerate(agent.observations):
            shape, wanted = tuple(observation.shape), self._shapes.get(index)
            channels_last = wanted != shape and wanted == shape[2:] + shape[:2]
            sensors.append(read_sensor(observation, channels_last))
        return sensors

    def _action_leaves(self) -> tuple[Leaf, ...]:
        continuous, branches, leaves = self._sizes.continuous, self._sizes.branches, []
        if continuous:
            leaves.append(
                Leaf(
                    _CONTINUOUS, np.dtype(np.float32), (continuous,), LeafKind.BOX, (-1.0,), (1.0,)
                )
            )
        if branches:
            high = compact_bounds(np.subtract(branches, 1))
            leaves.append(
                Leaf(
                    _DISCRETE, np.dtype(np.int64), (len(branches),), LeafKind.DISCRETE, (0.0,), high
                )
            )
        return tuple(leaves)

    @contextmanager
    def _reading(self) -> Iterator[BinaryIO]:
        try:
            with self._path.open("rb") as file:
                yield file
        except OSError as error:
            raise UsageError(f"Cannot read {self.name}: {error.strerror}.") from None
        except (DecodeError, BadValueError, ValueError, OverflowError, MemoryError) as error:
            raise damaged(self.name, error) from None


def _read_message(kind: type[M], file: BinaryIO) -> M | None:
    """Returns None at the end of the file."""
    size = 0
    for shift in range(0, 28, 7):
        if not (byte := file.read(1)) and not shift:
            return None
        size |= (int.from_bytes(byte) & 0x7F) << shift
        if byte < b"\x80":
            break
    if not byte or byte >= b"\x80" or len(data := file.read(size)) < size:
        raise ValueError("a record is not whole")
    return kind.FromString(data)


def _records(file: BinaryIO) -> Iterator[pb.DemoRecord]:
    while (record := _read_message(pb.DemoRecord, file)) is not None:
        yield record


def _action_values(action: pb.Action) -> list[float]:
    return [*action.continuous, *action.discrete] or [*action.old_values]


def _sensor_leaf(index: int, sensor: Array) -> Leaf:
    low, high = (0.0, 255.0) if sensor.dtype == np.uint8 else (-np.inf, np.inf)
    name = child_name("observation", sensor_key(index))
    return Leaf(name, sensor.dtype, sensor.shape, LeafKind.BOX, (low,), (high,))
