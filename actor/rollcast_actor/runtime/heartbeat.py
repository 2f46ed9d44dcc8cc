"""The signs of life that the actor's main thread leaves for its watchdog."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(slots=True)
class Heartbeat:
    """The actor counts as hung if it neither waits nor changes `beats` or `env`.

    `with HEARTBEAT:` marks a wait for something outside the actor, such as the learner.
    """

    beats: int = 0
    env: int | None = None
    """The index of the env that is being called, where a batch calls them one by one."""
    waits: int = 0
    closing: int = 0
    """This is above 0 while envs are being closed, and none is known to hang."""
    delivered: bool = False
    """True once this process has sent a whole unroll's worth of steps."""
    failures: int = 0
    """The number of times that an env has failed, or an attempt to connect."""
    env_id: str = "the env"
    learner_address: str | None = None
    on_productive: Callable[[], None] = lambda: None
    """Is called when a stream has carried real work, which clears the worker's past failures."""

    def __enter__(self) -> None:
        self.waits += 1

    def __exit__(self, *_: object) -> None:
        self.waits -= 1
        self.beats += 1


HEARTBEAT = Heartbeat()
