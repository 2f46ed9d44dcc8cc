"""Lets the Python API take classes, functions and config objects where a file has plain data."""

import inspect
import math
import os
import sys
import weakref
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from pydantic import BaseModel

from rollcast_common.errors import UsageError
from rollcast_common.user_code import references, values
from rollcast_common.user_code.callbacks import ACTOR_HOOKS, LEARNER_HOOKS
from rollcast_learner.reporting.summary import Summary


class _Objects(dict[str, Any]):
    """Unlike a plain dict, it can be referred to weakly."""


_objects_by_run = weakref.WeakValueDictionary[str, _Objects]()


class _Bound(partial[Any]):
    """A partial whose own arguments beat those of the config."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.func(*self.args, *args, **kwargs | self.keywords)


def as_settings(value: Any, place: str = "") -> Any:
    """Returns settings as a file would have them, so that they merge key by key.

    Config objects become the mappings that they were made from, and classes become references.
    `place` is the dotted key of the value.
    """
    if isinstance(value, BaseModel):
        keys = value.model_fields_set | ({"name"} & type(value).model_fields.keys())
        return as_settings({key: getattr(value, key) for key in keys}, place)
    if isinstance(value, Mapping):
        prefix = f"{place}." * bool(place)
        return {as_settings(k): _as_setting(f"{prefix}{k}", inner) for k, inner in value.items()}
    if isinstance(value, list | tuple):
        return [as_settings(inner, f"{place}.{index}") for index, inner in enumerate(value)]
    is_callback = any(hasattr(value, hook) for hook in ACTOR_HOOKS + LEARNER_HOOKS)
    return reference_to(value) if callable(value) or is_callback else value


def reference_to(code: object) -> str:
    """Registers the code, and returns a reference to it: its real name, if it can be imported."""
    named = code.func if isinstance(code, partial) else code
    module = getattr(named, "__module__", None) or "__main__"
    name = getattr(named, "__name__", type(named).__name__)
    importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is code
    return references.provide(f"{module if importable else '__main__'}:{name.strip('<>')}", code)


def refuse_built_env(env: object) -> None:
    if isinstance(env, gym.Env | gym.vector.VectorEnv) or hasattr(type(env), "step"):
        raise UsageError("Each actor builds its own envs, so give a function or class that does.")


def keep_objects(summary: Summary) -> None:
    """Remembers what was passed to a run, for as long as the caller holds its summary."""
    if summary.run_dir:
        objects = _objects_by_run[_key(summary)] = _Objects(references.provided)
        weakref.finalize(summary, objects.clear)


def objects_of_run(run: str) -> dict[str, Any]:
    """Returns what was passed to the run of this folder or checkpoint, if that is known."""
    key = _key(run)
    found = _objects_by_run.get(key) or _objects_by_run.get(key.rpartition("/checkpoints/")[0])
    return dict(found or {})


def _key(run: str | os.PathLike[str]) -> str:
    name = os.fspath(run)
    return name.rstrip("/") if "://" in name else Path(name).expanduser().resolve().as_posix()


def reference_and_kwargs(code: object, positional: bool = True) -> tuple[str, dict[str, Any]]:
    """Returns a reference to the code, and the arguments of a `partial` that a config can hold.

    Any others stay bound to the code, which then has to be passed again, as a notebook's class has.

    Args:
        positional: True if positional arguments may be passed by their names instead.
    """
    if not isinstance(code, partial):
        return reference_to(code), {}
    args, keywords = code.args, dict(code.keywords)
    if args and positional and (names := _names_of(code.func, len(args))):
        args, keywords = (), dict(zip(names, args, strict=True)) | keywords
    plain = {name: value for name, value in keywords.items() if _is_plain(value)}
    rest = {name: value for name, value in keywords.items() if name not in plain}
    return reference_to(_Bound(code.func, *args, **rest) if args or rest else code.func), plain


def _as_setting(key: str, value: Any) -> Any:
    """Converts one key's value. User code would get a reference among its arguments as text."""
    name = key.rpartition(".")[2]
    if key == "env.kwargs" and isinstance(value, Mapping):
        return values.encode(dict(value), key)
    if key.startswith("env.kwargs."):
        return values.encode(value, key)
    if name == "kwargs" or ".kwargs." in key:
        return value
    if name in ("wrappers", "callbacks", "transforms") and isinstance(value, list | tuple):
        return [_as_entry(entry, f"{key}.{index}") for index, entry in enumerate(value)]
    section: Any = {"id": value} if key == "env" and isinstance(value, partial) else value
    if key == "env" and isinstance(section, Mapping) and isinstance(section.get("id"), partial):
        reference, kwargs = reference_and_kwargs(section["id"])
        kwargs |= section.get("kwargs") or {}
        return as_settings({**section, "id": reference, "kwargs": kwargs}, key)
    return as_settings(value, key)


def _as_entry(entry: Any, key: str) -> Any:
    """Converts a wrapper, a callback or a transform, with its arguments if it has any."""
    is_pair = isinstance(entry, Mapping) and len(entry) == 1
    code, given = next(iter(entry.items())) if is_pair else (entry, None)
    is_own = not isinstance(code, str) or references.is_reference(code)
    if is_own and isinstance(given, Mapping) and "transforms" not in key:
        given = values.encode(dict(given), key)
    if not isinstance(code, partial):
        return {as_settings(code): given} if is_pair else as_settings(entry)
    reference, kwargs = reference_and_kwargs(code, positional=False)
    return {reference: kwargs | (given or {})}


def _names_of(function: Any, count: int) -> list[str]:
    """Returns the names of the first `count` parameters, or none unless all may be named."""
    with suppress(ValueError, TypeError):  # Extension types may have no signature.
        first = list(inspect.signature(function).parameters.values())[:count]
        if len(first) == count and all(p.kind is p.POSITIONAL_OR_KEYWORD for p in first):
            return [parameter.name for parameter in first]
    return []


def _is_plain(value: Any) -> bool:
    """True if the value comes back from JSON as the same value of the same type."""
    if type(value) is list:
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(type(key) is str and _is_plain(inner) for key, inner in value.items())
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str)
