"""Watches over the actors that a learner starts on its own machine."""

import sys
from collections.abc import Callable
from typing import Protocol, TypeAlias

from rollcast_common.errors import RollcastError, UsageError
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.terminal import Terminal
from rollcast_learner.serving.messages import ActorDied
from rollcast_learner.serving.rpc.server import Server
from rollcast_learner.training import hardware


class ActorProcesses(Protocol):
    def exit_status(self, spare: int = 0) -> int | None:
        """Returns None while more than `spare` of them run."""

    def add_worker(self) -> None: ...

    def wait(self, seconds: float) -> int: ...

    def close(self) -> None: ...


OnDeath: TypeAlias = Callable[[str, str, bool], None]
"""Takes an actor's name, the cause of its death, and whether it is restarted."""
StartActors: TypeAlias = Callable[[str, str | None, OnDeath, Callable[[str], None]], ActorProcesses]
"""Starts actors on this machine, given the learner's address and token, and where to print."""


class LocalActors:
    """Starts the actors, and tells when the run cannot go on with those that are left.

    Their supervisor resets its count of restarts when an actor sends an unroll. But the learner may
    have had no use for that unroll, as when a `--sync` round drops the share of an actor that dies.
    So this class also counts the restarts between which training made no progress.
    """

    def __init__(
        self,
        start: StartActors,
        config: Config,
        server: Server,
        token: str | None,
        terminal: Terminal,
        stats: RunStats,
    ) -> None:
        self._channel = server.channel
        self._stats = stats
        self._needed = config.needed_actors
        count = hardware.count_local_actors(config) + config.eval.enabled
        self._restarts, self._max_restarts = 0, count * config.supervision.restarts
        self._best_progress = stats.training.steps, 0
        self.processes = start(server.child_address, token, self._on_death, terminal.show)

    def have_failed(self) -> bool:
        fleet, needed = self._stats.fleet, self._needed
        return self._restarts > self._max_restarts or (
            fleet.actors - fleet.evaluators < needed
            and self.processes.exit_status(spare=needed - 1 + fleet.evaluators) is not None
        )

    def failure(self) -> RollcastError:
        """Returns the error that explains `have_failed`."""
        lines = self._stats.fleet.last_failure.splitlines()
        cause = " ".join(line.strip() for line in lines[:1] + lines[1:][-1:])
        if self._restarts > self._max_restarts:
            return RollcastError(
                f"Actors were restarted {self._restarts} times, and nothing was trained on in "
                f"between. {cause}"
            )
        kind = UsageError if self.processes.exit_status(spare=sys.maxsize) == 2 else RollcastError
        return kind(f"{'An' if self._needed > 1 else 'Every'} actor has ended for good. {cause}")

    def _on_death(self, name: str, cause: str, restarted: bool) -> None:
        self._channel.send(ActorDied(name, cause, restarted))
        if restarted:
            progress = self._stats.training.steps, self._stats.traffic.queued_bytes
            if progress > self._best_progress:
                self._best_progress, self._restarts = progress, 0
            self._restarts += 1
