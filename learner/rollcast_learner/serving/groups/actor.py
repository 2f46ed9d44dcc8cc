"""What the learner knows of one connected actor."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from rollcast_common.data.steps import Timing
from rollcast_common.envs.spec import EnvSpec
from rollcast_learner.core.bottleneck import TimeShares
from rollcast_learner.serving.flow.controller import Account
from rollcast_learner.serving.groups.outbox import Outbox

WINDOW_SECONDS = 5.0
"""The time over which the shares of an actor's time, and of the learner's, are averaged."""


@dataclass(frozen=True)
class Hello:
    """What an actor says about itself when it connects."""

    name: str
    own_env: str
    """The actor's own `--env`, or "" if it has none."""
    envs: int
    can_evaluate: bool
    can_choose_envs: bool
    remote: bool
    identity: str
    first_env_index: int | None


class ActorUsage:
    """Combines an actor's own timing with what the learner saw of its steps."""

    def __init__(self) -> None:
        self.shares: TimeShares | None = None
        self.steps = 0
        self.invalid_steps = 0
        self.invalid_streak = 0
        """The number of unrolls that were dropped whole since the last valid one."""
        self.errors = 0
        self.parked = 0.0
        """The seconds that the actor's steps have waited for credit since its last timing."""
        self.served = 0.0
        """The seconds that they then waited for their actions."""
        self.joined = self.last_heard = time.monotonic()
        self._sums = [0.0] * 5

    def add(self, timing: Timing) -> None:
        """Adds a timing, and splits its wait for actions in the proportions of a round trip."""
        covered = timing.env + timing.inference + timing.messages + timing.waiting
        trips = max(timing.round_trips, self.parked + self.served)
        parked, served = (self.parked / trips, self.served / trips) if trips else (1, 0)
        self.parked = self.served = 0
        seconds = (
            timing.env,
            timing.inference + timing.waiting * served,
            timing.messages + timing.waiting * max(0, 1 - parked - served),
            timing.waiting * parked,
            timing.env + timing.inference + timing.messages * bool(trips),
        )
        kept = math.exp(-2 * covered / WINDOW_SECONDS)
        self._sums = [old * kept + new for old, new in zip(self._sums, seconds, strict=True)]
        if total := sum(self._sums[:4]):
            self.shares = TimeShares(*(part / total for part in self._sums))


@dataclass(eq=False)
class ConnectedActor:
    number: int
    hello: Hello
    outbox: Outbox
    env: EnvSpec
    envs: int
    max_envs: int
    """If not 0, the actor may choose up to this many envs, and has been given that many seeds."""
    evaluates: bool
    first_seed: int = 0
    env_indices: range = range(0)
    other_task: str | None = None
    """If the actor does not play the run's env, the name under which its returns are reported."""
    accounts: list[Account] = field(default_factory=list)
    """The accounts of its training groups."""
    usage: ActorUsage = field(default_factory=ActorUsage)

    def __str__(self) -> str:
        return f"Actor {self.number} ({self.hello.name})"

    def describe(self) -> dict[str, Any]:
        """Returns the actor's entry in `rollcast status`."""
        usage = self.usage
        shares = asdict(usage.shares) if usage.shares and not self.evaluates else {}
        shares.pop("working", None)
        return {
            "id": self.number,
            "name": self.hello.name,
            "role": "evaluate" if self.evaluates else "train",
            "envs": self.envs,
            "seconds": time.monotonic() - usage.joined,
            "steps": usage.steps,
            "invalid_steps": usage.invalid_steps,
            "errors": usage.errors,
            "time_share": shares,
        }


@dataclass(frozen=True)
class GroupSpec:
    """Describes a group: slots of one actor that one policy acts for."""

    actor: ConnectedActor
    number: int
    slots: range
    """The slots' numbers across the whole fleet."""
    noise_seed: Sequence[int]
    follows: bool
    """True if another group of the same envs sets the pace."""
    any_length: bool
    """True if the actor can change the length of the unrolls that it builds."""
