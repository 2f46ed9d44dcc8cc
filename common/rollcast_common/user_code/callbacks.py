"""The user's callbacks: their base class, what they are given, and the list that names them."""

import inspect
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, SupportsFloat, TypeAlias

from rollcast_common.errors import (
    BadValueError,
    RollcastError,
    UsageError,
    suggest,
    wrap_user_errors,
)
from rollcast_common.logs import log
from rollcast_common.user_code import references, values

if TYPE_CHECKING:  # A file of callbacks should not have to wait for numpy.
    from rollcast_common.data.spaces import Arrays, Spaces

CallbackMetrics: TypeAlias = Mapping[str, SupportsFloat] | None

ACTOR_HOOKS = ("on_episode_start", "on_episode_end")
LEARNER_HOOKS = ("on_start", "on_update", "on_evaluation", "on_end")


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
    """One episode. `on_episode_start` and `on_episode_end` get the same object."""

    env: Any
    """The env with its wrappers, or None where envs are stepped as a vector."""
    info: dict[str, Any]
    """The `info` of the reset at the start, and that of the last step at the end."""
    total_reward: float = 0.0
    length: int = 0
    data: dict[str, Any] = field(default_factory=dict)
    """A place for callbacks to carry anything from the episode's start to its end."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("env", "info", "total_reward", "length") and name in vars(self):
            raise AttributeError(
                f"Setting episode.{name} would change nothing. Use a wrapper to change an episode."
            )
        super().__setattr__(name, value)


class RunState(Protocol):
    """The view of the run that a callback on the learner gets."""

    @property
    def metrics(self) -> dict[str, float | None]:
        """The current metrics, named as in `metrics.jsonl`. One with labels may be absent."""

    @property
    def policies(self) -> PolicyStore:
        """Copies the weights of the run's policies, loads others, and changes settings."""

    @property
    def config(self) -> Any:
        """A copy of the run's `Config`, with what `configure` has changed so far."""

    @property
    def run_dir(self) -> Path | str:
        """The run's folder, or its URL in a bucket."""

    @property
    def model(self) -> Any:
        """The torch module that is being trained, to be read. `policies.load` changes weights."""

    @property
    def models(self) -> dict[str, Any]:
        """The same for each of several policies, by name."""

    @property
    def stop_reason(self) -> str | None:
        """Why training has ended, or None while it goes on."""

    def configure(self, **settings: Any) -> None:
        """Changes schedules of `algo`, such as `lr`, for all policies and the rest of the run."""

    def checkpoint(self) -> None:
        """Has a checkpoint saved before the next update."""

    def evaluate(self) -> None:
        """Has the present weights evaluated beside training. `on_evaluation` gets the result."""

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

    def on_start(self, run: RunState) -> CallbackMetrics:
        """Runs on the learner before its first update, also on a resume."""
        return None

    def on_update(self, run: RunState) -> CallbackMetrics:
        """Runs on the learner after each update. The next update waits for it."""
        return None

    def on_evaluation(self, run: RunState) -> CallbackMetrics:
        """Runs on the learner when an evaluation's result has arrived."""
        return None

    def on_end(self, run: RunState) -> None:
        """Runs on the learner once the run is stored, whatever its `stop_reason`."""

    def get_state(self) -> Any:
        """Returns what each checkpoint is to keep of the learner's instance, as JSON can."""
        return None

    def set_state(self, state: Any) -> None:
        """Takes that state back on a resume, before `on_start`."""


def hooks_of(entry: Any) -> set[str]:
    """Returns the names of the hook methods that a callback overrides."""
    name, _ = references.split_entry(entry)
    found, known = references.resolve(name), ACTOR_HOOKS + LEARNER_HOOKS
    kind = found if inspect.isclass(found) else type(found)
    hooks = {h for h in known if getattr(kind, h, None) not in (None, getattr(Callback, h))}
    if not hooks:
        hint = "".join(suggest(own, known) for own in vars(kind) if own.startswith("on_"))
        if hasattr(kind, "_on_step"):
            hint = " One of Stable-Baselines3 has to be ported, as docs/migrating.md shows."
        raise UsageError(f"The callback {name} has none of the methods {', '.join(known)}.{hint}")
    return hooks


def actor_callbacks(entries: list[Any]) -> list[Any]:
    """Returns the entries that have a hook which runs on an actor. It imports all of them."""
    return [entry for entry in entries if hooks_of(entry) & set(ACTOR_HOOKS)]


class CallbackRunner:
    """Builds the callbacks of one process once, and calls their hooks."""

    def __init__(self, entries: list[Any], wanted: Iterable[str]) -> None:
        self.entries: list[Any] = []
        self._methods: dict[str, list[tuple[str, Callable[[Any], Any]]]] = {h: [] for h in wanted}
        self._stateful: dict[str, Any] = {}
        self._states: dict[str, Any] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: Any) -> None:
        if hooks := hooks_of(entry) & self._methods.keys():
            name, kwargs = references.split_entry(entry)
            callback = references.resolve(name)
            with wrap_user_errors(f"The callback {name} could not be built"):
                if inspect.isclass(callback):
                    callback = callback(**values.decode(kwargs))
            if hasattr(callback, "get_state") and hasattr(callback, "set_state"):
                # Its file may move between two starts, so the state goes by its class.
                label = type(callback).__name__
                while self._stateful.setdefault(label, callback) is not callback:
                    label += "'"
            for hook in hooks:
                self._methods[hook].append((f"{name}.{hook}", getattr(callback, hook)))
        self.entries.append(entry)

    def set_states(self, states: Mapping[str, Any]) -> None:
        """Restores the callbacks, and raises if the state of one could not be saved."""
        for label, callback in self._stateful.items():
            with wrap_user_errors(f"The state of the callback {label} cannot be kept"):
                if states.get(label) is not None:
                    callback.set_state(states[label])
                self._states[label] = _as_json(callback.get_state())

    def get_states(self) -> dict[str, Any]:
        """Never raises, since a fault of a callback must not cost the run its checkpoint."""
        for label, callback in self._stateful.items():
            try:
                self._states[label] = _as_json(callback.get_state())
            except Exception as error:
                log.warning("%s.get_state failed, so its earlier state is kept: %r", label, error)
        return {label: state for label, state in self._states.items() if state is not None}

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


def _as_json(state: Any) -> Any:
    def as_list(value: Any) -> Any:
        if not hasattr(value, "tolist"):
            raise TypeError(f"it is kept as JSON, which has no {type(value).__name__}")
        return value.tolist()

    return json.loads(json.dumps(state, default=as_list))


def as_number(name: object, value: Any) -> float:
    """Returns a metric's value as a float. None becomes NaN."""
    try:
        if isinstance(value, str | bytes):
            raise TypeError
        return math.nan if value is None else float(getattr(value, "item", lambda: value)())
    except (TypeError, ValueError, RuntimeError):
        raise BadValueError(f"the metric {name!r} should be a number, not {value!r:.80}") from None
