"""Collects the episodes of an evaluation, and writes them as a Minari dataset."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium as gym
import numpy as np

from rollcast_actor.envs.batch import EnvBatch, Steps
from rollcast_common.data.spaces import Array, Arrays, Spaces
from rollcast_common.data.steps import FIRST, MID, TERMINATED
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError
from rollcast_learner.demonstrations.dataset import Demonstration
from rollcast_learner.demonstrations.minari_dataset import minari_writer


@dataclass
class _Recording:
    observed: list[Arrays] = field(default_factory=list)
    actions: list[Arrays] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)


class EpisodeRecorder:
    """Watches one env, in which each agent's episode becomes an episode of the dataset."""

    def __init__(self, path: Path, envs: EnvBatch, spec: EnvSpec, stack: ExitStack) -> None:
        """The dataset is finished when `stack` closes without an error."""
        self._path, self._envs, self._spec, self._stack = path, envs, spec, stack
        self._open: dict[tuple[int, int], _Recording] = {}
        self._spaces: Spaces | None = None
        self._write: Callable[[Demonstration], None]

    def observe(self, steps: Steps) -> None:
        for index, step in steps.items():
            leaves = self._check_spaces(index).observation
            for row, slot in enumerate(_slots(steps, index)):
                if (kind := step.kind[row]) == FIRST:
                    self._open[index, slot] = _Recording()
                if not (episode := self._open.get((index, slot))):
                    continue
                observed = {leaf.name: step.observation[leaf.name][row].copy() for leaf in leaves}
                mask = {} if step.mask is None else {"mask": step.mask[row].copy()}
                episode.observed.append(observed | mask)
                episode.rewards += [float(step.reward[row])] * int(kind != FIRST)
                if kind > MID:
                    self._finish(self._open.pop((index, slot)), bool(kind == TERMINATED))

    def act(self, steps: Steps, actions: dict[int, Arrays]) -> None:
        for index, own in actions.items():
            leaves = self._envs.groups[index].spaces.action
            for row, slot in enumerate(_slots(steps, index)):
                if episode := self._open.get((index, slot)):
                    episode.actions.append(
                        {leaf.name: own[leaf.name][row].copy() for leaf in leaves}
                    )

    def end_round(self) -> None:
        """Writes the episodes that were cut off."""
        while self._open:
            self._finish(self._open.popitem()[1], terminated=False)

    def _finish(self, episode: _Recording, terminated: bool) -> None:
        if steps := len(episode.rewards):
            arrays = _stacked(episode.observed) | _stacked(episode.actions[:steps])
            self._write(Demonstration(arrays, np.array(episode.rewards), terminated))

    def _check_spaces(self, group: int) -> Spaces:
        spaces = self._envs.groups[group].spaces.without_critic()
        if not self._spaces:
            writer = minari_writer(self._path, spaces, _registered(self._spec))
            self._spaces, self._write = spaces, self._stack.enter_context(writer)
        if spaces != self._spaces:
            raise UsageError(
                f"A dataset has one pair of spaces, and the agents of {self._spec.id} have several."
            )
        return spaces


def _slots(steps: Steps, index: int) -> list[int]:
    step = steps[index]
    return [*range(len(step.kind))] if step.slots is None else step.slots.tolist()


def _stacked(rows: list[Arrays]) -> dict[str, Array]:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def _registered(spec: EnvSpec) -> gym.envs.registration.EnvSpec | None:
    """Returns Gymnasium's description of a plain env. Arguments may be secrets, so it has none."""
    if spec.kwargs or spec.wrappers or spec.max_episode_steps or spec.id not in gym.registry:
        return None
    try:
        gym.registry[spec.id].to_json()
    except (TypeError, ValueError):  # It was registered with a class, or with other objects.
        return None
    return gym.registry[spec.id]
