"""The methods that buffers and batch transforms have in common."""

from rollcast_common.data.spaces import Arrays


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
