"""Errors that are shown to the user as a message, without a traceback of ours."""

import difflib
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from rollcast_common.errors import redaction

_Error = TypeVar("_Error", bound="RollcastError")
_OUR_PACKAGES = {"rollcast_actor", "rollcast_common", "rollcast_learner"}


class RollcastError(Exception):
    """A run or an actor failed. The message names the cause and, where there is one, the fix."""

    exit_status = 1

    def __str__(self) -> str:
        return redaction.hide(super().__str__())


class UsageError(RollcastError):
    """The arguments, the config or the env are wrong, or a handshake was refused."""

    exit_status = 2


class SettingError(UsageError, ValueError):
    """A setting is wrong. As a `ValueError`, it gets its key, file and line from the config."""


class RunInUseError(UsageError):
    """Another learner has the run. That may pass, so a scheduler should try again."""

    exit_status = 1


class FinalError(RollcastError):
    """An actor cannot go on, and restarting it would not help."""


class ProtocolError(RollcastError):
    """The other side sent a message that breaks the protocol."""


class BadValueError(RollcastError):
    """An env returned something that does not fit its own space."""


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Prints a `RollcastError` to stderr, and exits with its status."""
    try:
        yield
    except RollcastError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(error.exit_status) from None


@contextmanager
def wrap_user_errors(
    summary: str,
    kind: type[RollcastError] = UsageError,
    bad_value: type[RollcastError] | None = None,
) -> Iterator[None]:
    """Reraises an exception from the user's code as `kind`, with that code's own traceback."""
    try:
        yield
    except BadValueError as error:
        raise wrap_user_error(summary, error, bad_value or kind) from None
    except RollcastError:
        raise
    except Exception as error:
        raise wrap_user_error(summary, error, kind) from None


def wrap_user_error(summary: str, error: Exception, kind: type[_Error]) -> _Error:
    if isinstance(error, RollcastError):
        return kind(f"{summary}: {str(error).rstrip('.')}.")
    old_api = "expected 5, got 4" in str(error)
    hint = "\nstep should return (observation, reward, terminated, truncated, info)." * old_api
    return kind(f"{summary}:\n{_user_traceback(error)}{hint}")


def missing_extra(user: str, package: str, extra: str) -> UsageError:
    return UsageError(
        f"{user} needs {package}, which is in Rollcast's '{extra}' extra. "
        f"From Rollcast's folder: pip install '.[{extra}]'"
    )


def printable(text: str, most: int) -> str:
    """Returns untrusted text as one line of at most `most` characters, without control codes."""
    return "".join(filter(str.isprintable, text[:most]))


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns " Did you mean ...?" with the closest choice, or "" if none is close."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lowercase, n=1)
    return f" Did you mean '{by_lowercase[close[0]]}'?" if close else ""


def user_frames(stack: Iterable[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    """Returns the frames that belong neither to Rollcast nor to the program that called it."""
    frames = list(stack)
    ours = [not _OUR_PACKAGES.isdisjoint(Path(frame.filename).parts) for frame in frames]
    start = ours.index(True) if any(ours) else 0
    return [
        frame
        for frame, own in zip(frames[start:], ours[start:], strict=True)
        if not own and "importlib" not in frame.filename and "contextlib" not in frame.filename
    ]


def _user_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = user_frames(report.stack)
    # Gymnasium adds all of an env's arguments to a TypeError, and one of them may be a secret.
    return re.sub(r"(?m) with kwargs \(\{.*\}\)$", "", "".join(report.format())).rstrip()
