"""The players that an actor runs by itself: policies, the user's scripts, and random play."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from rollcast_actor.envs.multi_agent.games import Player
from rollcast_actor.envs.multi_agent.group import MultiAgentGroup
from rollcast_actor.rollout.evaluation import ActFn, make_act_fn
from rollcast_actor.rollout.scripted import UserScript
from rollcast_common.data.contract import Contract, PolicyRunner
from rollcast_common.data.games import OpponentPolicy
from rollcast_common.data.spaces import Array, Arrays, Leaf, LeafKind, Spaces, check_same_spaces
from rollcast_common.data.steps import FIRST, Step
from rollcast_common.envs.spec import DEFAULT_POLICY
from rollcast_common.errors import UsageError, wrap_user_errors
from rollcast_common.inference.onnx_runner import OnnxRunner


class PlayerPolicy(NamedTuple):
    contract: Contract
    exploration: float
    runner: Callable[[], PolicyRunner]
    """It is first called when the policy has to act."""

    @classmethod
    def from_onnx(cls, policy: OpponentPolicy) -> "PlayerPolicy":
        def load() -> PolicyRunner:
            runner = OnnxRunner(policy.graph, policy.contract)
            runner.load(policy.weights)
            return runner

        return cls(policy.contract, policy.exploration, cache(load))


class PolicyPlayer:
    """Plays each agent with the policy of the same name, or else with `others` or its only one."""

    def __init__(
        self,
        name: str,
        policies: Mapping[str, PlayerPolicy],
        seed: Sequence[int],
        others: Player | None = None,
    ) -> None:
        self._name = name
        self._others = others
        self._policies = policies
        self._seed = seed
        self._acts: dict[MultiAgentGroup, tuple[ActFn, list[Leaf]]] = {}

    def act(self, group: MultiAgentGroup, step: Step) -> Sequence[Any]:
        if self._others and (group.agent_type or DEFAULT_POLICY) not in self._policies:
            return self._others.act(group, step)
        act, missing = self._acts.get(group) or self._prepare(group)
        if missing:
            blanks = {leaf.name: leaf.zeros(len(step.kind)) for leaf in missing}
            step = dataclasses.replace(step, observation=step.observation | blanks)
        return group.read_actions(act(step))

    def _prepare(self, group: MultiAgentGroup) -> tuple[ActFn, list[Leaf]]:
        """Returns how it acts, and the inputs of its critic, which the group need not have."""
        name, policies = group.agent_type or DEFAULT_POLICY, self._policies
        if name not in policies and len(policies) > 1:
            raise UsageError(f"{self._name} has no policy {name}, only {', '.join(policies)}.")
        contract, exploration, runner = policies.get(name) or next(iter(policies.values()))
        try:
            check_same_spaces(contract.spaces.without_critic(), group.spaces.without_critic())
        except UsageError as error:
            raise UsageError(f"{self._name} cannot play this game. {error}") from None
        seed = [*self._seed, len(self._acts)]
        act = make_act_fn(runner(), contract, group.slots, seed, exploration)
        self._acts[group] = act, [leaf for leaf in contract.spaces.observation if leaf.for_critic]
        return self._acts[group]


class ScriptedPlayer:
    """Calls the user's function with each observation. A class is built anew for each episode."""

    def __init__(self, name: str, script: Any) -> None:
        self._script = UserScript(name, script)

    def act(self, group: MultiAgentGroup, step: Step) -> Sequence[Any]:
        assert step.slots is not None
        with wrap_user_errors(f"The player {self._script.name} failed"):
            return [*map(partial(self._choose, group), step.slots.tolist(), step.kind == FIRST)]

    def _choose(self, group: MultiAgentGroup, slot: int, first: bool) -> Any:
        return self._script.choose(group.episodes.current[slot].observation, group, slot, first)


class RandomPlayer:
    """Picks uniformly among the allowed actions. An unbounded number is standard normal."""

    def __init__(self, seed: Sequence[int]) -> None:
        self._random = np.random.default_rng(seed)

    def act(self, group: MultiAgentGroup, step: Step) -> Sequence[Any]:
        return group.read_actions(self.draw(group.spaces, step))

    def draw(self, spaces: Spaces, step: Step) -> Arrays:
        rows, action, start = len(step.kind), {}, 0
        for leaf in spaces.action:
            if leaf.kind is LeafKind.BOX:
                values = self._quantities(leaf, rows)
            else:
                ends = np.cumsum(leaf.choices())
                luck = 1 + self._random.random((rows, ends[-1]))
                if step.mask is not None:
                    luck *= step.mask[:, start : start + ends[-1]]
                picks = [part.argmax(1) for part in np.split(luck, ends[:-1], axis=1)]
                values, start = np.stack(picks, 1) + leaf.bounds()[0], start + ends[-1]
            action[leaf.name] = values.reshape(rows, *leaf.shape).astype(leaf.dtype)
        return action

    def _quantities(self, leaf: Leaf, rows: int) -> Array:
        (low, high), shape = leaf.bounds(), (rows, leaf.size)
        bounded, whole = np.isfinite(low) & np.isfinite(high), leaf.dtype.kind != "f"
        ends = np.where(bounded, low, 0), np.where(bounded, high + whole, 1)
        values = np.where(
            bounded, self._random.uniform(*ends, shape), self._random.normal(size=shape)
        )
        clipped: Array = (np.floor(values) if whole else values).clip(low, high)
        return clipped
