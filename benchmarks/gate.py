"""A callback that holds training back until the whole fleet is there. For scale.py."""

import time

from rollcast import RunState


class Gate:
    """On a few cores, the first actors would solve the task while the last still start."""

    def __init__(self, actors: int) -> None:
        self._actors = actors

    def on_update(self, run: RunState) -> None:
        while self._actors and (run.metrics["actors"] or 0) < self._actors:
            time.sleep(0.1)
        self._actors = 0
