"""Calls the user's own function to act, as an opponent or in `rollcast eval`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from rollcast_actor.envs.batch import AgentGroup
from rollcast_actor.envs.spaces import read_leaf
from rollcast_common.data.gym_spaces import ACTION_MASK
from rollcast_common.data.spaces import Arrays, LeafKind, key_path, nest
from rollcast_common.data.steps import FIRST, MID, Step
from rollcast_common.errors import BadValueError, UsageError, wrap_user_errors


class UserScript:
    """A function from an observation to an action, or a class that is built for each episode."""

    def __init__(self, name: str, script: Any) -> None:
        if not callable(script):
            raise UsageError(f"{name} should be a function from an observation to an action.")
        self.name, self._script = name, script
        self._running: dict[tuple[AgentGroup, int], Any] = {}
        function = script.__call__ if inspect.isclass(script) else script
        self._keywords = inspect.signature(function).parameters.keys() & {"agent", "info", "env"}

    def choose(self, observation: Any, group: AgentGroup, slot: int, first: bool) -> Any:
        choose = self._script
        if inspect.isclass(choose):
            if first:
                self._running[group, slot] = choose()
            choose = self._running[group, slot]
        known: dict[str, Callable[[int], Any]] = {
            "agent": group.agent,
            "env": group.env,
            "info": partial(group.info, last=False),
        }
        return choose(observation, **{key: known[key](slot) for key in self._keywords})


class ScriptedActFn:
    """Has the user's script act for a whole group, in place of a policy."""

    def __init__(self, name: str, script: Any, group: AgentGroup) -> None:
        self._script, self._group = UserScript(name, script), group

    def __call__(self, step: Step) -> Arrays:
        leaves, rows = self._group.spaces.action, len(step.kind)
        actions = {leaf.name: leaf.zeros(rows) for leaf in leaves}
        for row, slot in enumerate(range(rows) if step.slots is None else step.slots.tolist()):
            if step.kind[row] > MID:  # Nobody acts on an episode's last observation.
                continue
            with wrap_user_errors(f"{self._script.name} failed"):
                chosen = self._choose(step, row, slot)
                for leaf in leaves:
                    action = read_leaf(chosen, leaf, tuple(key_path(leaf.name)))
                    (low, high), flat = leaf.bounds(), action.ravel()
                    inside = (low <= flat) & (flat <= high) if leaf.choices() else flat == flat
                    if not inside.all():
                        raise BadValueError(f"it chose {action!s:.60}, and the env takes {leaf}")
                    actions[leaf.name][row] = action
        return actions

    def _choose(self, step: Step, row: int, slot: int) -> Any:
        group, leaves = self._group, {}
        for leaf in group.spaces.without_critic().observation:
            value = step.observation[leaf.name][row].copy()
            leaves[leaf.name] = (
                int(value) if leaf.kind is LeafKind.DISCRETE and not leaf.shape else value
            )
        observation = nest(leaves)
        if step.mask is not None and group.mask_in_observation:
            observation[ACTION_MASK] = step.mask[row].astype("int8")
        return self._script.choose(observation, group, slot, step.kind[row] == FIRST)
