"""Spreads a long evaluation over the machine's cores."""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import cloudpickle

from rollcast.playing import helper
from rollcast.playing.progress import EvaluationProgress
from rollcast.playing.runner import EpisodeRunner, EpisodeShare, Plan, Played
from rollcast_actor.process.worker import CHILD_VARIABLE, ONE_THREAD
from rollcast_actor.runtime.system import OWN_GROUP, kill_group
from rollcast_common.logs import log
from rollcast_common.process.machine import free_memory, resident_bytes, usable_cores
from rollcast_common.user_code import references

# A helper takes about this long to import torch, so only an evaluation that lasts gets any.
_START_SECONDS = 2.0
_CLOSE_SECONDS = 12
_WAKE_SECONDS = 0.05


class Helpers:
    """This process plays too. A helper takes shares once it is ready, and so holds nothing up."""

    def __init__(self, plan: Plan, processes: int | None) -> None:
        """Build it before the env changes the working directory."""
        self._plan, self._processes = plan, processes or usable_cores()
        self._folder, self._path = Path.cwd(), list(sys.path)
        self._bytes_before = resident_bytes()
        self._waiting: deque[EpisodeShare] = deque()
        self._played: dict[EpisodeShare, Played] = {}
        self._children: list[subprocess.Popen[bytes]] = []
        self._may_start = True

    def play(self, runner: EpisodeRunner, shares: list[EpisodeShare]) -> list[Played]:
        self._waiting.extend(shares)
        total, began = sum(len(share.episodes) for share in shares), time.monotonic()
        progress, ended_before, known = EvaluationProgress(total, runner.max_steps), 0, 0
        self._may_start = runner.may_have_copies

        def on_progress(ended: int, longest: int) -> None:
            nonlocal ended_before, known
            if known != len(self._played):
                done = list(self._played)
                ended_before, known = sum(len(share.episodes) for share in done), len(done)
            progress.update(ended_before + ended, longest)
            if self._may_start and (seconds := time.monotonic() - began) > _START_SECONDS:
                left = seconds * len(self._waiting) / (known + 1)
                if left > 2 * _START_SECONDS:
                    self._start()

        try:
            while len(self._played) < len(shares):
                if share := self._take():
                    self._played[share] = runner.play(share, on_progress)
                else:
                    time.sleep(_WAKE_SECONDS)
                on_progress(0, 0)
        finally:
            self._waiting.clear()
            progress.close(ended_before)
        return [self._played[share] for share in shares]

    def close(self) -> None:
        for child in self._children:
            assert child.stdin
            with suppress(OSError):
                child.stdin.close()
        for child in self._children:
            with suppress(subprocess.TimeoutExpired):
                child.wait(_CLOSE_SECONDS)
            child.kill()
            kill_group(child.pid)
            child.wait()

    def _take(self) -> EpisodeShare | None:
        with suppress(IndexError):
            return self._waiting.popleft()
        return None

    def _start(self) -> None:
        self._may_start = False
        each_bytes = (300 << 20) + max(0, resident_bytes() - self._bytes_before)
        count = min(self._processes - 1, len(self._waiting), free_memory() // (2 * each_bytes))
        try:
            job = cloudpickle.dumps((self._plan, references.provided)) if count > 0 else b""
            for number in range(1, count + 1):
                child = subprocess.Popen(
                    [sys.executable, "-P", "-m", helper.__name__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    cwd=self._folder,
                    env={**ONE_THREAD, **os.environ, CHILD_VARIABLE: "1"},
                    **OWN_GROUP,
                )
                self._children.append(child)
                threading.Thread(target=self._feed, args=(child, number, job), daemon=True).start()
        except Exception as error:  # The user's objects may fail to be pickled in any way.
            log.warning("The evaluation does not use more cores: %s.", error)

    def _feed(self, child: "subprocess.Popen[bytes]", number: int, job: bytes) -> None:
        share, pipe, answers = None, child.stdin, child.stdout
        assert pipe and answers
        try:
            with answers:
                pickle.dump((number, self._path, job), pipe)
                pipe.flush()
                pickle.load(answers)
                while share := self._take():
                    pickle.dump(share, pipe)
                    pipe.flush()
                    self._played[share] = pickle.load(answers)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self._waiting.extend([share] if share else [])
