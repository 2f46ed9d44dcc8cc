"""Steps plain envs in processes of their own, so that their steps overlap."""

import dataclasses
import functools
import itertools
import math
import pickle
import random
import statistics
from collections import deque
from collections.abc import Iterable
from multiprocessing.connection import wait
from time import perf_counter
from typing import Any

import cloudpickle
import numpy as np

from rollcast_actor.adapters.gymnasium import SingleAgentEnvBatch
from rollcast_actor.envs.batch import Steps
from rollcast_actor.envs.faults import EnvError, RestartPolicy
from rollcast_actor.pool.env_process import EnvProcess, close_processes
from rollcast_actor.pool.env_worker import EncodedStep, EnvWorkerConfig, Failed
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_common.data.limits import MAX_SLOTS
from rollcast_common.data.spaces import Array, Arrays, Spec
from rollcast_common.data.steps import FIRST, KIND, REWARD, Step
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import RollcastError, redaction
from rollcast_common.logs import log
from rollcast_common.process.machine import allow_open_files
from rollcast_common.user_code import references

_CHECK_SECONDS = 0.25
_TURN_SECONDS = 0.001
_MIN_GRACE_SECONDS = 0.002
_FILES_FOR_EACH_PROCESS = 4


@dataclasses.dataclass(frozen=True)
class ProcessOptions:
    lockstep: bool = True
    """True if each step waits for all envs. If not, it has the rows of those that are ready."""
    hang_seconds: float = math.inf
    """How long one call of an env may take before its process is replaced."""
    alone: bool = True
    """True if the actor has no other batch, which it would have to step while this one waits."""


