"""The arguments that a config passes to the user's own code, which may hold secrets.

`{from_variable: NAME}` among them stands for an environment variable. The config keeps that
reference, and the value is read only where it is used, so that it is never stored.
"""

import dataclasses
import os
from typing import Any

from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError, redaction
from rollcast_common.user_code.references import is_reference

FROM_VARIABLE = "from_variable"


def holds_arguments(values: Any) -> bool:
    """True if nested settings have `kwargs`, or arguments for a wrapper or a callback."""
    if isinstance(values, list):
        return any(map(holds_arguments, values))
    return isinstance(values, dict) and any(
        bool(inner) if key == "kwargs" or is_reference(str(key)) else holds_arguments(inner)
        for key, inner in values.items()
    )


def without_arguments(env: dict[str, Any]) -> dict[str, Any]:
    """Returns an `env` section's id and wrappers, without any argument that may be a secret."""
    wrappers = [next(iter(entry)) if holds_arguments(entry) else entry for entry in env["wrappers"]]
    return {"id": env["id"], "wrappers": wrappers}


def read_variables(value: Any) -> Any:
    """Returns nested arguments, with each reference replaced by the text of its variable."""
    if isinstance(value, list):
        return [read_variables(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    if value.keys() != {FROM_VARIABLE}:
        return {key: read_variables(inner) for key, inner in value.items()}
    name = value[FROM_VARIABLE]
    if not (isinstance(name, str) and name.isidentifier()):
        # The message leaves out the name, since a shell may have put the secret itself there.
        raise UsageError(f"{FROM_VARIABLE} takes the name of an environment variable, without $.")
    if name not in os.environ:
        raise UsageError(f"The config refers to the environment variable {name}, which is not set.")
    redaction.remember([os.environ[name]])
    return os.environ[name]


def with_variables(spec: EnvSpec) -> EnvSpec:
    """Returns the spec with its variables' values. The result must never be stored."""
    return dataclasses.replace(
        spec,
        kwargs=read_variables(spec.kwargs),
        wrappers=read_variables(spec.wrappers),
        callbacks=read_variables(spec.callbacks),
    )
