"""Calls the user's class or factory, with what its parameters ask for besides `env.kwargs`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registered

ENV_INDEX = "env_index"
_CONFIG_NAMES = ("config", "env_config", "env_context", "cfg", "context")


class EnvContext(dict[str, Any]):
    """The arguments of an env that was written for RLlib. Each env counts as a worker."""

    remote, vector_index = False, 0

    def __init__(self, arguments: Mapping[str, Any], index: int) -> None:
        super().__init__(arguments)
        self.worker_index = index + 1


def parameters_of(source: Registered | Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    creator: Any = source.entry_point if isinstance(source, Registered) else source
    if isinstance(creator, str):
        creator = gym.envs.registration.load_env_creator(creator)
    try:
        return inspect.signature(creator).parameters
    except (ValueError, TypeError):  # Built-in and extension types may have no signature.
        return {}


def takes(function: Registered | Callable[..., Any], name: str, or_any: bool = False) -> bool:
    """True if the function has this parameter, or, with `or_any`, takes any keyword."""
    parameters = parameters_of(function)
    return name in parameters or (
        or_any and any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    )


def uses_index(source: Registered | Callable[..., Any], kwargs: Mapping[str, Any]) -> bool:
    """True if the env is told its index."""
    named = ENV_INDEX in parameters_of(source) and ENV_INDEX not in kwargs
    return named or _config_parameter(source, kwargs) is not None


def arguments_for(
    source: Registered | Callable[..., Any], kwargs: dict[str, Any], index: int
) -> dict[str, Any]:
    """Returns the keyword arguments for the env that has this index in the fleet."""
    parameters = parameters_of(source)
    kwargs = ({ENV_INDEX: index} if ENV_INDEX in parameters else {}) | kwargs
    if not (config := _config_parameter(source, kwargs)):
        return kwargs
    own = {name: value for name, value in kwargs.items() if name in parameters}
    return own | {config: EnvContext({k: v for k, v in kwargs.items() if k not in own}, index)}


def _config_parameter(
    source: Registered | Callable[..., Any], kwargs: Mapping[str, Any]
) -> str | None:
    """Returns the name of a first parameter that takes all arguments as one mapping, or None."""
    parameters = parameters_of(source)
    given = {**source.kwargs, **kwargs} if isinstance(source, Registered) else kwargs
    first = next(iter(parameters.values()), None)
    if first is None or first.name not in _CONFIG_NAMES or first.name in given:
        return None
    # With a default, it is taken to be RLlib's only if the arguments have nowhere else to go.
    others = parameters.keys() - {first.name, "render_mode", ENV_INDEX}
    homeless = not others and any(name not in parameters for name in given)
    return first.name if first.default is first.empty or homeless else None
