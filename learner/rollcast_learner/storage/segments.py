"""Keeps the segments of experience that a run's checkpoints share, in a folder beside them."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rollcast_common.data.spaces import Arrays
from rollcast_common.logs import LogThrottle
from rollcast_learner.core.component import join_segments, split_segments
from rollcast_learner.core.run_files import EXPERIENCE, is_segment_file
from rollcast_learner.storage.format import MANIFEST, Checkpoint, listed_segments, write_arrays

# This much of the disk is left to the weights and the records.
_SPARE_BYTES = 256 << 20


@dataclass
class Segment:
    """Once it is written, only its checksum is kept."""

    arrays: Arrays
    sha256: str = ""


class SegmentStore:
    """Holds each new segment in memory until some checkpoint has written it.

    A component hands a segment over only once, and the checkpoint that it came with may be skipped.
    """

    def __init__(self, checkpoints: Path) -> None:
        self._checkpoints = checkpoints
        self._throttle = LogThrottle()
        self._segments = {name: Segment({}, sha) for name, sha in self._listed_on_disk().items()}
        """It is replaced whole, since the thread that writes checkpoints reads it."""

    def take(self, data: Arrays) -> Arrays:
        """Takes the new segments out of a rank's data, and leaves their names."""
        rest, segments = split_segments(data)
        new = {name: Segment(arrays) for name, arrays in segments.items() if arrays}
        self._segments = new | self._segments
        return rest | join_segments({name: {} for name in segments})

    def take_all(self, checkpoint: Checkpoint) -> tuple[Checkpoint, dict[str, Segment]]:
        """Does `take` for a new checkpoint. Returns its segments, and forgets all others."""
        policies = {
            name: replace(state, data=[self.take(shard) for shard in state.data])
            for name, state in checkpoint.policies.items()
        }
        if not (shards := [shard for state in policies.values() for shard in state.data]):
            return checkpoint, {}
        names = {name for shard in shards for name in split_segments(shard)[1]}
        self._segments = {name: each for name, each in self._segments.items() if name in names}
        return replace(checkpoint, policies=policies), self._segments

    def write(self, segments: dict[str, Segment]) -> dict[str, str]:
        """Writes the new segments that there is room for. Returns the checksums of all on disk."""
        folder = self._checkpoints / EXPERIENCE
        for name, segment in segments.items():
            if segment.sha256:
                continue
            folder.mkdir(parents=True, exist_ok=True)
            size = sum(array.nbytes for array in segment.arrays.values())
            if shutil.disk_usage(folder).free < size + _SPARE_BYTES:
                self._throttle.warn(
                    "full",
                    f"The disk of {folder} is nearly full, so checkpoints lack some of the replay. "
                    "Make room, or lower algo.replay.capacity or checkpoint.keep.",
                )
                continue
            segment.sha256 = write_arrays(folder, name, segment.arrays)["sha256"]
            segment.arrays = {}
        return {name: segment.sha256 for name, segment in segments.items() if segment.sha256}

    def prune(self, awaited: Iterable[str]) -> None:
        """Removes the files that no checkpoint needs. Those yet to be written need `awaited`."""
        needed = {*self._segments, *awaited, *self._listed_on_disk()}
        for path in (self._checkpoints / EXPERIENCE).glob("*"):
            if is_segment_file(path.name) and path.stem not in needed:
                path.unlink()

    def _listed_on_disk(self) -> dict[str, str]:
        listed: dict[str, str] = {}
        for manifest in self._checkpoints.glob(f"*/{MANIFEST}"):
            with suppress(FileNotFoundError):
                listed |= listed_segments(manifest.read_bytes())
        return listed
