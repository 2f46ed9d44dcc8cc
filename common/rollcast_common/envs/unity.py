"""The ids, kwargs, parameters and space keys of Unity envs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError, suggest

EDITOR = "unity:"
"""The env id of the Unity Editor. A build's id is this prefix and the build's path."""

CONTINUOUS, DISCRETE = "continuous", "discrete"
"""The keys of an action."""

REAL_SPEED = {
    "no_graphics": False,
    "time_scale": 1,
    **dict.fromkeys(("width", "height", "target_frame_rate", "capture_frame_rate")),
}
"""The kwargs that override a run's own when a person watches the env."""

_LARGEST_INT, _LARGEST_FLOAT = 2**31 - 1, 3.4e38
_WHOLE = {
    "base_port": (1, 65535),
    "width": (1, _LARGEST_INT),
    "height": (1, _LARGEST_INT),
    "quality_level": (0, _LARGEST_INT),
    "target_frame_rate": (-1, _LARGEST_INT),
    "capture_frame_rate": (0, _LARGEST_INT),
    "num_areas": (1, _LARGEST_INT),
}


def is_unity(env: str | None) -> bool:
    return (env or "").startswith(EDITOR)


def with_env(spec: EnvSpec, env: str) -> EnvSpec:
    """Returns the spec with another env id. The Editor does not keep a build's `base_port`."""
    to_editor = env == EDITOR and spec.id != EDITOR
    kwargs = {k: v for k, v in spec.kwargs.items() if not (to_editor and k == "base_port")}
    return replace(spec, id=env, kwargs=kwargs)


def sensor_key(index: int) -> str:
    """Returns a sensor's key in an observation, which also names its input in an export."""
    return f"obs_{index}"


@dataclass(frozen=True, kw_only=True)
class UnitySettings:
    """The `env.kwargs` of a Unity env. A default of None depends on the other settings."""

    base_port: int | None = None
    no_graphics: bool = False
    time_scale: float = 20
    width: int | None = None
    height: int | None = None
    quality_level: int = 5
    target_frame_rate: int | None = None
    capture_frame_rate: int | None = None
    args: tuple[str, ...] = ()
    num_areas: int = 1
    timeout_seconds: float | None = None

    @classmethod
    def from_kwargs(cls, kwargs: Mapping[str, Any]) -> "UnitySettings":
        """Raises one `UsageError` that lists every problem. Null stands for the default."""
        known, values, problems = [field.name for field in fields(cls)], {}, []
        for key, value in kwargs.items():
            if key not in known:
                hint = suggest(key, known) or f" It takes {', '.join(known)}."
                problems.append(f"A Unity env has no env.kwargs.{key}.{hint}")
            elif value is not None:
                try:
                    values[key] = _read(key, value)
                except ValueError as wanted:
                    problems.append(f"env.kwargs.{key} should be {wanted}, not {value!r}.")
        if problems:
            raise UsageError("\n  ".join(problems))
        return cls(**values)


def check_parameter(name: str, value: Any) -> None:
    """Raises `UsageError` unless Unity can take this constant or sampler of a lesson."""
    if not name.isascii():
        raise UsageError(f"Unity takes only ASCII names of parameters, so rename {name!r}.")
    if not _all_floats(list(value.values()) if isinstance(value, dict) else [value], value):
        raise UsageError(
            f"Unity's environment parameters are 32-bit floats, but a lesson sets {name} to "
            f"{value!r}. Give a number or a sampler, and let the scene look up what it stands for."
        )


def _all_floats(values: Sequence[Any], given: Any) -> bool:
    """True if all values fit a 32-bit float. Only a sampler may hold nested lists."""
    return all(
        _all_floats(value, given)
        if isinstance(value, list | tuple) and isinstance(given, dict)
        else isinstance(value, int | float) and abs(value) <= _LARGEST_FLOAT
        for value in values
    )


def _read(key: str, value: Any) -> Any:
    """Returns a setting's value, or raises `ValueError` with what it should have been."""
    number = value if type(value) in (int, float) else math.nan
    if key == "no_graphics":
        if not isinstance(value, bool):
            raise ValueError("true or false")
        return value
    if key == "args":
        if not isinstance(value, list | tuple) or {*map(type, value)} - {str, int, float}:
            raise ValueError("a list of words, such as [--level, 3]")
        return tuple(map(str, value))
    if key in _WHOLE:
        least, most = _WHOLE[key]
        if not (least <= number <= most and number == int(number)):
            raise ValueError(f"a whole number from {least} to {most}")
        return int(number)
    if not 0 < number <= _LARGEST_FLOAT:
        raise ValueError("a number above 0")
    return float(number)
