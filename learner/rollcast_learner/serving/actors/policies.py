"""Keeps the policies that are served, and asks the training thread for those that are missing."""

import asyncio

from rollcast_common.data.contract import Inference
from rollcast_common.data.limits import MAX_METRIC_NAME, MAX_POLICIES
from rollcast_common.data.spaces import Spaces, check_same_spaces
from rollcast_common.envs.code import same_env_name
from rollcast_common.envs.spec import DEFAULT_POLICY, EnvSpec
from rollcast_common.errors import UsageError, printable
from rollcast_common.logs import log
from rollcast_learner.core.stats import TrafficStats
from rollcast_learner.serving.config import FleetConfig
from rollcast_learner.serving.flow.asynchronous import AsyncFlow
from rollcast_learner.serving.flow.controller import FlowController, FrozenFlow
from rollcast_learner.serving.flow.lockstep import LockstepFlow
from rollcast_learner.serving.groups.actor import ConnectedActor
from rollcast_learner.serving.messages import Channel, PolicyRequested
from rollcast_learner.serving.policy import PolicySpec, ServedPolicy


class PolicyRegistry:
    def __init__(
        self, config: FleetConfig, channel: Channel, stats: TrafficStats, lockstep: bool
    ) -> None:
        self.flows: dict[str, FlowController] = {}
        """The flow controller of each policy, by the policy's name."""
        self.env = config.env.spec()
        """The run's env. If the config names none, it is None until a policy has been built."""
        self._config = config
        self._lockstep = lockstep
        self._channel = channel
        self._stats = stats
        self._one_at_a_time = asyncio.Lock()
        self._answers: dict[str, asyncio.Future[UsageError | None]] = {}

    @property
    def likely_inference(self) -> Inference | None:
        if places := {flow.policy.spec.plan.inference for flow in self.flows.values()}:
            return "central" if "central" in places else "local"
        return None if self._config.inference == "auto" else self._config.inference

    async def get(self, actor: ConnectedActor, agent_type: str, spaces: Spaces) -> FlowController:
        """Returns the controller of this agent type's policy. The first to ask sets its spaces."""
        name = self._config.policy_name(agent_type)
        # The policy is still wanted if this actor leaves while it is being built.
        missing = name not in self.flows
        if missing and (refusal := await asyncio.shield(self._request(name, actor, spaces))):
            raise refusal
        check_same_spaces(self.flows[name].policy.spec.contract.spaces, spaces)
        return self.flows[name]

    def add(self, spec: PolicySpec) -> None:
        if spec.name not in self.flows:
            build = FrozenFlow if spec.frozen else LockstepFlow if self._lockstep else AsyncFlow
            self.env, policy = spec.env, ServedPolicy(spec, self._stats)
            self.flows[spec.name] = build(policy, self._channel, self._config)
        self.answer(spec.name, None)

    def answer(self, name: str, refusal: UsageError | None) -> None:
        """Ends the wait for a policy. Nobody waits for one that only another rank asked for."""
        if waiting := self._answers.pop(name, None):
            waiting.set_result(refusal)

    async def _request(self, name: str, actor: ConnectedActor, spaces: Spaces) -> UsageError | None:
        """Returns the refusal, if any. Raising it would be logged if the actor has left."""
        async with self._one_at_a_time:
            if name in self.flows:
                return None
            try:
                self._check_new_policy(name)
            except UsageError as refusal:
                return refusal
            self._answers[name] = asyncio.get_running_loop().create_future()
            self._channel.emit(PolicyRequested(name, spaces, self._env_of(actor)))
            return await self._answers[name]

    def _check_new_policy(self, name: str) -> None:
        if len(self.flows) == MAX_POLICIES or name != printable(name, MAX_METRIC_NAME):
            raise UsageError(
                f"A run has at most {MAX_POLICIES} policies, whose names are at most "
                f"{MAX_METRIC_NAME} printable characters."
            )
        if self.flows and self._lockstep:
            raise UsageError("--sync is for one policy.")
        # An env either names all its agent types or none, so this actor has another env.
        unlisted = {name, *self.flows} - self._config.policies.keys()
        if DEFAULT_POLICY in unlisted and len(unlisted) > 1:
            raise UsageError(
                f"The run has the policies {', '.join(self.flows)}, and none for the agents of "
                f"{name!r}. List theirs under `policies`."
            )

    def _env_of(self, actor: ConnectedActor) -> EnvSpec:
        """Returns the env to record for a policy that this actor is the first to need."""
        own = actor.hello.own_env
        if not (own and self._config.mixed_envs) or same_env_name(own, actor.env.id):
            return actor.env
        log.warning(
            f"{actor} has its own --env {own} in place of {actor.env.id}. As the first to come, it "
            "decides the run's spaces. If that is a mistake, start the run again without it."
        )
        return self.env or EnvSpec(own)
