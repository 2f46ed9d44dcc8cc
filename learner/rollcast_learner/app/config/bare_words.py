"""Decides what an unquoted `no`, `off`, `yes`, `on` or `None` means among a config's arguments."""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gymnasium as gym

from rollcast_common.envs import unity
from rollcast_common.logs import log
from rollcast_common.user_code import references
from rollcast_learner.core.config.yaml_text import BARE_WORDS, BareWord, KeyPath


def resolve_bare_words(values: dict[str, Any], whole: dict[str, Any], stored: Any = None) -> Any:
    """Returns `values`, with each bare word replaced by true, false, null or plain text.

    Args:
        values: Some or all of the merged settings in `whole`, which names the code that they go to.
        stored: The settings of the run that is resumed. What it got as text stays text.
    """

    def resolve(value: Any, keys: KeyPath) -> Any:
        if isinstance(value, dict):
            return {_text(key): resolve(inner, (*keys, key)) for key, inner in value.items()}
        if isinstance(value, list):
            return [resolve(inner, (*keys, index)) for index, inner in enumerate(value)]
        if not isinstance(value, BareWord):
            return value
        meaning = _meaning(str(value), keys, whole)
        if meaning != value and _at(stored, keys) == value:
            log.warning(
                "%s stays the text %r, with which the run was trained. To change it, write %s.",
                ".".join(map(str, keys)),
                str(value),
                {None: "null", True: "true", False: "false"}[meaning],
            )
            return str(value)
        return meaning

    return resolve(values, ())


def _meaning(word: str, keys: KeyPath, whole: dict[str, Any]) -> Any:
    """Returns what the word means at these keys, by the signature of the code that gets it."""
    match keys:
        case ("env", "kwargs", name, *_):
            code = _at(whole, ("env", "id"))
        case ("env", "wrappers", _, code, name, *_) | ("callbacks", _, code, name, *_):
            pass
        case ("model", "kwargs", name, *_) | ("policies", _, "model", "kwargs", name, *_):
            sections = keys[: keys.index("model") + 1], ("model",)
            named = (_at(whole, (*s, key)) for s in sections for key in ("custom", "encoder"))
            code = next(filter(None, named), None)
        case ("algo", "transforms", *entry) | ("policies", _, "algo", "transforms", *entry):
            # A single entry needs no list around it, and so has no index.
            code, name, *_ = *(key for key in entry if isinstance(key, str)), "", ""
        case ("curricula", _, "parameters", name, *_):
            code = None
        case _:  # A typed key reads its own text.
            return None if word == "None" and isinstance(keys[-1], str) else word
    takes_text = isinstance(code, str) and _takes_text(code.strip(), str(name), word)
    return word if takes_text else BARE_WORDS[word]


def _takes_text(reference: str, name: str, word: str) -> bool:
    """True if the parameter's annotation, or else its default, says that the word is text."""
    if unity.is_unity(reference):
        return name == "args"
    parameter = next((found[name] for found in _signatures(reference) if name in found), None)
    if parameter is None or (name == "render_mode" and word == "None"):
        return False
    if parameter.annotation is parameter.empty:
        return isinstance(parameter.default, str)
    written = str(parameter.annotation)
    if re.search(rf"""Literal\[.*['"]{word}['"]""", written):
        return True
    types = set(re.findall(r"\w+", re.sub(r"(ict|apping)\[str,", "[", written)))
    if word == "None" and (parameter.default is None or types & {"None", "NoneType", "Optional"}):
        return False
    return "str" in types and not types & {"bool", "Any"}


def _signatures(reference: str) -> Iterator[dict[str, inspect.Parameter]]:
    """Yields the parameters of the code and of its base classes, if it can be imported here."""
    # A learner need not have the env's code or its packages. An actor will report any fault.
    with suppress(Exception):
        code = _load(reference)
        for each in inspect.getmro(code) if inspect.isclass(code) else [code]:
            yield dict(inspect.signature(each).parameters)


def _load(reference: str) -> Any:
    module, _, name = reference.rpartition(":")
    registered = not module or re.search(r"-v\d+$", name)
    if module and registered:
        references.load_module(module)
    entry = gym.registry[name].entry_point if registered else reference
    return references.resolve(entry) if isinstance(entry, str) else entry


def _at(values: Any, keys: KeyPath) -> Any:
    """Returns the nested value at these keys, or None."""
    with suppress(LookupError, TypeError):
        for key in keys:
            values = values[key]
        return values
    return None


def _text(key: Any) -> Any:
    return str(key) if isinstance(key, BareWord) else key
