"""The description from which an actor builds an env: its id, wrappers and policies."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from rollcast_common.errors import SettingError, suggest
from rollcast_common.user_code.references import is_reference

DEFAULT_ENVS = 16
"""The number of envs where timing must not decide it, as under `--sync`."""
MAX_CHOSEN_ENVS = 64
"""The most envs that an actor chooses. More gain little, and make each episode last longer."""

DEFAULT_POLICY = "default"


@dataclass(frozen=True)
class EnvSpec:
    """Says how to build an env. It is made from the `env` section of a config."""

    id: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[Any] = field(default_factory=list)
    max_episode_steps: int | None = None
    vectorize: str = "auto"
    metrics: dict[str, str] = field(default_factory=dict)
    callbacks: list[Any] = field(default_factory=list)
    """The config's callbacks that have a method which runs on an actor."""
    policies: dict[str, list[str]] = field(default_factory=dict)
    """Each policy's patterns for the names of its agents."""
    policy_of: str | None = None
    """A function from an agent's name to its policy's name. It overrides the patterns."""
    self_play: bool = False
    teams: dict[str, list[str]] = field(default_factory=dict)
    """Each team's patterns for the names of its agents, if the config gives them."""
    scripts: dict[str, str] = field(default_factory=dict)
    """The function of each scripted opponent, by its name."""
    critic_inputs: dict[str, dict[str, int]] = field(default_factory=dict)
    """What a multi-agent env adds for each policy's critic, or under "" for that of any other.

    With the key `state`, that is the env's `state()`. With `team`, it is what the agent's teammates
    see and do, in a team of up to that many, or for 0 of as many as there are at first.
    """
    legacy: bool = False
    """True for a run that 0.1.0 began, which resumes under the rules that it was trained with.

    A mask is then accepted even if its order is ambiguous, a key is unknown, or it comes late, and
    `action_masks()` is not called. Returns are reported as Gymnasium's NormalizeReward leaves them.
    An env is not refused because its evaluations or reported returns would be wrong.
    """


def match_policy(patterns: Mapping[str, Sequence[str]], agent: str) -> str | None:
    """Returns the first policy that has a pattern for this agent's name, or None."""
    fitting = (
        policy
        for policy, own in patterns.items()
        if any(agent == pattern or fnmatchcase(agent, pattern) for pattern in own)
    )
    return next(fitting, None)


def policy_of_type(patterns: Mapping[str, Sequence[str]], agent_type: str) -> str:
    """Returns the policy for an agent type that an actor has declared.

    Rollcast's own actor names each type after its policy. Other actors may name it after its
    agents.
    """
    if not agent_type or agent_type in patterns:
        return agent_type or DEFAULT_POLICY
    return match_policy(patterns, agent_type) or agent_type


class Wrapper(NamedTuple):
    """An entry of `env.wrappers`, which the learner checks and the actor applies."""

    name: str
    argument: Any
    """For the user's own wrapper, this is a mapping of keyword arguments."""


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_count(value: Any) -> bool:
    return _is_number(value) and value >= 1 and float(value).is_integer()


def _is_list(value: Any, of: Callable[[Any], bool]) -> bool:
    return isinstance(value, list) and all(map(of, value))


def _is_keys(value: Any) -> bool:
    return bool(value) and _is_list(value, lambda key: isinstance(key, str | int))


def _is_range(value: Any) -> bool:
    return _is_list(value, _is_number) and len(value) == 2 and value[0] < value[1]


def _is_combinations(value: Any) -> bool:
    return bool(value) and _is_list(
        value, lambda one: _is_list(one, lambda b: isinstance(b, str | int))
    )


# Each built-in wrapper has a test of its argument, and an example.
_BUILT_IN_WRAPPERS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "resize": (lambda size: _is_list(size, _is_count) and len(size) == 2, "{resize: [84, 84]}"),
    "grey": (lambda nothing: nothing is None, "grey"),
    "keep": (_is_keys, "{keep: [image, direction]}"),
    "drop": (_is_keys, "{drop: [mission]}"),
    "frame_skip": (_is_count, "{frame_skip: 4}"),
    "frame_stack": (_is_count, "{frame_stack: 4}"),
    "scale_reward": (_is_number, "{scale_reward: 0.01}"),
    "clip_reward": (_is_range, "{clip_reward: [-1, 1]}"),
    "buttons": (_is_combinations, "{buttons: [[], [LEFT], [LEFT, B]]}"),
    "allow_backtracking": (lambda nothing: nothing is None, "allow_backtracking"),
    "horizon": (_is_count, "{horizon: 1000}"),
}
_CHANGE_OBSERVATIONS = ("resize", "grey", "keep", "drop", "frame_skip", "frame_stack")


def parse_wrappers(entries: Iterable[Any]) -> list[Wrapper]:
    """Parses entries, each of which is a name or a mapping from one name to its argument."""
    wrappers: list[Wrapper] = []
    for entry in entries:
        wrapper = _parse(entry)
        stacked = any(earlier.name == "frame_stack" for earlier in wrappers)
        if stacked and (wrapper.name in _CHANGE_OBSERVATIONS or is_reference(wrapper.name)):
            raise SettingError(
                f"{wrapper.name} should come before frame_stack, since frames are stacked only "
                "where the policy runs."
            )
        wrappers.append(wrapper)
    return wrappers


def _parse(entry: Any) -> Wrapper:
    if isinstance(entry, dict) and len(entry) == 1:
        ((name, argument),) = entry.items()
    else:
        name, argument = entry, None
    if not isinstance(name, str):
        raise SettingError(f"a wrapper is a name, or one name and its argument, not {entry!r}.")
    if is_reference(name):
        if not isinstance(argument, dict | None):
            raise SettingError(f"{name} takes a mapping of keyword arguments, not {argument!r}.")
        return Wrapper(name, argument or {})
    if name not in _BUILT_IN_WRAPPERS:
        hint = (
            suggest(name, _BUILT_IN_WRAPPERS)
            or f" There are {', '.join(_BUILT_IN_WRAPPERS)} and module:Class."
        )
        raise SettingError(f"there is no wrapper {name!r}.{hint}")
    fits, example = _BUILT_IN_WRAPPERS[name]
    if not fits(argument):
        raise SettingError(f"{name} is written like {example}, not {entry!r}.")
    return Wrapper(name, argument)
