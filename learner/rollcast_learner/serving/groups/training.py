"""A training actor's groups, which check their unrolls and deliver them to flow control."""

from abc import ABC, abstractmethod
from functools import partial
from time import perf_counter

import numpy as np

from rollcast_common.data.limits import MAX_UNPLAYED, MAX_UNROLL_PARTS
from rollcast_common.data.spaces import Array, Arrays
from rollcast_common.data.steps import FIRST, Episodes, Step
from rollcast_common.data.unrolls import Unroll, concatenate
from rollcast_common.envs.spec import DEFAULT_POLICY
from rollcast_common.errors import ProtocolError
from rollcast_common.inference.builder import UnrollBuilder
from rollcast_common.logs import log
from rollcast_learner.core import screening
from rollcast_learner.core.serials import Serials
from rollcast_learner.serving.flow.controller import Account, FlowController
from rollcast_learner.serving.groups.actor import GroupSpec
from rollcast_learner.serving.messages import EpisodesEnded


class TrainingGroup(ABC):
    credit_depth: int

    def __init__(self, spec: GroupSpec, flow: FlowController) -> None:
        slots, length = len(spec.slots), flow.policy.spec.unroll_length
        self.spec = spec
        self.policy = flow.policy
        self.policy.places.add(spec.slots)
        self.account = Account(
            slots,
            self.credit_depth,
            self._on_credit,
            first_slot=spec.slots.start,
            follows=spec.follows,
            length=length,
        )
        self._flow = flow
        self._actor = spec.actor
        self._warned = False
        self._serials = Serials(slots)
        # Episodes arrive ahead of their unroll, and cannot outnumber its rows.
        self._unroll_rows = slots * (length + 1)
        self._episodes_left: float = self.credit_depth * self._unroll_rows

    def on_episodes(self, episodes: Episodes) -> None:
        unplayed, policy = episodes.lengths.count(0), self.policy.spec.name
        self._episodes_left -= len(episodes.returns) - unplayed + unplayed / MAX_UNPLAYED
        if self._episodes_left < 0:
            raise ProtocolError(f"group {self.spec.number} reported more episodes than steps")
        if task := self._actor.other_task:  # Its returns are a metric, and not the run's score.
            name = f"return/{task}" + f"/{policy}" * (policy != DEFAULT_POLICY)
            episodes = Episodes([], [], metrics={name: episodes.returns})
        self._flow.add_episodes(self.account, EpisodesEnded(episodes, self._actor.number, policy))

    def close(self) -> None:
        self._flow.close(self.account)
        self.policy.places.remove(self.spec.slots)

    @abstractmethod
    def _on_credit(self) -> None: ...

    def _deliver(self, unroll: Unroll) -> None:
        # Row 0 is never padding, and versions only rise.
        oldest, newest = int(unroll.version[0].min()), int(unroll.version.max())
        if oldest < self.policy.spec.snapshot.version or newest > self.policy.snapshot.version:
            raise ProtocolError("an unroll names a version of the weights that was never sent")
        self._episodes_left += self._unroll_rows
        if unroll.mask is not None:
            if not self.policy.warned_of_empty_mask:
                self._warn_of_empty_mask(unroll.mask, unroll.kind)
            # A replay keeps masks as they are given, and no longer knows which rows were last.
            unroll.mask = screening.unmask_final_rows(unroll.mask, unroll.kind)
        unroll.actor, usage = str(self._actor), self._actor.usage
        valid, lost_steps, bad_array = screening.drop_invalid_columns(self._serials.stamp(unroll))
        self.policy.stats.invalid_steps += lost_steps
        usage.invalid_steps += lost_steps
        usage.steps += int(np.count_nonzero(unroll.kind[1:] > FIRST))
        usage.invalid_streak = 0 if valid else usage.invalid_streak + 1
        if bad_array and not self._warned:
            self._warned = True
            log.warning(
                f"{self._actor} sent NaN, infinite or huge numbers in {bad_array}. Such unrolls "
                "are not trained on."
            )
        self._flow.deliver(self.account, valid, oldest, newest)

    def _warn_of_empty_mask(self, mask: Array, kind: Array) -> None:
        if part := screening.fully_masked_action(self.policy.spec.contract.spaces, mask, kind):
            self.policy.warned_of_empty_mask = True
            log.warning(
                f"{self._actor} sent an action mask that forbids every choice of {part}. At such "
                "steps that part takes its first choice, and is not trained. If the episode is "
                "over there, end it."
            )


