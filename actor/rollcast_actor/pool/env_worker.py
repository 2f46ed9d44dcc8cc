"""The program of an env process: it builds some plain envs, and steps them when it is told to.

The envs are stepped by `PlainEnvBatch`, and callbacks run here beside them, so both behave as they do
in the actor's own process.
"""

import atexit
import contextlib
import faulthandler
import logging
import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rollcast_actor.adapters.factory import make_env
from rollcast_actor.adapters.gymnasium import PlainEnvBatch
from rollcast_actor.envs.closing import CLOSE_SECONDS, close_envs
from rollcast_actor.envs.masks import ACTION_MASK
from rollcast_actor.envs.metrics import MetricsRecorder
from rollcast_actor.envs.restarts import EnvError
from rollcast_actor.envs.seeding import seed_global_random
from rollcast_actor.pool.profiling import Stopwatch
from rollcast_actor.runtime.processes import ask_self_to_exit
from rollcast_common.data.steps import Episodes, Step
from rollcast_common.envs.lessons import CurrentLesson, Lesson
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import RollcastError, redaction, user_frames, wrap_user_error
from rollcast_common.process.signals import stop_signals
from rollcast_common.user_code import references
from rollcast_common.user_code.callbacks import ACTOR_HOOKS, CallbackRunner


@dataclass(frozen=True)
class EnvWorkerConfig:
    """What an env process needs to build its envs."""

    spec: EnvSpec
    render: bool
    lockstep: bool
    provided: bytes
    """The actor's `references.provided`, pickled."""
    secrets: list[str]


class Built(NamedTuple):
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    metadata: dict[str, Any]


class Stepped(NamedTuple):
    """A step's rows. They travel as a plain tuple of bytes, which pickles many times faster than
    arrays and classes do."""

    observation: list[bytes]
    reward: bytes
    kind: bytes
    mask: bytes | None
    ended: Episodes | None
    under_way: dict[int, tuple[float, int]]
    """In lockstep, for evaluations: the return and length of each env's episode so far."""
    seconds: float
    """Without the time in which the process had no core."""
    processor_seconds: float


class Failed(NamedTuple):
    """The last answer of a process, which then closes its envs and exits."""

    kind: type[RollcastError]
    """`EnvError` if a new env may do better."""
    text: str
    """For an `EnvError`, what follows a summary such as "X failed". Otherwise, the message."""


class Interrupted(NamedTuple):
    """The last answer of a process that was told to stop in the middle of a call."""

    stack: str


class Exiting(NamedTuple):
    """No answer, but a message that only carries the warnings of a process that is closing."""


class _Envs(PlainEnvBatch):
    def expect_masks(self) -> None:
        """Report masks even if these envs have had none yet, since others of the group have."""
        if not self.spaces.masked:
            self._look_for_mask({ACTION_MASK: None})


