"""What a run without actors takes from its demonstrations: the spaces, and perhaps the env."""

from dataclasses import replace

from rollcast_common.data.spaces import Spaces
from rollcast_common.envs.spec import DEFAULT_POLICY, parse_wrappers
from rollcast_common.errors import UsageError
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.config.env import EnvConfig
from rollcast_learner.demonstrations.dataset import Dataset
from rollcast_learner.demonstrations.finding import open_datasets
from rollcast_learner.demonstrations.minari_dataset import MinariEpisodes
from rollcast_learner.training.imitation import demonstrations_of


def offline_policies(config: Config) -> list[str]:
    return [name for name in config.policies if not config.is_frozen(name)] or [DEFAULT_POLICY]


def recorded_env(config: Config) -> EnvConfig:
    """Returns the config's `env` section, with the env that the dataset names, for `eval`."""
    dataset = _first_dataset(config.for_policy(offline_policies(config)[0]))
    recorded = dataset.env if isinstance(dataset, MinariEpisodes) else {}
    if not recorded and config.eval.enabled:
        raise UsageError(f"{dataset.name} names no env to evaluate in. Give --env.")
    given = config.env.model_dump(exclude_unset=True)
    kwargs = recorded.get("kwargs", {}) | config.env.kwargs
    return EnvConfig.model_validate(
        recorded | given | {"id": recorded.get("id")} | {"kwargs": kwargs}
    )


def recorded_spaces(config: Config) -> Spaces:
    """Returns the dataset's spaces, with the frames that the config stacks."""
    spaces, wrappers = _first_dataset(config).spaces, parse_wrappers(config.env.wrappers)
    frames = next((int(each.argument) for each in wrappers if each.name == "frame_stack"), 0)
    return replace(spaces, observation=tuple(replace(x, stack=frames) for x in spaces.observation))


def _first_dataset(config: Config) -> Dataset:
    demonstrations = demonstrations_of(config)
    assert demonstrations
    return open_datasets(demonstrations.path[:1])[0]
