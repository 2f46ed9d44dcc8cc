"""Keeps the segments of experience that a run's checkpoints share, in a folder beside them."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rollcast_common.data.spaces import Arrays
from rollcast_learner.core.component import join_segments, split_segments
from rollcast_learner.core.run_files import EXPERIENCE, is_segment_file
from rollcast_learner.storage.format import MANIFEST, Checkpoint, Segment, listed_segments


class SegmentStore:
    """Holds each new segment in memory until some checkpoint has written it.

    A component hands a segment over only once, and the checkpoint that it came with may be skipped.
    """

    def __init__(self, checkpoints: Path) -> None:
        self._checkpoints = checkpoints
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
        if shards := [shard for state in policies.values() for shard in state.data]:
            names = {name for shard in shards for name in split_segments(shard)[1]}
            self._segments = {k: each for k, each in self._segments.items() if k in names}
        return replace(checkpoint, policies=policies), self._segments

    def prune(self) -> None:
        """Removes the files that no checkpoint needs, whether it is written or still to come."""
        needed = self._segments.keys() | self._listed_on_disk().keys()
        for path in (self._checkpoints / EXPERIENCE).glob("*"):
            if is_segment_file(path.name) and path.stem not in needed:
                path.unlink()

    def _listed_on_disk(self) -> dict[str, str]:
        listed: dict[str, str] = {}
        for manifest in self._checkpoints.glob(f"*/{MANIFEST}"):
            with suppress(FileNotFoundError):
                listed |= listed_segments(manifest.read_bytes())
        return listed
