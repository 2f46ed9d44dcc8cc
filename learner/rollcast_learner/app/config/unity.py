"""The defaults and checks that a config gets if its env is a Unity build or the Editor."""

from rollcast_common.envs import unity
from rollcast_common.errors import UsageError
from rollcast_common.user_code.values import decode
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.config.arguments import read_variables


def apply_unity_defaults(config: Config) -> Config:
    """Fills in the defaults that differ, and refuses now what would otherwise fail mid-run."""
    if not unity.is_unity(config.env.id):
        return config
    unity.UnitySettings.from_kwargs(decode(read_variables(config.env.kwargs)))
    for curriculum in config.curricula.values():
        for lesson in range(curriculum.last_lesson + 1):
            for name, value in curriculum.values(lesson).items():
                unity.check_parameter(name, value)
    # A scene holds many agents, and a player is a process of its own.
    return config if config.envs else config.model_copy(update={"envs": 1})


def for_one_editor(config: Config) -> Config:
    """Returns the config with a single local actor, since the Editor plays for only one."""
    wanted = {
        "--envs 1": config.envs_per_actor > 1,
        "--actors 1": (config.actors or 1) > 1,
        "no eval.every_steps or eval.every_seconds": config.eval.enabled,
    }
    if unmet := [words for words, broken in wanted.items() if broken]:
        raise UsageError(
            f"The Unity Editor plays one scene for one actor. Give {' and '.join(unmet)}, or train "
            "on a build, as unity:PATH."
        )
    return config.model_copy(update={"actors": 1})
