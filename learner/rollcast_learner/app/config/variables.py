"""`{from_variable: NAME}` among a config's arguments, which stands for an environment variable.

The config keeps the reference. The value is read only where it is used, so it is never stored.
"""

import dataclasses
import os
from typing import TYPE_CHECKING, Any

from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError, redaction

if TYPE_CHECKING:
    from rollcast_learner.app.config.root import Config

FROM_VARIABLE = "from_variable"


def read_variables(value: Any) -> Any:
    """Nested arguments, with each reference replaced by the text of its variable."""
    if isinstance(value, list):
        return [read_variables(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    if value.keys() != {FROM_VARIABLE}:
        return {key: read_variables(inner) for key, inner in value.items()}
    name = value[FROM_VARIABLE]
    if not (isinstance(name, str) and name.isidentifier()):
        # It is not quoted, since a shell may have put the secret itself there.
        raise UsageError(f"{FROM_VARIABLE} takes the name of an environment variable, without $.")
    if name not in os.environ:
        raise UsageError(f"The config refers to the environment variable {name}, which is not set.")
    redaction.remember([os.environ[name]])
    return os.environ[name]


def check_variables(config: "Config") -> None:
    """Raises `UsageError` for a variable that is not set, before anything has been started."""
    models = [config.model.kwargs, *(policy.model for policy in config.policies.values())]
    read_variables([config.env.kwargs, config.env.wrappers, config.callbacks, *models])


def with_variables(spec: EnvSpec) -> EnvSpec:
    """The spec from which an env is built. It must not find its way back into the config."""
    return dataclasses.replace(
        spec,
        kwargs=read_variables(spec.kwargs),
        wrappers=read_variables(spec.wrappers),
        callbacks=read_variables(spec.callbacks),
    )
