"""Carries Python values among the arguments of the user's code, which a config keeps as JSON.

A tuple, a path and infinity are spelled out. Anything else that JSON would change is only named, as
`{not_stored: NAME}`, and is found by that name among `references.provided`.
"""

import math
import sys
from pathlib import Path
from typing import Any

from rollcast_common.errors import UsageError
from rollcast_common.user_code import references

NOT_STORED, _TUPLE, _PATH, _FLOAT = "not_stored", "as_tuple", "as_path", "as_float"
_STORED: dict[str, Any] = {_TUPLE: tuple, _PATH: Path, _FLOAT: float}


def is_marker(value: Any) -> bool:
    """True for a mapping that stands for one value, and so is never merged with another."""
    return (
        isinstance(value, dict) and len(value) == 1 and next(iter(value)) in (NOT_STORED, *_STORED)
    )


def encode(value: Any, key: str) -> Any:
    """Returns plain data from which `decode` gives the value back. `key` is its place."""
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic):
        value = value.item() if value.dtype.kind in "biufU" else value
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else {_FLOAT: str(value)}
    if type(value) in (list, tuple):
        parts = [encode(inner, f"{key}.{index}") for index, inner in enumerate(value)]
        return parts if type(value) is list else {_TUPLE: parts}
    if type(value) is dict and all(type(name) is str for name in value):
        return {name: encode(inner, f"{key}.{name}") for name, inner in value.items()}
    if isinstance(value, Path):
        return {_PATH: str(value)}
    return {NOT_STORED: references.provide(f"{key} ({type(value).__name__})", value)}


def decode(value: Any) -> Any:
    """Undoes `encode`. It imports and runs nothing."""
    if isinstance(value, list):
        return [decode(inner) for inner in value]
    if not is_marker(value):
        return {k: decode(v) for k, v in value.items()} if isinstance(value, dict) else value
    ((kind, inner),) = value.items()
    if kind != NOT_STORED:
        return _STORED[kind](decode(inner))
    if inner not in references.provided:
        raise UsageError(
            f"{inner} is not stored with the run, so give it again. An object from Python "
            "reaches only the actors that rollcast.train starts."
        )
    return references.provided[inner]


def names_not_stored(value: Any) -> list[str]:
    """Returns the names of the objects that nested arguments refer to."""
    if is_marker(value) and NOT_STORED in value:
        return [str(value[NOT_STORED])]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [name for inner in parts for name in names_not_stored(inner)]


def as_json_had_it(value: Any) -> Any:
    """Returns a list for a tuple and text for a path, so that either compares with the other."""
    if is_marker(value) and NOT_STORED not in value:
        (value,) = value.values()
    if isinstance(value, dict):
        return {key: as_json_had_it(inner) for key, inner in value.items()}
    return [*map(as_json_had_it, value)] if isinstance(value, list) else value
