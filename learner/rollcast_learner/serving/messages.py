"""The messages between the serving thread and the training thread, and their channel.

The training thread sends commands, and the serving thread emits events.
"""

import asyncio
import queue
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import NamedTuple, TypeAlias

from rollcast_common.data.contract import Snapshot
from rollcast_common.data.games import Results
from rollcast_common.data.spaces import Spaces
from rollcast_common.data.steps import Episodes
from rollcast_common.data.unrolls import Unroll
from rollcast_common.envs.code import EnvCode
from rollcast_common.envs.lessons import Lesson
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError
from rollcast_common.wire.handshake import EvaluationTask
from rollcast_learner.serving.policy import FlowSizes, PolicySpec


@dataclass(frozen=True)
class BatchReady:
    """A batch to train on. At most two of a policy await their `PublishWeights` at a time."""

    policy: str
    unrolls: list[Unroll]


@dataclass(frozen=True)
class PolicyRequested:
    """An actor needs a policy that is not served yet. Answer with `AddPolicy` or `RejectPolicy`."""

    name: str
    spaces: Spaces
    env: EnvSpec


@dataclass(frozen=True)
class EvaluationFinished:
    episodes: Episodes | None
    """None if there was no evaluator, or if it was lost."""


@dataclass(frozen=True)
class ServingFailed:
    error: BaseException


Event: TypeAlias = BatchReady | PolicyRequested | EvaluationFinished | ServingFailed


@dataclass(frozen=True)
class EpisodesEnded:
    """Training episodes that have ended. They are not an `Event`, so they wake nobody."""

    episodes: Episodes
    actor: int
    policy: str
    due: int = 0
    """The episodes count once the policy has reached this version."""


@dataclass(frozen=True)
class AddPolicy:
    spec: PolicySpec


@dataclass(frozen=True)
class RejectPolicy:
    name: str
    error: UsageError


@dataclass(frozen=True)
class PublishWeights:
    policy: str
    snapshot: Snapshot
    progress: float
    own_batch: bool = True
    """False if the update was made on other ranks' batches alone."""


@dataclass(frozen=True)
class Resize:
    policy: str
    sizes: FlowSizes
    learner_keeps_up: bool


@dataclass(frozen=True)
class SetLesson:
    lesson: Lesson


@dataclass(frozen=True)
class SetOpponents:
    shares: dict[str, float]
    """Each opponent's share of the games."""
    encoded: dict[str, bytes]


@dataclass(frozen=True)
class StartEvaluation:
    """Asks for an evaluation of these weights. It is answered by one `EvaluationFinished`."""

    task: EvaluationTask
    snapshots: dict[str, Snapshot]


@dataclass(frozen=True)
class WantEvaluator:
    """Has an actor set aside for evaluations from now on, in a run that planned none."""


class RankLoad(NamedTuple):
    """Where a rank listens, and how many training actors it has."""

    address: str
    actors: int


@dataclass(frozen=True)
class SetRankLoads:
    loads: list[RankLoad]


@dataclass(frozen=True)
class SetEnvCode:
    """Holds this rank's actors to the env code of `rank`, the first rank that had a batch."""

    code: EnvCode
    rank: int


@dataclass(frozen=True)
class ActorDied:
    """Reports the end of an actor process that the learner itself started."""

    name: str
    cause: str
    restarted: bool


Command: TypeAlias = (AddPolicy | RejectPolicy | PublishWeights | Resize) | (
    SetLesson
    | SetOpponents
    | StartEvaluation
    | WantEvaluator
    | SetRankLoads
    | SetEnvCode
    | ActorDied
)


@dataclass(frozen=True)
class Supply:
    """How much a policy's groups could collect, if none of them ever waited for credit."""

    slots: int = 0
    envs: float = 0
    """How many envs of typical speed the slots are worth. A far slower one counts for little."""
    rows_per_second: float = 0
    """It is 0 until an unroll has been timed."""
    fixed_length: bool = False
    """True if some actor cannot change the length of its unrolls."""


def mean_supply(ranks: Sequence[Supply]) -> Supply:
    """Returns the supply of an average rank. Each counts by the rows that it can collect."""
    ranks = [supply for supply in ranks if supply.slots] or [Supply()]
    timed = any(supply.rows_per_second for supply in ranks)
    weights = [supply.rows_per_second if timed else 1 for supply in ranks]
    return Supply(
        sum(supply.slots for supply in ranks),
        fmean([supply.envs for supply in ranks], weights),
        max(supply.rows_per_second for supply in ranks),
        any(supply.fixed_length for supply in ranks),
    )


class Channel:
    """Carries the messages in order. Only `receive` ever blocks."""

    def __init__(self) -> None:
        self._commands: deque[Command] = deque()
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._episodes: deque[EpisodesEnded] = deque()
        self._results: deque[Results] = deque()
        self._flows: dict[str, tuple[Supply, bool]] = {}
        self._wake_listener: Callable[[], object] = lambda: None

    # The training thread's end.

    def send(self, command: Command) -> None:
        """Sends a command from any thread. It is kept until the serving thread listens."""
        self._commands.append(command)
        self._wake_listener()

    def receive(self, timeout: float) -> Event | None:
        try:
            return self._events.get(timeout=timeout)
        except queue.Empty:
            return None

    def take_episodes(self) -> list[EpisodesEnded]:
        return [self._episodes.popleft() for _ in range(len(self._episodes))]

    def take_results(self) -> list[Results]:
        return [self._results.popleft() for _ in range(len(self._results))]

    def supplies(self) -> dict[str, Supply]:
        return {name: supply for name, (supply, _) in self._flows.copy().items()}

    def collecting(self) -> list[str]:
        """Returns the policies that have a group which has not fallen silent."""
        return [name for name, (_, active) in self._flows.copy().items() if active]

    # The serving thread's end.

    def listen(self, handle: Callable[[Command], None]) -> None:
        """Has the running event loop call `handle` for each command, beginning with those kept."""

        def drain() -> None:
            while self._commands:
                handle(self._commands.popleft())

        self._wake_listener = partial(asyncio.get_running_loop().call_soon_threadsafe, drain)
        drain()

    def emit(self, event: Event) -> None:
        self._events.put(event)

    def add_episodes(self, ended: EpisodesEnded) -> None:
        self._episodes.append(ended)

    def add_results(self, results: Results) -> None:
        self._results.append(results)

    def set_supply(self, policy: str, supply: Supply, collecting: bool) -> None:
        self._flows[policy] = supply, collecting
