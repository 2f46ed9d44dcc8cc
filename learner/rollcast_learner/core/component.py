"""The methods that buffers and batch transforms have in common."""

from collections.abc import Mapping

import numpy as np

from rollcast_common.data.spaces import Arrays

_SEGMENT = "segment/"


class Component:
    """A part of a trainer that may report metrics, and keep data in checkpoints."""

    def diagnostics(self) -> dict[str, float]:
        """Returns its latest metrics by name. It is called only when they are reported."""
        return {}

    def get_data(self) -> Arrays:
        """Returns a copy of what this rank saves. Other components must not use the same names."""
        return {}

    def set_data(self, shards: list[Arrays], rank: int, ranks: int) -> None:
        """Takes this rank's share of what all ranks saved, when a run is resumed.

        Args:
            shards: What each rank's components saved. There may be more or fewer than `ranks`.
        """


def join_segments(segments: Mapping[str, Arrays]) -> Arrays:
    """Returns segments as a part of `get_data`. Each is saved once, for all checkpoints to share.

    A segment that was returned before is only named, with no arrays.
    """
    return {
        f"{_SEGMENT}{name}/{key}": array
        for name, arrays in segments.items()
        for key, array in (arrays or {"": np.zeros(0)}).items()
    }


def split_segments(data: Arrays) -> tuple[Arrays, dict[str, Arrays]]:
    """Returns the data without its segments, and those as `join_segments` took them."""
    rest: Arrays = {}
    segments: dict[str, Arrays] = {}
    for path, array in data.items():
        if path.startswith(_SEGMENT):
            name, _, key = path.removeprefix(_SEGMENT).partition("/")
            segments.setdefault(name, {}).update({key: array} if key else {})
        else:
            rest[path] = array
    return rest, segments
