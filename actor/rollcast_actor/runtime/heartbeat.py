"""The signs of life that the actor's thread leaves for its watchdog."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(slots=True)
class Heartbeat:
    """The actor hangs if it neither waits nor changes `beats` or `env`.

    `with PULSE:` marks a wait for something other than the actor itself, such as the learner.
    """

    beats: int = 0
    env: int | None = None
    """Which of a group's envs is being called, where they are called one by one."""
    waits: int = 0
    closing: int = 0
    """Not 0 while envs are being closed, and none is known to hang."""
    delivered: bool = False
    """Whether this process has ever sent a whole unroll's worth of steps."""
    setbacks: int = 0
    """Rises with each failure of an env, and each attempt to connect."""
    name: str = "the env"
    """The env's id."""
    address: str | None = None
    """The learner's."""
    on_productive: Callable[[], None] = lambda: None
    """Called when a stream has carried real work, which clears the actor's record of failures."""

    def __enter__(self) -> None:
        self.waits += 1

    def __exit__(self, *_: object) -> None:
        self.waits -= 1
        self.beats += 1


HEARTBEAT = Heartbeat()