class UnrollParts:
    """Joins the parts in which a group sends a large unroll. No slot may come twice."""

    def __init__(self) -> None:
        self._parts: list[Unroll] = []

    def add(self, part: Unroll, continues: bool) -> Unroll | None:
        """Returns the whole unroll, once its last part has come."""
        parts, self._parts = self._parts, []
        if parts and (len(parts[-1].kind) != len(part.kind) or len(parts) == MAX_UNROLL_PARTS):
            raise ProtocolError(f"an unroll has up to {MAX_UNROLL_PARTS} parts, of one length")
        if parts and np.isin(part.slots, np.concatenate([each.slots for each in parts])).any():
            raise ProtocolError("the parts of an unroll should have different slots")
        if continues:
            self._parts = [*parts, part]
            return None
        return concatenate([*parts, part]) if parts else part


class LocalGroup(TrainingGroup):
    """A group whose actor runs the policy. It is sent credit and weights, and sends unrolls."""

    # This many cover a long round trip. The pool is what bounds them in practice.
    credit_depth = 4

    def __init__(self, spec: GroupSpec, flow: FlowController) -> None:
        super().__init__(spec, flow)
        self._parts = UnrollParts()
        self.account.on_weights = partial(spec.actor.outbox.weights, self.policy)
        if spec.any_length:
            self.account.on_length = partial(spec.actor.outbox.unroll_length, spec.number)

    def on_unroll(self, part: Unroll, continues: bool) -> None:
        if unroll := self._parts.add(part, continues):
            if not self.account.credits:
                raise ProtocolError(f"group {self.spec.number} sent an unroll without credit")
            self._deliver(unroll)

    def _on_credit(self) -> None:
        exploration = self.policy.exploration(self.spec.slots)
        self._actor.outbox.credit(self.spec.number, exploration, self.policy)


class CentralGroup(TrainingGroup):
    """A group that sends steps, for which the learner acts. Without credit, a step waits here."""

    credit_depth = 1

    def __init__(self, spec: GroupSpec, flow: FlowController) -> None:
        super().__init__(spec, flow)
        contract, length = self.policy.spec.contract, self.policy.spec.unroll_length
        self._builder = UnrollBuilder(contract, length, len(spec.slots), spec.noise_seed)
        self._exploration = self.policy.exploration(spec.slots)
        self.account.on_length = partial(setattr, self._builder, "length")
        self._unanswered = False
        self._parked = False
        self._since = 0.0

    def close(self) -> None:
        self.policy.stats.abandoned_steps += self._builder.unfinished_steps()
        super().close()

    def on_step(self, step: Step) -> None:
        if self._unanswered:
            raise ProtocolError(f"group {self.spec.number} sent a step before it had its actions")
        self._unanswered = True
        if unroll := self._builder.observe(step):
            self._deliver(unroll)
        self._parked, self._since = True, perf_counter()
        self._request_actions()

    def _on_credit(self) -> None:
        self._exploration = self.policy.exploration(self.spec.slots)
        self._request_actions()

    def _request_actions(self) -> None:
        if self._parked and self.account.credits:
            self._parked, arrived, self._since = False, self._since, perf_counter()
            self._actor.usage.parked += self._since - arrived
            self.policy.batcher.submit(self._builder.inputs(self._exploration), self._answer)

    def _answer(self, outputs: Arrays, version: int) -> None:
        self._builder.record(outputs, version)
        self._actor.usage.served += (seconds := perf_counter() - self._since)
        self.policy.stats.inference_seconds.add(seconds)
        self._unanswered = False
        self._actor.outbox.actions(self.spec.number, self.policy, outputs)
