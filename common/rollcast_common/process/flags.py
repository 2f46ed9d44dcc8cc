"""The click classes that all commands are built from, and readers for the values of flags."""

import contextlib
import itertools
import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import click
from click.core import ParameterSource

from rollcast_common.errors import UsageError, suggest
from rollcast_common.process.quantities import read_count, read_seconds

Reader: TypeAlias = Callable[[str], Any]
"""Converts a flag's text, or raises a `ValueError` that says what the text should be."""


def variable_for(flag: str) -> str:
    return f"ROLLCAST_{flag.upper().replace('-', '_')}"


def whole_number(least: int, most: float = math.inf) -> Reader:
    """Returns a reader for this range. Unlike `click.IntRange`, it takes `1e3` and `1k` too."""

    def read(text: str) -> int:
        with contextlib.suppress(ValueError):
            if least <= (number := float(read_count(text) or text)) <= most and number.is_integer():
                return int(number)
        end = "up" if most == math.inf else f"to {most:,}"
        raise ValueError(f"should be a whole number from {least} {end}")

    return read


def seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if (number := float(read_seconds(text) or text)) > 0:
            return number
    raise ValueError("should be a number above 0, a time such as 2h, or inf")


def absolute_path(text: str) -> Path:
    """Returns a path that still holds after a change of directory."""
    return Path(text).expanduser().absolute()


class Flag(click.Option):
    """An option that takes a value, or a switch if it has no `metavar`.

    With `variable`, `ROLLCAST_<FLAG>` in the environment stands in for it.
    """

    def __init__(
        self,
        flag: str,
        metavar: str | None,
        text: str,
        read: Reader | None = None,
        default: float | str | None = None,
        *,
        variable: bool = False,
        aliases: Sequence[str] = (),
        **options: Any,
    ) -> None:
        if default is not None:
            shown = f"{default:g}" if isinstance(default, float) else str(default)
            text, options["default"] = f"{text} (default: {shown})", shown
        super().__init__(
            [f"--{name}" for name in (flag, *aliases)],
            metavar=metavar,
            is_flag=True if metavar is None else None,  # False would make the value optional.
            help=text,
            envvar=variable_for(flag) if variable else None,
            **options,
        )
        self.read = read
        self.heading = "Options"


def under(heading: str, *flags: Flag) -> tuple[Flag, ...]:
    """Returns the flags, which `--help` then lists under this heading."""
    for flag in flags:
        flag.heading = heading
    return flags


class SetFlag(Flag):
    """`--set KEY=VALUE`. `key_for` returns the config key that a word stands for, if any."""

    def __init__(self, text: str, key_for: Callable[[str], str | None]) -> None:
        super().__init__("set", "KEY=VALUE", text, multiple=True)
        self.key_for = key_for


class Command(click.Command):
    """A command that reads its flags' values, and whose help has headings."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        self._refuse_bare_setting(args)
        try:
            rest = super().parse_args(ctx, args)
        except click.UsageError as error:
            raise _explain(error, ctx) from None
        for flag in self.params:
            if not (isinstance(flag, Flag) and isinstance(text := ctx.params[str(flag.name)], str)):
                continue
            # Click takes any next word as the value, so `--run-dir --force` would name a folder.
            if text.partition("=")[0] in _flag_names(self):
                raise _explain(
                    click.UsageError(f"Option '{flag.opts[0]}' requires an argument"), ctx
                )
            try:
                ctx.params[str(flag.name)] = flag.read(text) if flag.read else text
            except ValueError as error:
                source = ctx.get_parameter_source(str(flag.name))
                origin = flag.envvar if source is ParameterSource.ENVIRONMENT else flag.opts[0]
                raise UsageError(f"{origin} {error}, but is {text!r}.") from None
        return rest

    def _refuse_bare_setting(self, args: list[str]) -> None:
        flags = [param for param in self.params if isinstance(param, Flag)]
        with_value = {name for flag in flags if not flag.is_flag for name in flag.opts}
        for before, word in itertools.pairwise(["", *args]) if "--set" in with_value else ():
            found = re.match(r"([a-zA-Z][\w.-]*)=", word)
            # A sweep's folders have such names. The value is not shown, since it may be a secret.
            if found and before not in with_value and not os.path.lexists(word):
                raise UsageError(f"Each setting needs its own --set, as in --set {found[1]}=...")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = [flag for flag in self.get_params(ctx) if isinstance(flag, click.Option)]
        for heading, group in itertools.groupby(flags, lambda f: getattr(f, "heading", "Options")):
            with formatter.section(heading):
                formatter.write_dl([row for flag in group if (row := flag.get_help_record(ctx))])


def run_command(command: click.Command, words: Sequence[str] | None) -> None:
    """Runs a command, by default on `sys.argv`. A mistake in the words is a `UsageError`."""
    words = sys.argv[1:] if words is None else words
    settings: dict[str, Any] = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
    try:
        with command.make_context(command.name, list(words), **settings) as context:
            command.invoke(context)
    except click.exceptions.Exit as finished:
        raise SystemExit(finished.exit_code) from None
    except click.UsageError as error:
        raise _explain(error, error.ctx or click.Context(command, None, command.name)) from None


def _explain(error: click.UsageError, ctx: click.Context) -> UsageError:
    see_help = f" See `{ctx.command_path} --help`."
    match error:
        case click.NoSuchOption():
            flag = error.option_name.split()[0]  # The rest of that word may be a token.
            if flag in (known := _flag_names(ctx.command)):
                return UsageError(f"Give {flag} and its value as two words, or with = between.")
            hint = _as_setting(flag, ctx.command) or suggest(flag, known) or see_help
            return UsageError(f"There is no option {flag}.{hint}")
        case click.BadParameter(param=Flag(is_flag=True, envvar=str(name))):
            return UsageError(f"{name} should be true or false, but is {os.environ[name]!r}.")
    return UsageError(f"{error.format_message().rstrip('.')}.{see_help}")


def _as_setting(flag: str, command: click.Command) -> str:
    """Returns a sentence on how to give the config key that an unknown flag stands for, or ""."""
    setter = next((param for param in command.params if isinstance(param, SetFlag)), None)
    if not (key := setter and setter.key_for(flag.lstrip("-").replace("-", "_"))):
        return ""
    own = f"--{key.replace('_', '-')}"
    return f" Did you mean '{own}'?" if own in _flag_names(command) else f" Give --set {key}=VALUE."


def _flag_names(command: click.Command) -> list[str]:
    options = (param for param in command.params if isinstance(param, click.Option))
    return ["--help", *(name for option in options for name in option.opts)]
