"""Plain envs in processes of their own, whose steps overlap."""

import dataclasses
import itertools
import logging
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

from rollcast_actor.envs.batch import SingleAgentEnvBatch, Steps
from rollcast_actor.envs.episodes import SingleAgentEpisodeLog
from rollcast_actor.envs.restarts import EnvError, RestartPolicy
from rollcast_actor.pool.env_process import EnvProcess, close_processes
from rollcast_actor.pool.env_worker import EnvWorkerConfig, Failed, Stepped
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_common.data.spaces import Array, Arrays, Spec
from rollcast_common.data.steps import FIRST, KIND, REWARD, Step
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import RollcastError, redaction
from rollcast_common.process.machine import allow_open_files
from rollcast_common.user_code import references

log = logging.getLogger("rollcast.actor")

_CHECK_SECONDS = 0.25
_TURN_SECONDS = 0.001
_LEAST_GRACE_SECONDS = 0.002
_FILES_FOR_EACH_PROCESS = 4


@dataclasses.dataclass(frozen=True)
class ProcessOptions:
    lockstep: bool = True
    """Whether each step waits for all envs. If not, it has the rows of those that are ready."""
    hang_seconds: float = math.inf
    """How long one call of an env may take before its process is replaced."""
    alone: bool = True
    """Whether the actor has no other group, which it would have to see to while this one waits."""


class _ReportedTally(SingleAgentEpisodeLog):
    """Holds what the tallies in the env processes have counted."""

    def __init__(self, slots: int) -> None:
        super().__init__(slots)
        self._under_way = [(0.0, 0)] * slots

    def update(self, first_slot: int, stepped: Stepped) -> None:
        for index, so_far in stepped.under_way.items():
            self._under_way[first_slot + index] = so_far
        ended, new = self.ended, stepped.ended
        if new is None:
            return
        for name in dict.fromkeys([*ended.metrics, *new.metrics]):
            values = ended.metrics.setdefault(name, [math.nan] * len(ended.returns))
            values += new.metrics.get(name, [math.nan] * len(new.returns))
        ended.returns += new.returns
        ended.lengths += new.lengths
        ended.lessons += new.lessons
        ended.slots += [first_slot + index for index in new.slots]

    def length(self, slot: int) -> int:
        return self._under_way[slot][1]

    def reached(self, length: int) -> dict[int, tuple[float, int]]:
        return {slot: so_far for slot, so_far in enumerate(self._under_way) if so_far[1] >= length}


