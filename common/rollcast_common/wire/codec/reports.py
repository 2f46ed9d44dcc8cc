"""Encodes and decodes episodes and timings."""

import dataclasses
from collections.abc import Sequence

from rollcast_common.data.limits import MAX_AGENT_TYPES, MAX_METRICS
from rollcast_common.data.steps import Episodes, Timing
from rollcast_common.errors import ProtocolError
from rollcast_proto.v1 import rollcast_pb2 as pb

_TIMING_FIELDS = [field.name for field in pb.Timing.DESCRIPTOR.fields]


def encode_episodes(message: pb.Episodes, episodes: Episodes) -> None:
    message.returns.extend(episodes.returns)
    message.lengths.extend(episodes.lengths)
    for name, values in list(episodes.metrics.items())[:MAX_METRICS]:
        message.measures.add(name=name, values=values)
    message.lessons.extend(episodes.lessons)
    for name, values in episodes.agent_types.items():
        message.agent_types.add(name=name, values=values)
    if episodes.video or episodes.video_problem:
        message.video, message.video_problem = episodes.video, episodes.video_problem


def decode_episodes(message: pb.Episodes) -> Episodes:
    count = len(message.returns)
    if not 0 < count == len(message.lengths):
        raise ProtocolError("Episodes should have as many lengths as returns, and some")
    if len(message.lessons) not in (0, count):
        raise ProtocolError("Episodes should have a lesson for each return, or none")
    return Episodes(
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


def encode_timing(message: pb.Timing, timing: Timing) -> None:
    for name, seconds in zip(_TIMING_FIELDS, dataclasses.astuple(timing), strict=True):
        setattr(message, name, seconds)


def decode_timing(message: pb.Timing) -> Timing:
    seconds = [getattr(message, name) for name in _TIMING_FIELDS]
    if not all(0 <= part < 1e12 for part in seconds):
        raise ProtocolError("a Timing's seconds should be finite, and from 0 up")
    return Timing(*seconds)
