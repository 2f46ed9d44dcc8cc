"""Lets the Python API take classes and functions where a config has their names."""

import inspect
import math
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from rollcast_common.user_code import references


class _Bound(partial[Any]):
    """A partial whose own arguments beat those of the config."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.func(*self.args, *args, **kwargs | self.keywords)


def reference_to(code: object) -> str:
    """A name by which it is found: its real one, if it can be imported."""
    named = code.func if isinstance(code, partial) else code
    module = getattr(named, "__module__", None) or "__main__"
    name = getattr(named, "__name__", type(named).__name__)
    importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is code
    reference = f"{module if importable else '__main__'}:{name.strip('<>')}"
    while references.provided.setdefault(reference, code) is not code:
        reference += "_"
    return reference


def reference_and_kwargs(code: object, positional: bool = True) -> tuple[str, dict[str, Any]]:
    """A name for the code, and those arguments of a `functools.partial` that a config can hold.

    Any others stay bound to the code, which then has to be passed again, as a notebook's class has.

    Args:
        positional: Whether positional arguments may be passed by their names instead.
    """
    if not isinstance(code, partial):
        return reference_to(code), {}
    args, keywords = code.args, dict(code.keywords)
    if args and positional and (names := _names_of(code.func, len(args))):
        args, keywords = (), dict(zip(names, args, strict=True)) | keywords
    plain = {name: value for name, value in keywords.items() if _is_plain(value)}
    rest = {name: value for name, value in keywords.items() if name not in plain}
    return reference_to(_Bound(code.func, *args, **rest) if args or rest else code.func), plain


def _names_of(function: Any, count: int) -> list[str]:
    """Of its first parameters. Empty unless all of them may be passed by name."""
    with suppress(ValueError, TypeError):  # Extension types may have no signature.
        first = list(inspect.signature(function).parameters.values())[:count]
        if len(first) == count and all(p.kind is p.POSITIONAL_OR_KEYWORD for p in first):
            return [parameter.name for parameter in first]
    return []


def _is_plain(value: Any) -> bool:
    """Whether it comes back from JSON as the same value of the same type."""
    if type(value) is list:
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(type(key) is str and _is_plain(inner) for key, inner in value.items())
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str)