class ProcessEnvBatch(SingleAgentEnvBatch):
    """Steps envs in processes, and replaces one whose env raises, hangs or dies.

    Its episodes come with the user's metrics, since callbacks run in the env processes.
    """

    def __init__(
        self,
        spec: EnvSpec,
        count: int,
        processes: int,
        options: ProcessOptions,
        *,
        first_seed: int = 0,
        indices: range = range(MAX_SLOTS),
        render: bool = False,
        restarts: RestartPolicy | None = None,
        curriculum: CurrentLesson | None = None,
        build_error: type[RollcastError] = EnvError,
    ) -> None:
        """Raises `build_error` unless all envs can be built."""
        self.name = spec.id
        provided = cloudpickle.dumps(references.provided)
        secrets = redaction.known_in(spec)
        self._config = EnvWorkerConfig(spec, render, options.lockstep, provided, secrets, indices)
        self._options = options
        self._restarts = restarts
        self._warn_once = functools.cache(functools.partial(log.warning, "%s"))
        self._processes: list[EnvProcess] = []
        self._idle: list[EnvProcess] = []
        """The processes whose rows were in the last step, and which await their actions."""
        self._rngs: list[random.Random] = []
        self._durations = deque[tuple[float, float]](maxlen=64)
        """The time and the processor time of some recent steps."""
        self._checked_at = perf_counter()
        allow_open_files(1024 + _FILES_FOR_EACH_PROCESS * processes)
        try:
            spaces, self.metadata = self._build(count, processes, first_seed, build_error)
            super().__init__(spec.id, count, spaces, curriculum, spec.legacy)
        except BaseException:
            self.close()
            raise

    def reset(self, first_seed: int) -> Step:
        while busy := self._busy():  # Their episodes are given up.
            self._take_steps(busy, _CHECK_SECONDS)
        self._rngs = [random.Random(f"{first_seed} {p.slots}") for p in self._processes]
        for process in self._processes:
            process.send("reset", first_seed + process.slots.start, *self._context())
        answers = self._gather_all()
        if any(encoded.mask is not None for encoded in answers.values()):
            self.spaces = dataclasses.replace(self.spaces, masked=True)
        return self._merge(answers)

    def step(self, action: Arrays) -> Step:
        self._send(action)
        return self._merge(self._gather_all())

    def step_groups(self, actions: dict[int, Arrays]) -> Steps:
        if self._options.lockstep:
            return {0: self.step(actions[0])}
        if self._idle:
            self._send(actions[0])
        return {0: self._merge(answers)} if (answers := self._gather_ready()) else {}

    def render(self) -> Any:
        (process := self._processes[0]).send("render")
        while not (answers := self._take([process], _CHECK_SECONDS, only=True)):
            pass
        if isinstance(frame := answers[process], Failed):
            raise frame.as_error(f"{self.name} failed")
        if isinstance(frame, RollcastError):
            raise frame
        return frame

    def close(self) -> None:
        close_processes(self._processes, self.name)

    def _build(self, count: int, processes: int, seed: int, kind: type[RollcastError]) -> Any:
        bounds = [count * index // processes for index in range(processes + 1)]
        for first, end in itertools.pairwise(bounds):
            self._processes.append(process := self._start(range(first, end)))
            process.send("build", seed + first, calls=2)  # The imports count as a call.
        info = None
        while busy := self._busy():
            for answer in self._take(busy, _CHECK_SECONDS).values():
                if isinstance(answer, Failed):
                    raise answer.as_error(f"{self.name} could not be built", kind)
                info = info or pickle.loads(answer)
        return info

    def _start(self, slots: range) -> EnvProcess:
        config = dataclasses.replace(self._config, indices=self._config.indices[slots.start :])
        return EnvProcess(config, slots, self._options.hang_seconds, self._warn_once)

    def _context(self) -> tuple[Any, bool]:
        return self._curriculum.lesson, self.spaces.masked

    def _busy(self) -> list[EnvProcess]:
        return [process for process in self._processes if process.busy]

    def _send(self, action: Arrays) -> None:
        processes, self._idle = self._idle, []
        row, context = 0, self._context()
        leaves = [np.asarray(action[leaf.name], leaf.dtype) for leaf in self.spaces.action]
        for process in processes:
            rows = slice(row, row := row + len(process.slots))
            process.send("step", [leaf[rows].tobytes() for leaf in leaves], *context)

    def _gather_all(self) -> dict[EnvProcess, EncodedStep]:
        answers: dict[EnvProcess, EncodedStep] = {}
        while busy := self._busy():
            answers |= self._take_steps(busy[-1:], _CHECK_SECONDS)
        return answers

    def _gather_ready(self) -> dict[EnvProcess, EncodedStep]:
        timeout = _CHECK_SECONDS if self._options.alone else _TURN_SECONDS
        if not (answers := self._take_steps(self._busy(), timeout)):
            return answers
        deadline = perf_counter() + self._grace_seconds()
        while due := [process for process in self._busy() if not process.late]:
            if (left := deadline - perf_counter()) > 0:
                answers |= self._take_steps(due[-1:], left)
            else:
                for process in due:
                    process.late = True
        return answers

    def _grace_seconds(self) -> float:
        """Returns how long the other envs get to join the first that is ready.

        This keeps envs of equal speed in one step, which takes one call of the policy and leaves no
        padding in an unroll.
        """
        if not self._durations:
            return _CHECK_SECONDS
        seconds, computing = map(statistics.median, zip(*self._durations, strict=True))
        # Envs that compute may have to take turns on a core, with each other and the learner.
        turns = len(self._processes) + 50 * (computing > seconds / 2)
        return float(max(_MIN_GRACE_SECONDS, seconds / 10, min(turns * computing, _CHECK_SECONDS)))

    def _take(
        self, awaited: list[EnvProcess], seconds: float, only: bool = False
    ) -> dict[EnvProcess, Any]:
        """Waits for one of `awaited`, and reads all ready processes, or `only` those awaited."""
        with HEARTBEAT:
            wait([process.connection for process in awaited], seconds)
        busy = {process.connection: process for process in (awaited if only else self._busy())}
        answers = {}
        for connection in wait(list(busy), 0):
            answer = (process := busy[connection]).receive()
            if not process.busy:
                answers[process] = answer
        # Checks are counted, and not the clock's time, so a job that was suspended has not hung.
        if (now := perf_counter()) - self._checked_at >= _CHECK_SECONDS:
            self._checked_at = now
            for process in busy.values():
                if process.busy and (failure := process.check(_CHECK_SECONDS)):
                    answers[process] = failure
        return answers

    def _take_steps(
        self, awaited: list[EnvProcess], seconds: float
    ) -> dict[EnvProcess, EncodedStep]:
        steps = {}
        for process, answer in self._take(awaited, seconds).items():
            if isinstance(answer, Failed):
                self._restart(process, answer)
            else:
                steps[process] = EncodedStep(*answer)
        return steps

    def _restart(self, broken: EnvProcess, failure: Failed) -> None:
        """Replaces a process. The new one answers with FIRST rows, so no terminal is learned."""
        error = failure.as_error(f"{self.name} failed")
        if not (isinstance(error, EnvError) and self._restarts):
            raise error
        index = self._processes.index(broken)
        self._restarts.record_failure((self, index), error)
        fresh = self._processes[index] = self._start(broken.slots)
        fresh.send("reset", self._rngs[index].getrandbits(30), *self._context(), calls=3)

    def _merge(self, answers: dict[EnvProcess, EncodedStep]) -> Step:
        self._idle = sorted(answers, key=lambda process: process.slots.start)
        parts = [answers[process] for process in self._idle]
        for process, part in zip(self._idle, parts, strict=True):
            first = process.slots.start
            for index, so_far in part.running.items():
                self.episodes.set_running(first + index, *so_far)
            if part.kind[0] != FIRST:
                self._durations.append((part.seconds, part.processor_seconds))
            if ended := part.ended:
                ended.slots = [first + index for index in ended.slots]
                self.episodes.extend(ended)
                if self._restarts:
                    self._restarts.clear()
        step = Step(
            {
                leaf.name: _rows(leaf, (part.observation[index] for part in parts))
                for index, leaf in enumerate(self.spaces.observation)
            },
            _rows(REWARD, (part.reward for part in parts)),
            _rows(KIND, (part.kind for part in parts)),
        )
        if mask := self.spaces.mask:
            everything = b"\1" * mask.size
            step.mask = _rows(mask, (part.mask or everything * len(part.kind) for part in parts))
        if len(step.kind) < self.slots:
            step.slots = np.array([slot for p in self._idle for slot in p.slots], np.int32)
        return step


def _rows(spec: Spec, pieces: Iterable[bytes]) -> Array:
    return np.frombuffer(bytearray().join(pieces), spec.dtype).reshape(-1, *spec.shape)