class _Host:
    """Each public method is a command that the actor may send."""

    def __init__(self, recipe: EnvWorkerConfig, count: int) -> None:
        self.opened: list[gym.Env[Any, Any]] = []
        self._recipe = recipe
        self._count = count
        self._curriculum = CurrentLesson()
        self._hooks: CallbackRunner | None = None
        self._observer: MetricsRecorder | None = None
        self._envs: _Envs

    def build(self, seed: int) -> bytes:
        """Returns a pickled `Built`, since spaces may be of classes that cannot be imported."""
        import cloudpickle

        recipe = self._recipe
        try:
            references.provided.update(pickle.loads(recipe.provided))
            seed_global_random(seed, "build")
            while len(self.opened) < self._count:
                self.opened.append(make_env(recipe.spec, recipe.render))
        except RollcastError as error:
            raise EnvError(str(error)) from None
        first = self.opened[0]
        self._envs = _Envs(self.opened, recipe.spec.id, curriculum=self._curriculum)
        if recipe.spec.legacy:
            self._envs.read_masks_as_before()
        built = Built(first.observation_space, first.action_space, dict(first.metadata))
        return bytes(cloudpickle.dumps(built))

    def reset(self, seed: int, lesson: Lesson | None, masked: bool) -> tuple[Any, ...]:
        if not self.opened:
            self.build(seed)
        spec, began = self._recipe.spec, self._prepare(lesson, masked)
        if spec.metrics or spec.callbacks:
            self._hooks = self._hooks or CallbackRunner(spec.callbacks, ACTOR_HOOKS)
            self._observer = MetricsRecorder(self._envs, spec.metrics, self._hooks)
        return self._report(self._envs.reset_groups(seed)[0], began)

    def step(self, leaves: list[bytes], lesson: Lesson | None, masked: bool) -> tuple[Any, ...]:
        began = self._prepare(lesson, masked)
        action = {
            leaf.name: np.frombuffer(rows, leaf.dtype).reshape(self._count, *leaf.shape)
            for leaf, rows in zip(self._envs.spaces.action, leaves, strict=True)
        }
        return self._report(self._envs.step_groups({0: action})[0], began)

    def info(self, index: int) -> dict[str, Any]:
        return self._envs.info(index, last=False)

    def render(self) -> Any:
        """A failure is returned, since it should cost the video and not the env."""
        try:
            return self._envs.render()
        except Exception as error:
            return RollcastError(str(error) or repr(error))

    def _prepare(self, lesson: Lesson | None, masked: bool) -> Stopwatch:
        self._curriculum.lesson = lesson
        if masked:
            self._envs.expect_masks()
        return Stopwatch()

    def _report(self, step: Step, began: Stopwatch) -> tuple[Any, ...]:
        episodes = self._envs.episodes
        if self._observer:
            self._observer.see(step)
        ended = (self._observer or episodes).take()
        span = began.read()
        stepped = Stepped(
            [rows.tobytes() for rows in step.observation.values()],
            step.reward.tobytes(),
            step.kind.tobytes(),
            None if step.mask is None else step.mask.tobytes(),
            ended if ended.returns else None,
            # An env that is about to be reset has a length of -1.
            episodes.reached(-1) if self._recipe.lockstep else {},
            span.seconds,
            span.compute,
        )
        return tuple(stepped)


class _Warnings(logging.Handler):
    """Keeps Rollcast's warnings for the actor, which logs each once for all its processes."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self._texts.append(record.getMessage())

    def take(self) -> list[str]:
        texts, self._texts = self._texts, []
        return texts


def serve(connection: Connection, recipe: EnvWorkerConfig, count: int) -> None:
    """Answers each command with its result and any warnings, until one is None or fails."""
    redaction.remember(recipe.secrets)
    redaction.hide_in_output()
    host, warnings, ending = _Host(recipe, count), _Warnings(), threading.Event()
    logger = logging.getLogger("rollcast")
    logger.handlers, logger.propagate = [warnings], False

    def stop(*_: object) -> None:
        if not ending.is_set():
            ending.set()
            raise KeyboardInterrupt

    for number in stop_signals():
        signal.signal(number, stop)
    # A Ctrl-C reaches the actor too, which then closes its envs in order.
    signal.signal(signal.SIGINT, lambda *_: None)
    faulthandler.enable(all_threads=False)
    threading.Thread(target=_end_with_actor, daemon=True).start()
    last: Failed | Interrupted | None = None
    try:
        with contextlib.suppress(EOFError, OSError):  # The actor is gone.
            while last is None and (command := connection.recv()):
                result = _obey(host, *command)
                if isinstance(result, Failed | Interrupted):
                    last = result
                else:
                    connection.send_bytes(pickle.dumps((result, warnings.take())))
        ending.set()
    except KeyboardInterrupt:
        pass
    finally:
        ending.set()
        with contextlib.suppress(OSError):
            if last:
                connection.send((last, []))
        close_envs(host.opened, recipe.spec.id, broken=last is not None)
        atexit._run_exitfuncs()  # A forked process would exit without the env's own clean-ups.
        with contextlib.suppress(OSError):
            connection.send((Exiting(), warnings.take()))


def _obey(host: _Host, command: str, arguments: tuple[Any, ...]) -> Any:
    try:
        return getattr(host, command)(*arguments)
    except KeyboardInterrupt as interrupt:
        frames = user_frames(traceback.extract_tb(interrupt.__traceback__))
        return Interrupted("".join(traceback.format_list(frames)).rstrip())
    except Exception as error:
        if isinstance(error, RollcastError) and not isinstance(error, EnvError):
            return Failed(type(error), str(error))
        return Failed(EnvError, str(wrap_user_error("", error, EnvError)))


def _end_with_actor() -> None:
    """However the actor ends, and even if an env hangs, this process does not outlive it long."""
    actor = multiprocessing.parent_process()
    assert actor
    actor.join()
    ask_self_to_exit()
    time.sleep(CLOSE_SECONDS)
    os._exit(1)
