"""How every command reads its flags. It is argparse, so that `--help` has nothing to import."""

import argparse
import contextlib
import math
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from rollcast_common.errors import UsageError, suggest

Reader: TypeAlias = Callable[[str], Any]
"""Raises `argparse.ArgumentTypeError` with what the text should be."""

_SWITCHED = dict.fromkeys(("1", "true", "yes", "on"), True)
_SWITCHED |= dict.fromkeys(("0", "false", "no", "off"), False)


def variable_for(flag: str) -> str:
    return f"ROLLCAST_{flag.upper().replace('-', '_')}"


def whole(least: int, most: float = math.inf) -> Reader:
    def read(text: str) -> int:
        with contextlib.suppress(ValueError):
            if least <= (number := float(text)) <= most and number.is_integer():
                return int(number)
        end = "up" if most == math.inf else f"to {most:,}"
        raise argparse.ArgumentTypeError(f"should be a whole number from {least} {end}")

    return read


def seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if (number := float(text)) > 0:
            return number
    raise argparse.ArgumentTypeError("should be a number above 0, or inf")


def path(text: str) -> Path:
    """Absolute, so that it still holds after a change of directory."""
    return Path(text).expanduser().absolute()


def _on_or_off(text: str) -> bool:
    if text.lower() not in _SWITCHED:
        raise argparse.ArgumentTypeError("should be true or false")
    return _SWITCHED[text.lower()]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.removeprefix('argument ')}. See `{self.prog} --help`.")


class Flags:
    """One command's. A mistake is a `UsageError`."""

    def __init__(self, command: str, usage: str, about: str, epilog: str | None = None) -> None:
        """`about` and `epilog` are shown with the lines that they have."""
        self._parser = _Parser(
            command,
            f"{command} {usage}",
            about,
            epilog,
            formatter_class=partial(argparse.RawDescriptionHelpFormatter, max_help_position=30),
            allow_abbrev=False,
        )
        self._group: Any = self._parser
        self._takes_value: dict[str, bool] = {"--help": False, "-h": False}
        self._readers: dict[str, Reader] = {}
        self._defaults: dict[str, Any] = {}
        self._variables: set[str] = set()
        self._required: set[str] = set()

    def heading(self, title: str) -> None:
        """For the flags that are added after it."""
        self._group = self._parser.add_argument_group(title)

    def argument(self, name: str, text: str, read: Reader = str, count: str | None = None) -> None:
        """`count` is `?` for one or none, and `+` for several."""
        self._parser.add_argument(name, metavar=name.upper(), help=text, type=read, nargs=count)

    def option(
        self,
        flag: str,
        metavar: str,
        text: str,
        read: Reader = str,
        default: Any = None,
        *,
        required: bool = False,
        variable: bool = False,
    ) -> None:
        """With `variable`, `ROLLCAST_<FLAG>` in the environment stands in for it."""
        if default is not None:
            text += (
                f" (default: {default:g})" if type(default) is float else f" (default: {default})"
            )
        self._group.add_argument(f"--{flag}", dest=flag, metavar=metavar, help=text)
        self._add(flag, read, default, variable, takes_value=True)
        if required:
            self._required.add(flag)

    def repeated(self, flag: str, metavar: str, text: str, *aliases: str) -> None:
        """An option that may be given many times, for a list of its texts."""
        names = [f"--{name}" for name in (flag, *aliases)]
        self._group.add_argument(*names, metavar=metavar, help=text, action="append", default=[])
        self._takes_value |= dict.fromkeys(names, True)

    def switch(self, flag: str, text: str, *, variable: bool = False) -> None:
        self._group.add_argument(
            f"--{flag}", dest=flag, help=text, action="store_const", const="on"
        )
        self._add(flag, _on_or_off, False, variable, takes_value=False)

    def parse(self, words: Sequence[str] | None = None) -> dict[str, Any]:
        """The values by name, with `_` for each `-`. For `--help`, it prints and exits."""
        words = self._joined(sys.argv[1:] if words is None else words)
        given = vars(self._parser.parse_intermixed_args(words))
        for flag in self._readers:
            given[flag] = self._read(flag, given[flag])
        return {name.replace("-", "_"): value for name, value in given.items()}

    def _add(
        self, flag: str, read: Reader, default: Any, variable: bool, takes_value: bool
    ) -> None:
        self._readers[flag], self._defaults[flag] = read, default
        self._takes_value[f"--{flag}"] = takes_value
        if variable:
            self._variables.add(flag)

    def _read(self, flag: str, text: str | None) -> Any:
        origin = f"--{flag}"
        if text is None and flag in self._variables:
            origin, text = variable_for(flag), os.environ.get(variable_for(flag)) or None
        if text is None and flag in self._required:
            self._parser.error(f"--{flag} is required")
        try:
            return self._defaults[flag] if text is None else self._readers[flag](text)
        except argparse.ArgumentTypeError as error:
            raise UsageError(f"{origin} {error}, but is {text!r}.") from None

    def _joined(self, words: Sequence[str]) -> list[str]:
        """Each option with its value, which argparse would refuse if it were `-1e2` or `-x7Tq`."""
        joined: list[str] = []
        for index, word in enumerate(words):
            flag = word.partition("=")[0]
            if word == "--":
                return [*joined, *words[index:]]
            if joined and self._takes_value.get(joined[-1]) and flag not in self._takes_value:
                joined[-1] += f"={word}"
            elif word.startswith("--") and flag not in self._takes_value:
                flag = flag.split()[0]  # What follows in the same word may be a token.
                hint = suggest(flag, self._takes_value) or f" See `{self._parser.prog} --help`."
                if flag in self._takes_value:
                    raise UsageError(f"Give {flag} and its value as two words, or with = between.")
                raise UsageError(f"There is no option {flag}.{hint}")
            else:
                joined.append(word)
        return joined
