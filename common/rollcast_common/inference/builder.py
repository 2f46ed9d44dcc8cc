"""Turns a group's steps and actions into unrolls, wherever inference runs."""

from collections.abc import Sequence

import numpy as np

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Array, Arrays
from rollcast_common.data.steps import Step
from rollcast_common.data.unrolls import Unroll
from rollcast_common.inference.state import ActingState


class UnrollBuilder:
    """Records unrolls. Call `observe`, `inputs` and `record` in turn for each step.

    An unroll ends when any slot has T + 1 rows, before that row is acted on, so that the next
    unroll can be collected wholly under newer weights. Slots that have fallen behind are padded
    rather than awaited. No row is lost by that: each slot's latest row opens its next column.
    """

    def __init__(self, contract: Contract, length: int, slots: int, seed: Sequence[int]) -> None:
        self._contract = contract
        self.length = length
        """T. Lowering it ends the current unroll sooner; raising it applies from the next."""
        self._state = ActingState(contract, slots, seed)
        self._unroll = Unroll.zeros(contract, length, slots)
        # The index of each slot's latest row. It is one number while all slots move together,
        # which makes writing a step a plain copy.
        self._latest: int | Array = -1
        self._where: int | tuple[Array, Array] = 0

    def observe(self, step: Step) -> Unroll | None:
        """Adds a step's rows. Returns the unroll that they complete, or None."""
        self._state.observe(step)
        unroll = self._unroll
        if step.slots is None and isinstance(self._latest, int):
            self._latest = self._where = furthest = self._latest + 1
        else:
            slots = unroll.slots if step.slots is None else step.slots
            self._latest = np.broadcast_to(self._latest, unroll.columns).copy()
            self._latest[slots] += 1
            self._where = (self._latest[slots], slots)
            furthest = int(self._latest.max())

        where = self._where
        for name, rows in unroll.observation.items():
            rows[where] = step.observation[name]
        unroll.reward[where] = step.reward
        unroll.kind[where] = step.kind
        if unroll.mask is not None:
            unroll.mask[where] = step.mask
        if furthest < min(self.length, unroll.length):
            return None
        return self._cut(step).with_length(furthest)

    def inputs(self, exploration: Array) -> Arrays:
        """Returns the policy's inputs for the rows that were just observed."""
        return self._state.inputs(exploration)

    def record(self, outputs: Arrays, version: int) -> None:
        """Adds the policy's outputs for those inputs."""
        self._state.advance(outputs)
        unroll, where = self._unroll, self._where
        for name, rows in unroll.action.items():
            rows[where] = outputs[name]
        for name, rows in unroll.extras.items():
            rows[where] = outputs[name]
        unroll.version[where] = version

    def unfinished_steps(self) -> int:
        return int(self._unroll.transitions().sum())

    def _cut(self, step: Step) -> Unroll:
        done, latest = self._unroll, self._latest
        fresh = self._unroll = Unroll.zeros(self._contract, self.length, done.columns)
        fresh.state = self._state.carried()
        if isinstance(latest, int):
            for source, target in zip(done.row_arrays(), fresh.row_arrays(), strict=True):
                target[0] = source[latest]
            self._latest = self._where = 0
            return done

        used = done.slots[latest >= 0]
        for source, target in zip(done.row_arrays(), fresh.row_arrays(), strict=True):
            target[0, used] = source[latest[used], used]
        # Slots that are not in this step have already acted on their latest row.
        reported = done.slots if step.slots is None else step.slots
        acted = np.setdiff1d(used, reported)
        for source, target in zip(done.action_arrays(), fresh.action_arrays(), strict=True):
            target[0, acted] = source[latest[acted], acted]
        self._latest = 0 if len(used) == done.columns else np.minimum(latest, 0)
        self._where = (np.zeros_like(reported), reported)
        return done.select(latest > 0)
