"""The two ways in which a fleet collects. `choose_mode` is where serving looks at `--sync`."""

import logging
import time
from typing import Protocol

from rollcast_common.errors import UsageError
from rollcast_learner.serving.config import CollectionConfig
from rollcast_learner.serving.flow.asynchronous import AsyncFlow
from rollcast_learner.serving.flow.controller import FlowController
from rollcast_learner.serving.flow.lockstep import LockstepFlow
from rollcast_learner.serving.groups.actor import ConnectedActor
from rollcast_learner.serving.messages import Channel
from rollcast_learner.serving.policy import ServedPolicy

log = logging.getLogger("rollcast")

# An actor is called silent after this share of `flow.credit_seconds` without any message.
_QUIET_SHARE = 0.8


class NoPlaceError(Exception):
    """The actor is not needed now, but may be when another leaves."""


class SeedSource(Protocol):
    """Identifies this start of the run, and hands out env seeds that are never reused."""

    run_id: str
    incarnation: int

    def take_seeds(self, count: int) -> int: ...


class CollectionMode:
    """The default mode, in which any number of actors collect, each at its own pace."""

    free_running = True
    """True if timing may decide the actors' numbers of envs, their groups and their roles."""

    def __init__(self, config: CollectionConfig, seeds: SeedSource) -> None:
        self.vacancies: set[int] = set()
        """The places of the actors that training cannot begin, or go on, without."""
        self._config = config
        self._seeds = seeds
        self._next_slot = 0

    def controller(self, policy: ServedPolicy, channel: Channel) -> FlowController:
        return AsyncFlow(policy, channel, self._config.flow)

    def check_further_policy(self) -> None:
        """Raises `UsageError` if a run in this mode has only one policy."""

    def enroll(self, actor: ConnectedActor) -> int:
        """Gives a new actor its place, and returns the first seed of its envs."""
        return self._seeds.take_seeds(actor.max_envs or actor.envs)

    def release(self, actor: ConnectedActor) -> None:
        """Frees the place of an actor that has left."""

    def assign_slots(self, actor: ConnectedActor, count: int, multi_agent: bool) -> range:
        """Returns fleet-wide numbers for the slots of a new group."""
        self._next_slot += count
        return range(self._next_slot - count, self._next_slot)

    def warn_of_silence(self, actor: ConnectedActor, timed: bool) -> None:
        # An actor that is only slow still sends messages, or has not been `timed` yet.
        quiet = time.monotonic() - actor.usage.last_heard
        if timed and quiet > self._config.flow.credit_seconds * _QUIET_SHARE:
            log.warning("%s has fallen silent. Training goes on without it.", actor)


class LockstepMode(CollectionMode):
    """`--sync`, where each of N equal actors has a numbered place that decides seeds and slots."""

    free_running = False

    def __init__(self, config: CollectionConfig, seeds: SeedSource) -> None:
        super().__init__(config, seeds)
        self.vacancies = set(range(config.actors or 0))
        self._total_envs = len(self.vacancies) * config.envs_per_actor
        self._places: dict[ConnectedActor, int] = {}
        self._first_seeds: dict[int, int] | None = None

    def controller(self, policy: ServedPolicy, channel: Channel) -> FlowController:
        return LockstepFlow(policy, channel, self._config.flow, self._total_envs)

    def check_further_policy(self) -> None:
        raise UsageError("--sync is for one policy.")

    def enroll(self, actor: ConnectedActor) -> int:
        if actor.evaluates:
            return super().enroll(actor)
        envs = self._config.envs_per_actor
        if actor.envs != envs:
            raise UsageError(
                f"With --sync, every actor runs the learner's {envs} envs, and this one has "
                f"{actor.envs}. Give both the same --envs."
            )
        if not self.vacancies:
            raise NoPlaceError(f"all {self._config.actors} places of its --sync run are taken")
        # All places get their seeds at once, so that the order of arrival does not matter.
        if self._first_seeds is None:
            self._first_seeds = {i: self._seeds.take_seeds(envs) for i in sorted(self.vacancies)}
        place = self._places[actor] = min(self.vacancies)
        self.vacancies.remove(place)
        seed = self._first_seeds.pop(place, None)
        return self._seeds.take_seeds(envs) if seed is None else seed

    def release(self, actor: ConnectedActor) -> None:
        if not actor.evaluates:
            self.vacancies.add(self._places.pop(actor))

    def assign_slots(self, actor: ConnectedActor, count: int, multi_agent: bool) -> range:
        if multi_agent:
            raise UsageError("--sync is for single-agent envs, whose steps all come in rounds.")
        if actor.evaluates:
            return super().assign_slots(actor, count, multi_agent)
        taken = sum(account.columns for account in actor.accounts)
        if taken + count > actor.envs:
            raise UsageError(
                f"With --sync, an actor has one slot for each of its {actor.envs} envs."
            )
        first = self._places[actor] * actor.envs + taken
        return range(first, first + count)

    def warn_of_silence(self, actor: ConnectedActor, timed: bool) -> None:
        log.warning("%s is slower than the others, or silent. Rounds wait for it.", actor)


def choose_mode(config: CollectionConfig, seeds: SeedSource) -> CollectionMode:
    return (LockstepMode if config.sync else CollectionMode)(config, seeds)
