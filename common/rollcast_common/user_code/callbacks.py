"""The user's callbacks: their base class, and the `callbacks` list that names them."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, SupportsFloat, TypeAlias

from rollcast_common.errors import (
    BadValueError,
    RollcastError,
    UsageError,
    suggest,
    wrap_user_errors,
)
from rollcast_common.user_code import references

CallbackMetrics: TypeAlias = Mapping[str, SupportsFloat] | None

ACTOR_HOOKS = ("on_episode_start", "on_episode_end")
LEARNER_HOOKS = ("on_update", "on_evaluation")


@dataclass
class Episode:
    """One training episode. Its start and its end get the same object."""

    env: Any
    """The env with its wrappers, or None where envs are stepped as a vector."""
    info: dict[str, Any]
    """From the reset, and then from the last step."""
    total_reward: float = 0.0
    length: int = 0
    data: dict[str, Any] = field(default_factory=dict)
    """Yours, to carry anything from the start to the end."""


class RunState(Protocol):
    """What a callback on the learner sees."""

    @property
    def metrics(self) -> dict[str, float | None]:
        """As a line of `metrics.jsonl` would have them now. A labelled one may be absent."""

    def stop(self) -> None:
        """End the run as if it had reached a limit."""


class Callback:
    """Override any of these. Numbers that a method returns by name become metrics."""

    def on_episode_start(self, episode: Episode) -> CallbackMetrics:
        """On the actor, after a reset."""
        return None

    def on_episode_end(self, episode: Episode) -> CallbackMetrics:
        """On the actor, after the last step. An episode that a fault cuts off has no end."""
        return None

    def on_update(self, run: RunState) -> CallbackMetrics:
        """On the learner, whose next update waits for it."""
        return None

    def on_evaluation(self, run: RunState) -> CallbackMetrics:
        """On the learner, when an evaluation's result is in."""
        return None


def parse_callback(entry: Any) -> tuple[str, dict[str, Any]]:
    """An entry is `module:Class`, or a mapping from that to keyword arguments."""
    single = isinstance(entry, dict) and len(entry) == 1
    name, kwargs = next(iter(entry.items())) if single else (entry, None)
    if not (
        isinstance(name, str) and references.is_reference(name) and isinstance(kwargs, dict | None)
    ):
        raise UsageError(
            f"a callback is module:Class, or {{module:Class: {{keyword: value}}}}, not {entry!r}."
        )
    return name, kwargs or {}


def hooks_of(entry: Any) -> set[str]:
    """The methods that a callback defines for itself."""
    name, _ = parse_callback(entry)
    found, known = references.resolve(name), ACTOR_HOOKS + LEARNER_HOOKS
    kind = found if inspect.isclass(found) else type(found)
    hooks = {h for h in known if getattr(kind, h, None) not in (None, getattr(Callback, h))}
    if not hooks:
        hint = "".join(suggest(own, known) for own in vars(kind) if own.startswith("on_"))
        raise UsageError(f"The callback {name} has none of the methods {', '.join(known)}.{hint}")
    return hooks


def actor_callbacks(entries: list[Any]) -> list[Any]:
    """It imports them all, to see which have work to do on an actor."""
    return [entry for entry in entries if hooks_of(entry) & set(ACTOR_HOOKS)]


class CallbackRunner:
    """The callbacks of one process, built once."""

    def __init__(self, entries: list[Any], wanted: Iterable[str]) -> None:
        self.entries = entries
        self._methods: dict[str, list[tuple[str, Callable[[Any], Any]]]] = {h: [] for h in wanted}
        for entry in entries:
            if hooks := hooks_of(entry) & self._methods.keys():
                name, kwargs = parse_callback(entry)
                callback = references.resolve(name)
                with wrap_user_errors(f"The callback {name} could not be built"):
                    callback = callback(**kwargs) if inspect.isclass(callback) else callback
                for hook in hooks:
                    self._methods[hook].append((f"{name}.{hook}", getattr(callback, hook)))

    def call(self, hook: str, argument: Episode | RunState) -> dict[str, float]:
        measured: dict[str, float] = {}
        for name, method in self._methods[hook]:
            with wrap_user_errors(f"{name} failed", RollcastError):
                try:
                    result = method(argument)
                except SystemExit:
                    raise BadValueError("it should call run.stop(), and not exit") from None
                if not isinstance(result, Mapping | None):
                    raise BadValueError(f"it should return a mapping or None, not {result!r:.80}")
                measured |= {str(key): as_number(key, v) for key, v in (result or {}).items()}
        return measured


def as_number(name: object, value: Any) -> float:
    """NaN stands for no value."""
    try:
        if isinstance(value, str | bytes):
            raise TypeError
        return math.nan if value is None else float(getattr(value, "item", lambda: value)())
    except (TypeError, ValueError, RuntimeError):
        raise BadValueError(f"the metric {name!r} should be a number, not {value!r:.80}") from None