class ProcessEnvBatch(SingleAgentEnvBatch):
    """A process whose env raises, hangs or dies is replaced, while the others go on.

    Its episodes come with the user's metrics, since callbacks run in the env processes.
    """

    episodes: _ReportedTally

    def __init__(
        self,
        spec: EnvSpec,
        count: int,
        processes: int,
        options: ProcessOptions,
        *,
        first_seed: int = 0,
        render: bool = False,
        restarts: RestartPolicy | None = None,
        curriculum: CurrentLesson | None = None,
        build_error: type[RollcastError] = EnvError,
    ) -> None:
        """Raises `build_error` unless all envs can be built."""
        self.name = spec.id
        provided = cloudpickle.dumps(references.provided)
        self._recipe = EnvWorkerConfig(
            spec, render, options.lockstep, provided, redaction.known_in(spec)
        )
        self._options = options
        self._restarts = restarts
        self._curriculum = curriculum or CurrentLesson()
        self._said: set[str] = set()
        self._processes: list[EnvProcess] = []
        self._asked: list[EnvProcess] = []
        """Those whose rows were in the last step, and so await their actions."""
        self._rngs: list[random.Random] = []
        self._durations = deque[tuple[float, float]](maxlen=64)
        """The time and the processor time of some recent steps."""
        self._checked_at = perf_counter()
        allow_open_files(1024 + _FILES_FOR_EACH_PROCESS * processes)
        try:
            built = self._build(count, processes, first_seed, build_error)
            super().__init__(spec.id, count, built.observation_space, built.action_space)
        except BaseException:
            self.close()
            raise
        self.metadata = built.metadata
        self.episodes = _ReportedTally(count)

    def reset(self, first_seed: int) -> Step:
        while any(process.busy for process in self._processes):  # Their episodes are given up.
            self._take_steps(self._busy(), _CHECK_SECONDS)
        self._rngs = [random.Random(f"{first_seed} {p.slots}") for p in self._processes]
        for process in self._processes:
            process.send("reset", first_seed + process.slots.start, *self._context())
        answers = self._gather_all()
        if any(stepped.mask is not None for stepped in answers.values()):
            self.spaces = dataclasses.replace(self.spaces, masked=True)
        return self._join(answers)

    def step(self, action: Arrays) -> Step:
        self._send(action)
        return self._join(self._gather_all())

    def step_groups(self, actions: dict[int, Arrays]) -> Steps:
        if self._options.lockstep:
            return {0: self.step(actions[0])}
        if self._asked:
            self._send(actions[0])
        return {0: self._join(answers)} if (answers := self._gather_ready()) else {}

    def info(self, slot: int, last: bool) -> dict[str, Any]:
        process = next(process for process in self._processes if slot in process.slots)
        return dict(self._call(process, "info", slot - process.slots.start))

    def render(self) -> Any:
        return self._call(self._processes[0], "render")

    def close(self) -> None:
        close_processes(self._processes, self.name)

    def _build(self, count: int, processes: int, seed: int, kind: type[RollcastError]) -> Any:
        bounds = [count * index // processes for index in range(processes + 1)]
        for first, end in itertools.pairwise(bounds):
            self._processes.append(process := self._start(range(first, end)))
            process.send("build", seed + first, calls=2)  # The imports count as a call.
        built = None
        while busy := self._busy():
            for answer in self._take(busy, _CHECK_SECONDS).values():
                if isinstance(answer, Failed) and answer.kind is EnvError:
                    raise kind(f"{self.name} could not be built{answer.text}")
                if isinstance(answer, Failed):
                    raise answer.kind(answer.text)
                built = built or pickle.loads(answer)
        return built

    def _start(self, slots: range) -> EnvProcess:
        return EnvProcess(self._recipe, slots, self._options.hang_seconds, self._warn)

    def _warn(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            log.warning("%s", text)

    def _context(self) -> tuple[Any, bool]:
        return self._curriculum.lesson, self.spaces.masked

    def _busy(self) -> list[EnvProcess]:
        return [process for process in self._processes if process.busy]

    def _send(self, action: Arrays) -> None:
        asked, self._asked, row, context = self._asked, [], 0, self._context()
        leaves = [np.asarray(action[leaf.name], leaf.dtype) for leaf in self.spaces.action]
        for process in asked:
            rows = slice(row, row := row + len(process.slots))
            process.send("step", [leaf[rows].tobytes() for leaf in leaves], *context)

    def _call(self, process: EnvProcess, command: str, *arguments: Any) -> Any:
        """Asks a process that is not in the middle of a step, and waits for its answer."""
        process.send(command, *arguments)
        while not (answers := self._take([process], _CHECK_SECONDS, only=True)):
            pass
        if isinstance(answer := answers[process], Failed):
            raise EnvError(f"{self.name} failed{answer.text}")
        if isinstance(answer, RollcastError):
            raise answer
        return answer

    def _gather_all(self) -> dict[EnvProcess, Stepped]:
        answers: dict[EnvProcess, Stepped] = {}
        while busy := self._busy():
            answers |= self._take_steps(busy[-1:], _CHECK_SECONDS)
        return answers

    def _gather_ready(self) -> dict[EnvProcess, Stepped]:
        patience = _CHECK_SECONDS if self._options.alone else _TURN_SECONDS
        if not (answers := self._take_steps(self._busy(), patience)):
            return answers
        deadline = perf_counter() + self._grace()
        while due := [process for process in self._busy() if not process.late]:
            if (left := deadline - perf_counter()) > 0:
                answers |= self._take_steps(due[-1:], left)
            else:
                for process in due:
                    process.late = True
        return answers

    def _grace(self) -> float:
        """Returns how long the other envs get to join the first that is ready.

        Envs of equal speed so stay in one batch, which takes one call of the policy and leaves no
        padding in an unroll.
        """
        if not self._durations:
            return _CHECK_SECONDS
        seconds, computing = map(statistics.median, zip(*self._durations, strict=True))
        # Envs that compute may have to take turns on a core, with each other and the learner.
        turns = len(self._processes) + 50 * (computing > seconds / 2)
        return float(
            max(_LEAST_GRACE_SECONDS, seconds / 10, min(turns * computing, _CHECK_SECONDS))
        )

    def _take(
        self, awaited: list[EnvProcess], seconds: float, only: bool = False
    ) -> dict[EnvProcess, Any]:
        """Waits for one of `awaited`. Returns the answers of all that are ready, unless `only`
        those of `awaited` are wanted."""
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

    def _take_steps(self, awaited: list[EnvProcess], seconds: float) -> dict[EnvProcess, Stepped]:
        steps = {}
        for process, answer in self._take(awaited, seconds).items():
            if isinstance(answer, Failed):
                self._replace(process, answer)
            else:
                steps[process] = Stepped(*answer)
        return steps

    def _replace(self, broken: EnvProcess, failure: Failed) -> None:
        """The new process answers with a FIRST row, from which no terminal is learned."""
        if failure.kind is not EnvError:
            raise failure.kind(failure.text)
        error = EnvError(f"{self.name} failed{failure.text}")
        if not self._restarts:
            raise error
        index = self._processes.index(broken)
        self._restarts.count((self, index), error)
        fresh = self._processes[index] = self._start(broken.slots)
        fresh.send("reset", self._rngs[index].getrandbits(30), *self._context(), calls=3)

    def _join(self, answers: dict[EnvProcess, Stepped]) -> Step:
        self._asked = sorted(answers, key=lambda process: process.slots.start)
        parts = [answers[process] for process in self._asked]
        for process, part in zip(self._asked, parts, strict=True):
            self.episodes.update(process.slots.start, part)
            if part.kind[0] != FIRST:
                self._durations.append((part.seconds, part.processor_seconds))
            if part.ended and self._restarts:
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
            step.slots = np.array([slot for p in self._asked for slot in p.slots], np.int32)
        return step


def _rows(spec: Spec, pieces: Iterable[bytes]) -> Array:
    return np.frombuffer(bytearray().join(pieces), spec.dtype).reshape(-1, *spec.shape)
