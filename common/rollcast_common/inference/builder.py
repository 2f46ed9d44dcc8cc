"""Carries a group's state from step to step, and builds its unrolls, wherever inference runs."""

import math
from collections.abc import Sequence

import numpy as np

from rollcast_common.data.contract import NORMAL, UNIFORM, Contract, history_name, next_name
from rollcast_common.data.spaces import Array, Arrays, Leaf
from rollcast_common.data.steps import FIRST, Step
from rollcast_common.data.unrolls import Unroll

# The correlation of slow noise from one step to the next. It lasts for about twelve.
_NOISE_KEPT = 0.92
# In an episode with slow noise, this is its share of the variance.
_SLOW_VARIANCE = 0.8


class _FrameStack:
    """Holds each slot's newest frames, as a window that slides along a longer buffer.

    While all slots move together, a step then writes one frame instead of shifting the stack.
    """

    def __init__(self, leaf: Leaf, slots: int) -> None:
        self._stack = self._end = leaf.stack
        self._buffer = leaf.zeros(slots, 3 * leaf.stack)

    @property
    def window(self) -> Array:
        return self._buffer[:, self._end - self._stack : self._end]

    def push(self, slots: Array | None, newest: Array, first: Array) -> Array:
        """Adds a frame, and returns the slots' stacks. An episode's first frame fills its stack."""
        if slots is not None:
            stacked = np.concatenate([self.window[slots, 1:], newest[:, None]], axis=1)
            stacked[first] = newest[first, None]
            self.window[slots] = stacked
            return stacked
        if self._end == self._buffer.shape[1]:
            self._buffer[:, : self._stack - 1] = self.window[:, 1:]
            self._end = self._stack - 1
        self._buffer[:, self._end] = newest
        self._end += 1
        if first.any():
            self.window[first] = newest[first, None]
        return self.window


class ActingState:
    """Holds a group's recurrent state, stacked frames and source of noise between steps.

    Call `observe`, `inputs` and `advance` in turn.
    """

    def __init__(self, contract: Contract, slots: int, seed: Sequence[int]) -> None:
        self._contract = contract
        self._random = np.random.default_rng(seed)
        self._state = {spec.name: spec.zeros(slots) for spec in contract.state}
        self._next_state = {spec.name: spec.zeros(slots) for spec in contract.state}
        self._frames = {
            leaf.name: _FrameStack(leaf, slots)
            for leaf in contract.spaces.observation
            if leaf.stack
        }
        self._slow_noise = self._normal(slots) if contract.slow_noise else None
        self._drifts = np.zeros((slots, 1), bool)
        """Whether each slot's episode has slow noise."""
        self._rows: Array | slice = slice(None)
        self._observed: Arrays = {}

    def observe(self, step: Step) -> None:
        rows = self._rows = slice(None) if step.slots is None else step.slots
        observed = self._observed = {**step.observation, "reward": step.reward}
        if step.mask is not None:
            observed["mask"] = step.mask
        if not (self._state or self._frames or self._contract.slow_noise):
            return
        first = step.kind == FIRST
        if self._contract.slow_noise and first.any():
            begun = first.nonzero()[0] if step.slots is None else step.slots[first]
            self._drifts[begun, 0] = self._random.random(len(begun)) < self._contract.slow_noise
        for name, state in self._state.items():
            current = self._next_state[name][rows].copy()
            current[first] = 0
            state[rows] = observed[name] = current
        for name, frames in self._frames.items():
            observed[name] = frames.push(step.slots, step.observation[name], first)

    def inputs(self, exploration: Array) -> Arrays:
        """Returns the policy's inputs for the observed rows, valid until the next `observe`.

        `exploration` has a number for every slot.
        """
        inputs, contract = self._observed, self._contract
        inputs["exploration"] = exploration[self._rows]
        rows = len(inputs["reward"])
        if contract.uniform_noise:
            inputs[UNIFORM] = self._random.random((rows, contract.uniform_noise), np.float32)
        if contract.normal_noise:
            noise = inputs[NORMAL] = self._normal(rows)
            if (slow := self._slow_noise) is not None:
                drifted = _mix(self._normal(rows), slow[self._rows], _NOISE_KEPT**2)
                slow[self._rows] = drifted
                mixed = _mix(noise, drifted, _SLOW_VARIANCE)
                inputs[NORMAL] = np.where(self._drifts[self._rows], mixed, noise)
        return inputs

    def advance(self, outputs: Arrays) -> None:
        for name, state in self._next_state.items():
            state[self._rows] = outputs[next_name(name)]

    def carried(self) -> Arrays:
        """Returns a copy of the arrays in `Contract.carried`, as of each slot's latest row."""
        state = {name: array.copy() for name, array in self._state.items()}
        history = {history_name(name): f.window[:, :-1].copy() for name, f in self._frames.items()}
        return state | history

    def _normal(self, rows: int) -> Array:
        return self._random.standard_normal((rows, self._contract.normal_noise), np.float32)


def _mix(fresh: Array, kept: Array, share: float) -> Array:
    """Returns standard normal numbers with this share of their variance from `kept`."""
    return math.sqrt(1 - share) * fresh + math.sqrt(share) * kept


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
