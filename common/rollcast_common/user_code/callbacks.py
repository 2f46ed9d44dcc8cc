"""The user's callbacks: their base class, what they are given, and the list that names them."""

import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, SupportsFloat, TypeAlias

from rollcast_common.errors import (
    BadValueError,
    RollcastError,
    UsageError,
    suggest,
    wrap_user_errors,
)
from rollcast_common.user_code import references

if TYPE_CHECKING:  # A file of callbacks should not have to wait for numpy.
    from rollcast_common.data.spaces import Arrays, Spaces

CallbackMetrics: TypeAlias = Mapping[str, SupportsFloat] | None

ACTOR_HOOKS = ("on_episode_start", "on_episode_end")
LEARNER_HOOKS = ("on_update", "on_evaluation")


@dataclass(frozen=True, eq=False)
class PolicySnapshot:
    """A copy of a policy's model with its normalisers. It has no optimiser state."""

    spaces: "Spaces"
    weights: "Arrays"


class PolicyStore(Protocol):
    """The run's policies, by name. A callback on the learner reaches it as `run.policies`.

    `load` and `configure` check their arguments at once. They take effect between updates, once the
    callback has returned, and on all ranks together.
    """

    snapshots: dict[str, PolicySnapshot]
    """Whatever is put here is saved in each checkpoint, and is back when the run is resumed."""

    def snapshot(self, policy: str = "default") -> PolicySnapshot:
        """Returns a copy of the policy's present weights."""

    def load(
        self,
        policy: str,
        source: PolicySnapshot | str | os.PathLike[str],
        source_policy: str | None = None,
    ) -> None:
        """Gives a policy the weights of a snapshot, or of a run directory or checkpoint.

        A frozen policy's actors get them at once, and a trained policy's with its next update.

        Args:
            source_policy: Which policy to take from a run. Default: the one of the same name, or
                the only one.
        """

    def configure(self, policy: str = "default", **settings: Any) -> None:
        """Changes `algo` settings of the type `Schedule`, such as `lr`, for the rest of the run."""


@dataclass
class Episode:
    """One training episode. `on_episode_start` and `on_episode_end` get the same object."""

    env: Any
    """The env with its wrappers, or None where envs are stepped as a vector."""
    info: dict[str, Any]
    """The `info` of the reset at the start, and that of the last step at the end."""
    total_reward: float = 0.0
    length: int = 0
    data: dict[str, Any] = field(default_factory=dict)
    """A place for callbacks to carry anything from the episode's start to its end."""


class RunState(Protocol):
    """The view of the run that a callback on the learner gets."""

    @property
    def metrics(self) -> dict[str, float | None]:
        """The current metrics, named as in `metrics.jsonl`. One with labels may be absent."""

    @property
    def policies(self) -> PolicyStore:
        """Copies the weights of the run's policies, loads others, and changes settings."""

    def stop(self) -> None:
        """Ends the run as if it had reached a limit."""


class Callback:
    """The base class of callbacks. The numbers that a method returns by name become metrics."""

    def on_episode_start(self, episode: Episode) -> CallbackMetrics:
        """Runs on the actor, after a reset."""
        return None

    def on_episode_end(self, episode: Episode) -> CallbackMetrics:
        """Runs on the actor after the last step, unless a fault cuts the episode off."""
        return None

    def on_update(self, run: RunState) -> CallbackMetrics:
        """Runs on the learner after each update. The next update waits for it."""
        return None

    def on_evaluation(self, run: RunState) -> CallbackMetrics:
        """Runs on the learner when an evaluation's result has arrived."""
        return None


def hooks_of(entry: Any) -> set[str]:
    """Returns the names of the hook methods that a callback overrides."""
    name, _ = references.split_entry(entry)
    found, known = references.resolve(name), ACTOR_HOOKS + LEARNER_HOOKS
    kind = found if inspect.isclass(found) else type(found)
    hooks = {h for h in known if getattr(kind, h, None) not in (None, getattr(Callback, h))}
    if not hooks:
        hint = "".join(suggest(own, known) for own in vars(kind) if own.startswith("on_"))
        raise UsageError(f"The callback {name} has none of the methods {', '.join(known)}.{hint}")
    return hooks


def actor_callbacks(entries: list[Any]) -> list[Any]:
    """Returns the entries that have a hook which runs on an actor. It imports all of them."""
    return [entry for entry in entries if hooks_of(entry) & set(ACTOR_HOOKS)]


class CallbackRunner:
    """Builds the callbacks of one process once, and calls their hooks."""

    def __init__(self, entries: list[Any], wanted: Iterable[str]) -> None:
        self.entries = entries
        self._methods: dict[str, list[tuple[str, Callable[[Any], Any]]]] = {h: [] for h in wanted}
        for entry in entries:
            if hooks := hooks_of(entry) & self._methods.keys():
                name, kwargs = references.split_entry(entry)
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
    """Returns a metric's value as a float. None becomes NaN."""
    try:
        if isinstance(value, str | bytes):
            raise TypeError
        return math.nan if value is None else float(getattr(value, "item", lambda: value)())
    except (TypeError, ValueError, RuntimeError):
        raise BadValueError(f"the metric {name!r} should be a number, not {value!r:.80}") from None
