"""Reads and writes Minari datasets, through Minari's own library."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast_common.data.gym_spaces import ACTION_MASK, find_leaves
from rollcast_common.data.spaces import Spaces, child_name, key_path, nest
from rollcast_common.errors import RollcastError, UsageError, missing_extra
from rollcast_learner.demonstrations.dataset import Demonstration, damaged
from rollcast_learner.models.custom import gymnasium_space

METADATA = "metadata.json"


def import_minari() -> Any:
    try:
        import h5py  # noqa: F401
        import minari
    except ImportError:
        raise missing_extra("A Minari dataset", "minari", "minari") from None
    return minari


class MinariEpisodes:
    def __init__(self, data: Path, name: str) -> None:
        """`data` is the folder that holds the dataset's metadata."""
        minari, self.name = import_minari(), name
        with self._reading():
            metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(data)
            # Minari would find them by building the env, with code that the file names.
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise UsageError(f"{name} does not state its spaces. Save it with a newer Minari.")
            self._dataset = dataset = minari.MinariDataset(data)
            self.episodes, self.steps = int(dataset.total_episodes), int(dataset.total_steps)
            observed = list(find_leaves(dataset.observation_space, "observation"))
            acted = list(find_leaves(dataset.action_space, "action"))
            if not self.steps:
                raise UsageError(f"{name} has no steps.")
            masked = self._masks(dataset[0]) is not None
        mask = child_name("observation", ACTION_MASK)
        self._observed = [
            each for each in observed if not f"{each[0].name}/".startswith(f"{mask}/")
        ]
        self._acted = acted
        leaves = (tuple(leaf for leaf, _ in each) for each in (self._observed, acted))
        self.spaces = Spaces(next(leaves), next(leaves))
        self.spaces = replace(self.spaces, masked=masked and any(x.choices() for x, _ in acted))

    @property
    def env(self) -> dict[str, Any]:
        """The `env` section for a plain registered env that it was recorded in, or else {}."""
        spec = self._dataset.env_spec
        known = spec and spec.id in gym.registry and not spec.additional_wrappers
        if not known:
            return {}
        is_usual = spec.max_episode_steps == gym.registry[spec.id].max_episode_steps
        limit = {} if is_usual else {"max_episode_steps": spec.max_episode_steps}
        return {"id": spec.id, "kwargs": spec.kwargs, **limit}

    def read(self, index: int) -> Demonstration:
        with self._reading():
            episode, arrays = self._dataset[index], {}
            for whole, leaves in (
                (episode.observations, self._observed),
                (episode.actions, self._acted),
            ):
                for leaf, keys in leaves:
                    part = whole
                    for key in keys:
                        part = part[key]
                    arrays[leaf.name] = np.asarray(part)
            rewards = np.asarray(episode.rewards, np.float64)
            if self.spaces.mask and (masks := self._masks(episode)) is not None:
                arrays["mask"] = np.reshape(masks, (len(rewards) + 1, *self.spaces.mask.shape)) > 0
            return Demonstration(arrays, rewards, bool(np.any(episode.terminations[-1:])))

    @staticmethod
    def _masks(episode: Any) -> Any:
        """Returns the episode's action masks, if it has flat ones."""
        for place in (episode.observations, episode.infos):
            if isinstance(place, dict) and isinstance(place.get(ACTION_MASK), np.ndarray):
                return place[ACTION_MASK]
        return None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except RollcastError:
            raise
        except ImportError as error:
            raise UsageError(f"Minari cannot read {self.name}: {error}") from None
        except Exception as error:  # Each format's library has errors of its own.
            raise damaged(self.name, repr(error)) from None


def check_destination(path: Path) -> None:
    import_minari()
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise UsageError(f"{path} exists. Record to a new folder.")


@contextmanager
def minari_writer(
    path: Path, spaces: Spaces, env: gym.envs.registration.EnvSpec | None
) -> Iterator[Callable[[Demonstration], None]]:
    """Yields a function that adds an episode. The dataset appears at `path` once it is whole."""
    minari = import_minari()
    keys = (key for leaf in spaces.observation + spaces.action for key in key_path(leaf.name))
    if slashed := next((key for key in keys if "/" in str(key)), None):
        raise UsageError(f"Minari cannot store the key {slashed!r}. Rename it without a slash.")
    frames = [replace(leaf, stack=0) for leaf in spaces.observation]

    def add(episode: Demonstration) -> None:
        arrays, last = episode.arrays, np.arange(len(episode.rewards))[::-1] == 0
        buffer = minari.data_collector.EpisodeBuffer(
            observations=nest({leaf.name: arrays[leaf.name] for leaf in frames}),
            actions=nest({leaf.name: arrays[leaf.name] for leaf in spaces.action}),
            rewards=episode.rewards,
            terminations=last & episode.terminated,
            truncations=last & (not episode.terminated),
            infos={ACTION_MASK: arrays["mask"]} if "mask" in arrays else {},
        )
        storage.update_episodes([buffer])

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{path.name}-", dir=path.parent) as scratch:
            (folder := Path(scratch, "dataset")).mkdir()
            both = gymnasium_space(frames), gymnasium_space(spaces.action)
            # JPEG would change the pixels that the actions were chosen for.
            storage = minari.dataset.minari_storage.MinariStorage.new(
                folder / "data", *both, env, jpeg_encoding=False
            )
            name = re.sub(r"-v\d+$", "", re.sub(r"[^\w-]", "-", path.name))
            storage.update_metadata(
                {"dataset_id": f"{name}-v0", "minari_version": minari.__version__}
            )
            yield add
            folder.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror or error}.") from None
