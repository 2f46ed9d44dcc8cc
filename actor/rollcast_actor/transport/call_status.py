"""The status with which a `grpc.aio` call has ended, even if a write failed at that moment."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import grpc

T = TypeVar("T")

_FAILED_WRITE = grpc.StatusCode.INTERNAL, "Internal error from Core"
# After a failed write the server's status is a few turns of the loop away, if there is one.
_POLLS, _POLL_SECONDS = 200, 0.005


class CallStatus:
    """Finds the status that the server sent.

    When a write fails because the server has just ended the call, `grpc.aio` sets a status of its
    own, either before the server's or over it (https://github.com/grpc/grpc/issues/36066). An
    actor that was refused would then take the learner for gone, and try again.
    """

    def __init__(self, call: grpc.aio.Call) -> None:
        self._call = call
        self._status = _FAILED_WRITE
        call.add_done_callback(self._look)

    async def wait(self) -> tuple[grpc.StatusCode, str]:
        """Returns the code and the details, for a call that has ended."""
        for _ in range(_POLLS):
            if self._status != _FAILED_WRITE:
                break
            await asyncio.sleep(_POLL_SECONDS)  # No callback runs for a second status.
            self._look(self._call)
        return self._status

    def _look(self, call: grpc.aio.Call) -> None:
        if self._status == _FAILED_WRITE:
            self._status = _result_now(call.code()), _result_now(call.details())


def _result_now(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that has nothing to wait for. A task would run after the overwriting."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("A call that is done has its status.")
