"""The `env.wrappers` list. The learner checks it, and the actor applies it."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from rollcast_common.errors import UsageError, suggest
from rollcast_common.user_code.references import is_reference


class Wrapper(NamedTuple):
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
BUILT_IN: dict[str, tuple[Callable[[Any], bool], str]] = {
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
            raise UsageError(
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
        raise UsageError(f"a wrapper is a name, or one name and its argument, not {entry!r}.")
    if is_reference(name):
        if not isinstance(argument, dict | None):
            raise UsageError(f"{name} takes a mapping of keyword arguments, not {argument!r}.")
        return Wrapper(name, argument or {})
    if name not in BUILT_IN:
        hint = suggest(name, BUILT_IN) or f" There are {', '.join(BUILT_IN)} and module:Class."
        raise UsageError(f"there is no wrapper {name!r}.{hint}")
    fits, example = BUILT_IN[name]
    if not fits(argument):
        raise UsageError(f"{name} is written like {example}, not {entry!r}.")
    return Wrapper(name, argument)
