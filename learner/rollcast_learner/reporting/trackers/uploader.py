"""The program that follows a run's files, and sends what is new to its tracker.

It reads two lines of JSON: the run, and at last how it ended. It writes lines for the run's log.
Since the files hold everything, nothing is lost while the tracker is down.
"""

import json
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollcast_learner.core.run_files import METRICS_FILE, VIDEOS
from rollcast_learner.reporting.trackers.base import TrackedRun, Tracker

_POLL_SECONDS, _LONGEST_PAUSE = 5.0, 60.0
_ORPHAN_SECONDS = 60
_BYTES_AT_ONCE = 1 << 20
# Between reports, a row is sent only if the run has grown by this factor.
_GROWTH = 1.1


class TrackerUploader:
    def __init__(self, run: TrackedRun) -> None:
        self.tracker = _open(run)
        self._run, self._folder = run, Path(run.folder)
        self._offset = 0
        self._sent = {"steps": self.tracker.steps, "seconds": -run.report_seconds}
        self._unsent: dict[str, float] | None = None
        self._videos = {file for file, steps in self._find_videos() if steps <= self.tracker.steps}

    def catch_up(self) -> None:
        with (self._folder / METRICS_FILE).open("rb") as file:
            file.seek(self._offset)
            while lines := [x for x in file.readlines(_BYTES_AT_ONCE) if x.endswith(b"\n")]:
                self._send_rows([*map(json.loads, lines)])
                file.seek(offset := self._offset + sum(map(len, lines)))
                self._offset = offset
        for video, steps in self._find_videos():
            if video not in self._videos:
                self.tracker.log_video(video, steps)
                self._videos.add(video)

    def finish(self, stop_reason: str, policy: str | None) -> None:
        if self._unsent and self._unsent["steps"] >= self._sent["steps"]:
            self.tracker.log_metrics([self._unsent])
        self._unsent = None
        self.tracker.finish(stop_reason, Path(policy) if policy else None)

    def _send_rows(self, rows: list[dict[str, Any]]) -> None:
        """Leaves out steps that the tracker has, as after a resume from an earlier checkpoint."""
        chosen, last, unsent = [], self._sent, self._unsent
        for row in ({k: v for k, v in whole.items() if v is not None} for whole in rows):
            is_due = row["seconds"] >= last["seconds"] + 0.9 * self._run.report_seconds
            if row["steps"] > last["steps"] * (1 if is_due else _GROWTH):
                chosen.append(last := row)
            unsent = None if row is last else row
        if chosen:
            self.tracker.log_metrics(chosen)
        self._sent, self._unsent = last, unsent

    def _find_videos(self) -> list[tuple[Path, int]]:
        files = sorted(self._folder.glob(f"{VIDEOS}/step-{'[0-9]' * 12}.mp4"))
        return [(file, int(file.stem.removeprefix("step-"))) for file in files]


def _open(run: TrackedRun) -> Tracker:
    if run.tracker == "wandb":
        from rollcast_learner.reporting.trackers.weights_and_biases import WandbTracker

        return WandbTracker(run)
    from rollcast_learner.reporting.trackers.ml_flow import MlflowTracker

    return MlflowTracker(run)


def _follow(run: TrackedRun, ending: "queue.Queue[Any]", tell: Callable[[str, str], None]) -> int:
    """Returns the exit status. Once the run has ended, there is one last try."""
    uploader, end, failures = None, None, 0
    while True:
        try:
            if not uploader:
                uploader = TrackerUploader(run)
                tell("info", f"The run is tracked in {uploader.tracker.url}.")
            uploader.catch_up()
            if end:
                uploader.finish(**end)
                return 0
            if failures:
                tell("info", f"{run.tracker} has caught up.")
            failures = 0
        except Exception as error:
            if not failures:
                cause = f"{error}".partition("\n")[0][:300] or repr(error)
                tell("warning", f"{run.tracker} cannot be reached, and is tried again: {cause}")
            if end:
                return 1
            failures += 1
        with suppress(queue.Empty):
            end = ending.get(timeout=min(_POLL_SECONDS * max(1, failures), _LONGEST_PAUSE))


def _await_end(ending: "queue.Queue[Any]") -> None:
    line = sys.stdin.readline()
    ending.put(json.loads(line) if line else {"stop_reason": "killed", "policy": None})
    sys.stdin.read()
    time.sleep(_ORPHAN_SECONDS)  # The learner is gone, and cannot end this process if it hangs.
    os._exit(1)


def main() -> None:
    pipe = os.dup(1)
    os.dup2(2, 1)

    def tell(level: str, text: str) -> None:
        with suppress(BrokenPipeError):
            os.write(pipe, f"{json.dumps([level, text])}\n".encode())

    run, ending = TrackedRun(**json.loads(sys.stdin.readline())), queue.Queue[Any]()
    threading.Thread(target=_await_end, args=(ending,), daemon=True).start()
    os._exit(_follow(run, ending, tell))


if __name__ == "__main__":
    main()
