"""Keeps the secrets among a config's arguments out of messages and logs."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

HIDDEN = "<secret>"

_SECRET_NAME = re.compile(
    r"(api|access|secret|private|licen[cs]e)[_-]?key$|"
    r"(token|secret|password|passwd|passphrase|credentials?|auth|authorization)$",
    re.IGNORECASE,
)
_IN_URL = re.compile(
    r"://(?:[^\s/:@]*:)?([^\s/@]+)@|[?&][\w-]*(?:key|token|secret|password|signature|sig)=([^\s&]+)",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"(\w:/+[^\s/:@]{0,256}:)(?!password@)[^\s@]{1,256}@")
# Hiding a shorter value would garble the numbers and words of every message.
_SHORTEST = 5

_known: frozenset[str] = frozenset()


def is_secret(name: object, value: Any) -> bool:
    """True if an argument's name says that it is a credential, as `api_key` does."""
    if not isinstance(value, str):
        return False
    # `wandb_key: 3f9a...` is a credential, and `reward_key: distance` is not.
    odd_key = str(name).lower().endswith("key") and not re.fullmatch(r"[a-z_/. ]*", value)
    return odd_key or bool(_SECRET_NAME.search(str(name)))


def find_secrets(value: Any, name: object = "") -> Iterator[str]:
    """Yields the credentials in nested settings, found by their names or inside URLs."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from find_secrets(inner, _name_within(name, key))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from find_secrets(inner, name)
    elif is_secret(name, value):
        yield value
    elif isinstance(value, str):
        yield from (password or parameter for password, parameter in _IN_URL.findall(value))


def without_secrets(
    value: Any, stand_in: Callable[[str], Any], path: str = "", name: object = ""
) -> Any:
    """Returns nested settings in which each text with a secret is `stand_in` of its dotted key."""
    if isinstance(value, dict):
        return {
            key: without_secrets(v, stand_in, f"{path}.{key}".lstrip("."), _name_within(name, key))
            for key, v in value.items()
        }
    if isinstance(value, list):
        return [without_secrets(inner, stand_in, path, name) for inner in value]
    holds_one = isinstance(value, str) and (any(find_secrets(value, name)) or hide(value) != value)
    return stand_in(path) if holds_one else value


def _name_within(outer: object, key: object) -> object:
    """All parts of a tuple, or of `credentials`, go by its name. A reference does not."""
    if key in ("from_variable", "not_stored"):
        return key
    return outer if key == "as_tuple" or _SECRET_NAME.search(str(outer)) else key


def remember(secrets: Iterable[str]) -> None:
    """Makes `hide` remove these secrets for as long as this process lives."""
    global _known
    _known |= {secret for secret in secrets if len(secret) >= _SHORTEST}


def known_in(value: Any) -> list[str]:
    """Returns the remembered secrets that occur in nested settings."""
    text = repr(value)
    return sorted(secret for secret in _known if secret in text or repr(secret)[1:-1] in text)


def hide(text: str) -> str:
    """Returns the text without the passwords of URLs, and without any remembered secret."""
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, HIDDEN).replace(repr(secret)[1:-1], HIDDEN)
    return _URL_PASSWORD.sub(rf"\1{HIDDEN}@", text)


def hide_in_output() -> None:
    """Applies `hide` to everything that this process prints from Python from now on."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and not isinstance(stream, _HidingStream):
            setattr(sys, name, _HidingStream(stream))


class _HidingStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(hide(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
