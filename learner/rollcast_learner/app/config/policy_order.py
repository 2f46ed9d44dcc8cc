"""Orders `policies` so that the narrowest pattern wins, however their keys were sorted."""

import itertools
import re
import string
from fnmatch import fnmatchcase

from rollcast_common.errors import UsageError
from rollcast_learner.core.config.task import PolicyConfig

_TOKEN = re.compile(r"\[!?\]?[^\]]*\]|.", re.DOTALL)

_Token = frozenset[str] | None
"""The characters that one place of a pattern takes. None stands for `*`."""


def narrowest_first(
    policies: dict[str, PolicyConfig], order_is_lost: bool
) -> dict[str, PolicyConfig]:
    """Returns the policies with `red_0` before `red_*`, and `*` last, since the first match wins.

    Other policies keep their order. If a tool has lost that order, and it matters, this raises.
    """
    patterns = {name: policy.agents or [name] for name, policy in policies.items()}
    before: dict[str, set[str]] = {name: set() for name in policies}
    for one, other in itertools.combinations(policies, 2):
        for ours, theirs in itertools.product(patterns[one], patterns[other]):
            inside, around = _is_inside(ours, theirs), _is_inside(theirs, ours)
            if inside != around:
                before[other if inside else one].add(one if inside else other)
            elif order_is_lost and _overlap(ours, theirs):
                raise _depends_on_order(f"{one} ({ours})", f"{other} ({theirs})")
    ordered: dict[str, PolicyConfig] = {}
    while waiting := [name for name in policies if name not in ordered]:
        ready = [name for name in waiting if before[name] <= ordered.keys()]
        if not ready and order_is_lost:
            raise _depends_on_order(waiting[0], min(before[waiting[0]] - ordered.keys()))
        first = (ready or waiting)[0]
        ordered[first] = policies[first]
    return ordered


def _depends_on_order(one: str, other: str) -> UsageError:
    return UsageError(
        f"An agent could match both of the policies {one} and {other}, and Helm does not keep "
        "their order. List the agents' names, or give patterns that do not overlap."
    )


def _is_inside(inner: str, outer: str) -> bool:
    """True if every name that `inner` matches is matched by `outer`."""
    if not (_has_wildcard(inner) and _has_wildcard(outer)):
        return not _has_wildcard(inner) and fnmatchcase(inner, outer)
    ours, theirs = _tokens(inner, outer), _tokens(outer, inner)
    # (i, j) is reached if the first j tokens of `outer` cover the first i of `inner`.
    reached = {(0, 0)}
    for i, j in itertools.product(range(len(ours) + 1), range(len(theirs))):
        if (i, j) not in reached:
            continue
        if (wide := theirs[j]) is None:
            reached |= {(i, j + 1), (i + 1, j)}
        elif i < len(ours) and (narrow := ours[i]) is not None and narrow <= wide:
            reached.add((i + 1, j + 1))
    return (len(ours), len(theirs)) in reached


def _overlap(one: str, other: str) -> bool:
    """True if some name matches both."""
    end: list[_Token] = [frozenset()]
    ours, theirs = _tokens(one, other) + end, _tokens(other, one) + end
    # (i, j) is reached if some text matches the first i tokens of one and the first j of the other.
    reached = {(0, 0)}
    for (i, left), (j, right) in itertools.product(enumerate(ours), enumerate(theirs)):
        if (i, j) not in reached:
            continue
        if left is None or right is None:
            reached |= {(i + 1, j), (i, j + 1)}
        elif left & right:
            reached.add((i + 1, j + 1))
    return (len(ours) - 1, len(theirs) - 1) in reached


def _has_wildcard(pattern: str) -> bool:
    return any(sign in pattern for sign in "*?[")


def _tokens(pattern: str, other: str) -> list[_Token]:
    alphabet = frozenset(string.printable + pattern + other)
    return [
        None if token == "*" else frozenset(c for c in alphabet if fnmatchcase(c, token))
        for token in _TOKEN.findall(pattern)
    ]
