"""Finds and loads a player: a run, a shared policy, the user's function, or random play."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, TypeAlias

from rollcast.user_objects import objects_of_run, reference_to
from rollcast_actor.envs.batch import AgentGroup
from rollcast_actor.envs.multi_agent.games import Player
from rollcast_actor.rollout.evaluation import ActFn, make_act_fn
from rollcast_actor.rollout.players import PlayerPolicy, PolicyPlayer, RandomPlayer, ScriptedPlayer
from rollcast_actor.rollout.scripted import ScriptedActFn
from rollcast_common.data.contract import Contract
from rollcast_common.data.games import RANDOM
from rollcast_common.data.spaces import Spaces, check_same_spaces
from rollcast_common.errors import UsageError
from rollcast_common.user_code import references
from rollcast_learner.app.trained import Trained, build_trained, fitted_to_env
from rollcast_learner.core.config.self_play import is_script
from rollcast_learner.models.acting import TorchPolicy
from rollcast_learner.storage.finding import find_checkpoint, pick_policy
from rollcast_learner.storage.format import Checkpoint

PlayerSource: TypeAlias = str | os.PathLike[str] | Callable[..., Any]


@dataclass(frozen=True)
class FoundPlayer:
    """All that another process needs to load the very same player."""

    name: str
    checkpoint: Checkpoint | None = None
    objects: dict[str, Any] = field(default_factory=dict)
    """What the caller passed to `rollcast.train` for that run, and was not stored."""
    model: str | None = None
    trust: bool = False

    @classmethod
    def find(
        cls,
        source: PlayerSource,
        best: bool | None = None,
        model: Callable[..., Any] | None = None,
        trust: bool = False,
    ) -> "FoundPlayer":
        if callable(source):
            return cls(reference_to(source))
        name = os.fspath(source)
        if not os.path.isdir(name) and (name == RANDOM or is_script(name)):  # noqa: PTH112
            return cls(name)
        objects = objects_of_run(name)
        # The caller's other functions must not take the names that these have in the config.
        references.provided.update(objects | references.provided)
        checkpoint = find_checkpoint(name, best, with_code=trust)
        return cls(name, checkpoint, objects, reference_to(model) if model else None, trust)

    def load(self) -> dict[str, Trained]:
        """Returns a run's policies, and has its code looked for where the run began."""
        if not self.checkpoint:
            raise UsageError(f"{self.name} is not a run.")
        references.provided.update(self.objects)
        return build_trained(self.name, self.checkpoint, self.model, self.trust)


class LoadedPlayer:
    """Plays all agents of an env, or one side of a game."""

    def __init__(self, found: FoundPlayer, stochastic: bool) -> None:
        self.name, self._stochastic = found.name, stochastic
        self.policies = found.load() if found.checkpoint else {}
        is_function = not (self.policies or self.name == RANDOM)
        self._script = references.resolve(self.name) if is_function else None
        self._runner = cache(self._build_runner)

    def act_fn(self, seed: int, index: int, group: AgentGroup) -> ActFn:
        """Returns how the group with this index acts."""
        if self._script:
            return ScriptedActFn(self.name, self._script, group)
        if not self.policies:
            return partial(RandomPlayer([seed, index]).draw, group.spaces)
        config = next(iter(self.policies.values())).config
        name = config.policy_name(group.agent_type)
        # Without an env, a run cannot have known what its agents are called.
        name = pick_policy(self.policies, name if config.needs_actors else None, "The run", name)
        contract, runner = self._runner(name, group.spaces)
        try:
            check_same_spaces(contract.spaces, group.spaces)
        except UsageError as error:
            hint = "\nIf the run's actors had an --env of their own, give that here too."
            raise UsageError(f"{error}{hint * config.needs_actors}") from None
        noise_seed = [seed + (index << 32)]
        return make_act_fn(runner, contract, group.slots, noise_seed, self._exploration(name))

    def as_side(self, seed: Sequence[int]) -> Player:
        """Returns it as one side of games, whose random choices have this seed."""
        if self._script:
            return ScriptedPlayer(self.name, self._script)
        policies = {
            name: PlayerPolicy(
                each.module.contract, self._exploration(name), partial(self._as_trained, name)
            )
            for name, each in self.policies.items()
        }
        return PolicyPlayer(self.name, policies, seed) if policies else RandomPlayer(seed)

    def _exploration(self, name: str) -> float:
        """A frozen policy is part of the task, so it acts as in training."""
        own = self.policies[name]
        return own.module.training_exploration * (self._stochastic or own.config.is_frozen(name))

    def _as_trained(self, name: str) -> TorchPolicy:
        return self._runner(name, self.policies[name].module.contract.spaces)[1]

    def _build_runner(self, name: str, spaces: Spaces) -> tuple[Contract, TorchPolicy]:
        module = fitted_to_env(self.policies[name], name, spaces)
        return module.contract, TorchPolicy(module)
