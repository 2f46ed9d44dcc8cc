"""Lets the user's function act for a group in place of a policy, as in `rollcast eval`."""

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


class ScriptedActFn:
    """Calls the function with each observation. A class is built anew for each episode."""

    def __init__(self, name: str, script: Any, group: AgentGroup) -> None:
        if not callable(script):
            raise UsageError(f"{name} should be a function from an observation to an action.")
        self._name, self._script, self._group = name, script, group
        self._running: dict[int, Any] = {}
        function = script.__call__ if inspect.isclass(script) else script
        self._keywords = inspect.signature(function).parameters.keys() & {"agent", "info", "env"}

    def __call__(self, step: Step) -> Arrays:
        leaves, rows = self._group.spaces.action, len(step.kind)
        actions = {leaf.name: leaf.zeros(rows) for leaf in leaves}
        for row, slot in enumerate(range(rows) if step.slots is None else step.slots.tolist()):
            if step.kind[row] > MID:  # Nobody acts on an episode's last observation.
                continue
            with wrap_user_errors(f"{self._name} failed"):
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
        group, choose = self._group, self._script
        if inspect.isclass(choose):
            if step.kind[row] == FIRST:
                self._running[slot] = choose()
            choose = self._running[slot]
        leaves = {}
        for leaf in group.spaces.without_critic().observation:
            value = step.observation[leaf.name][row].copy()
            leaves[leaf.name] = (
                int(value) if leaf.kind is LeafKind.DISCRETE and not leaf.shape else value
            )
        observation = nest(leaves)
        if step.mask is not None and group.mask_in_observation:
            observation[ACTION_MASK] = step.mask[row].astype("int8")
        known: dict[str, Callable[[int], Any]] = {
            "agent": group.agent,
            "env": group.env,
            "info": partial(group.info, last=False),
        }
        return choose(observation, **{key: known[key](slot) for key in self._keywords})
