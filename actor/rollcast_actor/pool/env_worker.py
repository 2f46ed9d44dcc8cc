"""The program of an env process, which builds plain envs and steps them on command.

It uses `PlainEnvBatch` and runs the callbacks, so both behave as in the actor's own process.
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

import cloudpickle
import gymnasium as gym
import numpy as np

from rollcast_actor.adapters.factory import make_env
from rollcast_actor.adapters.gymnasium import PlainEnvBatch
from rollcast_actor.envs.faults import CLOSE_SECONDS, EnvError, close_envs
from rollcast_actor.envs.metrics import MetricsRecorder
from rollcast_actor.envs.seeding import seed_global_random
from rollcast_actor.pool.profiling import Stopwatch
from rollcast_actor.runtime.system import ask_self_to_exit
from rollcast_common.data.steps import Episodes, Step
from rollcast_common.envs.lessons import CurrentLesson, Lesson
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import RollcastError, redaction, user_frames, wrap_user_error
from rollcast_common.logs import log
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
    indices: range


class EncodedStep(NamedTuple):
    """A step's rows. They travel as a plain tuple of bytes, which pickles many times faster."""

    observation: list[bytes]
    reward: bytes
    kind: bytes
    mask: bytes | None
    ended: Episodes | None
    running: dict[int, tuple[float, int]]
    """The return and length of each env's episode so far. Only evaluations need these."""
    seconds: float
    """The time that the step took, not counting time in which the process had no core."""
    processor_seconds: float


class Failed(NamedTuple):
    """The last answer of a process, which then closes its envs and exits."""

    kind: type[RollcastError]
    """This is `EnvError` if a newly built env may work."""
    text: str
    """The message, or for an `EnvError`, what follows a summary such as "X failed"."""
    interrupted: bool = False
    """True if the process was told to stop in the middle of a call. The text is then its stack."""

    def as_error(self, summary: str, env_error: type[RollcastError] = EnvError) -> RollcastError:
        return env_error(summary + self.text) if self.kind is EnvError else self.kind(self.text)


class Exiting(NamedTuple):
    """Carries the last warnings of a process that has closed its envs."""


class _EnvWorker:
    """Each public method is a command that the actor may send."""

    def __init__(self, config: EnvWorkerConfig, count: int) -> None:
        self.envs: list[gym.Env[Any, Any]] = []
        self._config = config
        self._count = count
        self._curriculum = CurrentLesson()
        self._callbacks: CallbackRunner | None = None
        self._metrics: MetricsRecorder | None = None
        self._batch: PlainEnvBatch

    def build(self, seed: int) -> bytes:
        """Returns the spaces and metadata, cloudpickled since their classes may be the user's."""
        config = self._config
        try:
            references.provided.update(pickle.loads(config.provided))
            seed_global_random(seed, "build")
            while len(self.envs) < self._count:
                self.envs.append(
                    make_env(config.spec, config.render, config.indices[len(self.envs)])
                )
        except RollcastError as error:
            raise EnvError(str(error)) from None
        first = self.envs[0]
        self._batch = PlainEnvBatch(
            self.envs, config.spec.id, curriculum=self._curriculum, legacy=config.spec.legacy
        )
        spaces = first.observation_space, first.action_space
        return bytes(cloudpickle.dumps((spaces, dict(first.metadata))))

    def reset(self, seed: int, lesson: Lesson | None, masked: bool) -> tuple[Any, ...]:
        if not self.envs:
            self.build(seed)
        spec, stopwatch = self._config.spec, self._prepare(lesson, masked)
        if spec.metrics or spec.callbacks:
            self._callbacks = self._callbacks or CallbackRunner(spec.callbacks, ACTOR_HOOKS)
            self._metrics = MetricsRecorder(self._batch, spec.metrics, self._callbacks)
        return self._encode(self._batch.reset_groups(seed)[0], stopwatch)

    def step(self, leaves: list[bytes], lesson: Lesson | None, masked: bool) -> tuple[Any, ...]:
        stopwatch = self._prepare(lesson, masked)
        action = {
            leaf.name: np.frombuffer(rows, leaf.dtype).reshape(self._count, *leaf.shape)
            for leaf, rows in zip(self._batch.spaces.action, leaves, strict=True)
        }
        return self._encode(self._batch.step_groups({0: action})[0], stopwatch)

    def render(self) -> Any:
        """Returns the frame, or the error, which should cost the video but not the env."""
        try:
            return self._batch.render()
        except Exception as error:
            return RollcastError(str(error) or repr(error))

    def _prepare(self, lesson: Lesson | None, masked: bool) -> Stopwatch:
        self._curriculum.lesson = lesson
        if masked and not self._batch.spaces.masked:  # Envs in other processes have had masks.
            self._batch.declare_masks(in_info=True)
        return Stopwatch()

    def _encode(self, step: Step, stopwatch: Stopwatch) -> tuple[Any, ...]:
        episodes = self._batch.episodes
        if self._metrics:
            self._metrics.observe(step)
        ended = (self._metrics or episodes).take()
        time_taken = stopwatch.read()
        encoded = EncodedStep(
            [rows.tobytes() for rows in step.observation.values()],
            step.reward.tobytes(),
            step.kind.tobytes(),
            None if step.mask is None else step.mask.tobytes(),
            ended if ended.returns else None,
            # An env that is about to be reset has a length of -1.
            episodes.running(-1) if self._config.lockstep else {},
            time_taken.seconds,
            time_taken.compute,
        )
        return tuple(encoded)


class _WarningBuffer(logging.Handler):
    """Keeps Rollcast's warnings for the actor, which logs each once for all its processes."""

    _texts: tuple[str, ...] = ()

    def emit(self, record: logging.LogRecord) -> None:
        self._texts += (record.getMessage(),)

    def take(self) -> tuple[str, ...]:
        texts, self._texts = self._texts, ()
        return texts


def serve(connection: Connection, config: EnvWorkerConfig, count: int) -> None:
    """Answers each command with its result and any warnings, until one is None or fails."""
    redaction.remember(config.secrets)
    redaction.hide_in_output()
    worker, warnings = _EnvWorker(config, count), _WarningBuffer(logging.WARNING)
    ending = threading.Event()
    log.handlers, log.propagate = [warnings], False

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
    last: Failed | None = None
    try:
        with contextlib.suppress(EOFError, OSError):  # The actor is gone.
            while last is None and (command := connection.recv()):
                result = _run_command(worker, *command)
                if isinstance(result, Failed):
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
        close_envs(worker.envs, config.spec.id, broken=last is not None)
        atexit._run_exitfuncs()  # A forked process would exit without the env's own clean-ups.
        with contextlib.suppress(OSError):
            connection.send((Exiting(), warnings.take()))


def _run_command(worker: _EnvWorker, command: str, arguments: tuple[Any, ...]) -> Any:
    try:
        return getattr(worker, command)(*arguments)
    except KeyboardInterrupt as interrupt:
        frames = user_frames(traceback.extract_tb(interrupt.__traceback__))
        return Failed(EnvError, "".join(traceback.format_list(frames)).rstrip(), interrupted=True)
    except Exception as error:
        if isinstance(error, RollcastError) and not isinstance(error, EnvError):
            return Failed(type(error), str(error))
        return Failed(EnvError, str(wrap_user_error("", error, EnvError)))


def _end_with_actor() -> None:
    """Ends this process soon after the actor ends, even if an env hangs."""
    actor = multiprocessing.parent_process()
    assert actor
    actor.join()
    ask_self_to_exit()
    time.sleep(CLOSE_SECONDS)
    os._exit(1)
