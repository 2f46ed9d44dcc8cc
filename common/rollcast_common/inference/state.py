"""What a group's slots carry from one step to the next while a policy acts for them."""

from collections.abc import Sequence

import numpy as np

from rollcast_common.data.contract import NORMAL, UNIFORM, Contract, history_name, next_name
from rollcast_common.data.spaces import Array, Arrays, Leaf
from rollcast_common.data.steps import FIRST, Step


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
        self._rows: Array | slice = slice(None)
        self._observed: Arrays = {}

    def observe(self, step: Step) -> None:
        rows = self._rows = slice(None) if step.slots is None else step.slots
        observed = self._observed = {**step.observation, "reward": step.reward}
        if step.mask is not None:
            observed["mask"] = step.mask
        if not (self._state or self._frames):
            return
        first = step.kind == FIRST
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
            inputs[NORMAL] = self._random.standard_normal((rows, contract.normal_noise), np.float32)
        return inputs

    def advance(self, outputs: Arrays) -> None:
        for name, state in self._next_state.items():
            state[self._rows] = outputs[next_name(name)]

    def carried(self) -> Arrays:
        """Returns a copy of the arrays in `Contract.carried`, as of each slot's latest row."""
        state = {name: array.copy() for name, array in self._state.items()}
        history = {history_name(name): f.window[:, :-1].copy() for name, f in self._frames.items()}
        return state | history
