"""Joins the parts in which an actor sends a large unroll."""

import numpy as np

from rollcast_common.data.limits import MAX_UNROLL_PARTS
from rollcast_common.data.unrolls import Unroll, concatenate
from rollcast_common.errors import ProtocolError


class UnrollParts:
    """Holds the parts of one stream. No slot may come twice, so they take at most one unroll."""

    def __init__(self) -> None:
        self._waiting: dict[int, list[Unroll]] = {}

    def add(self, group: int, part: Unroll, continues: bool) -> Unroll | None:
        """Returns the group's whole unroll, once its last part has come."""
        parts = self._waiting.pop(group, [])
        if parts and (len(parts[-1].kind) != len(part.kind) or len(parts) == MAX_UNROLL_PARTS):
            raise ProtocolError(f"an unroll has up to {MAX_UNROLL_PARTS} parts, of one length")
        if parts and np.isin(part.slots, np.concatenate([each.slots for each in parts])).any():
            raise ProtocolError("the parts of an unroll should have different slots")
        if continues:
            self._waiting[group] = [*parts, part]
            return None
        return concatenate([*parts, part]) if parts else part
