"""Ten minutes of CartPole with 8 actors and a run in MinIO, while everything is killed in turn.

    python benchmarks/soak.py [--seconds 600] [--seed 0]

It plays the scheduler: a learner that is gone is started again with the same command line, on
another port. Actors are restarted by their own supervisor, and find the learner through the bucket.

Each new learner has an empty disk. To fit all faults in, the run saves every 3 s, with a lease of
3 s and a hang limit of 6 s. The targets are 100 faults of actors, 10 of the learner and 2 of MinIO.
"""

import argparse
import contextlib
import json
import os
import random
import re
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.minio_server import ACCESS_KEY, BUCKET, SECRET_KEY, Minio
from support.processes import ANY_PORTS, Command, free_port, program, sets, wait_until

URL = f"s3://{BUCKET}/soak"
ACTORS = 8
# Shares of the run. The first learner runs long, to show whether its memory levels off.
KILLS = [0.3 + 0.06 * kill for kill in range(11)]
OUTAGES = [(0.1, 0.15), (0.635, 0.655)]
ACTOR_FAULT_SECONDS = 4.5
LEARNER = (
    *("learner", *ANY_PORTS, "--env", "CartPole-v1", "--envs", 8, "--run-dir", URL, "--resume"),
    *sets(checkpoint__every_seconds=3, storage__lease_seconds=3, flow__credit_seconds=2),
    *sets(algo__batch_size=2048, algo__lr="{start: 1e-3, end: 0}"),
)


@dataclass
class LearnerProcess:
    """One start of the learner."""

    command: Command
    back_after: float | None = None
    """Seconds from listening to the end of the first update."""
    megabytes: list[float] = field(default_factory=list)

    def watch(self) -> None:
        with contextlib.suppress(AssertionError, OSError, psutil.Error):
            resumed = re.search(r"at step ([\d,]+)", self.command.expect("(?s).*Listening")[0])
            listening, steps = time.monotonic(), int(resumed[1].replace(",", "")) if resumed else 0
            wait_until(lambda: self.command.metric("steps_total") > steps)
            self.back_after = time.monotonic() - listening
            process = psutil.Process(self.command.process.pid)
            while self.command.process.poll() is None:
                self.megabytes.append(process.memory_info().rss / 1e6)
                time.sleep(1)


class Soak:
    def __init__(self, minio: Minio, seconds: float, seed: int) -> None:
        self.faults = Counter[str]()
        self.learners: list[LearnerProcess] = []
        self.updates_in_outages = 0
        self._minio, self._seconds, self._seed = minio, seconds, seed
        self._random = random.Random(seed)
        self._thaws: dict[psutil.Process, float] = {}
        flags = ("--processes", ACTORS, "--hang-seconds", 6, "--restarts", 10)
        self.actors = Command("actor", "--learner", URL, *flags)

    def run(self) -> None:
        start, kills, next_fault, updates = time.monotonic(), list(KILLS), 10.0, 0.0
        self._start_learner()
        while (now := time.monotonic() - start) < self._seconds:
            share, learner = now / self._seconds, self.learners[-1]
            out = any(begin < share < end for begin, end in OUTAGES)
            if out and self._minio.running and learner.back_after is not None:
                self._minio.stop()
                self.faults["MinIO stopped"] += 1
                updates = learner.command.metric("updates_total")
            elif not out and not self._minio.running:
                self.updates_in_outages += int(learner.command.metric("updates_total") - updates)
                self._minio.start()
                wait_until(self._minio.ready)
            elif (
                kills
                and share > kills[0]
                and self._minio.running
                and learner.back_after is not None
            ):
                kills.pop(0)
                learner.command.kill()
                self.faults["learner killed"] += 1
                self._start_learner()
            if now > next_fault:
                next_fault += ACTOR_FAULT_SECONDS
                self._strike_an_actor(now)
            self._thaw(now)
            time.sleep(0.05)
        self._thaw(float("inf"))

    def finish(self) -> None:
        """Interrupt the learner, and let one more find the run finished and dismiss the actors."""
        self.learners[-1].command.signal(signal.SIGTERM)
        self.learners[-1].command.exits(0)
        Command(*LEARNER, "--updates", 1).exits(0)
        self.actors.exits(0)

    def close(self) -> None:
        self._thaw(float("inf"))
        for command in (self.actors, *(learner.command for learner in self.learners)):
            command.kill()

    def _start_learner(self) -> None:
        # Each has a folder of its own, so it finds nothing that its predecessor left behind.
        new_machine = {"TMPDIR": tempfile.mkdtemp(dir=os.environ["TMPDIR"])}
        limits = ("--max-seconds", self._seconds, "--seed", self._seed)
        self.learners.append(LearnerProcess(Command(*LEARNER, *limits, env=new_machine)))
        threading.Thread(target=self.learners[-1].watch, daemon=True).start()

    def _strike_an_actor(self, now: float) -> None:
        with contextlib.suppress(psutil.Error, IndexError):
            worker = self._random.choice(
                [w for w in self.actors.children() if w not in self._thaws]
            )
            fault = self._random.choice(["killed", "killed", "frozen for 3 s", "frozen for good"])
            worker.kill() if fault == "killed" else worker.suspend()
            self._thaws[worker] = now + (3 if fault == "frozen for 3 s" else 30)
            self.faults[f"actor {fault}"] += 1

    def _thaw(self, now: float) -> None:
        for worker in [worker for worker, when in self._thaws.items() if when <= now]:
            del self._thaws[worker]
            with contextlib.suppress(psutil.Error):
                worker.resume()


def report(soak: Soak) -> bool:
    faults, learners = soak.faults, soak.learners
    evaluation = Command("rollcast", "eval", URL, "--json", "--episodes", 100)
    played = json.loads(evaluation.exits(0).splitlines()[-1])  # Its log comes first.
    resumed = [
        re.search(r"Resuming .* at step ([\d,]+)", learner.command.output)
        for learner in learners[1:]
    ]
    back = [learner.back_after for learner in learners[1:]]
    first = learners[0].megabytes
    thirds = [median(first[i * len(first) // 3 : (i + 1) * len(first) // 3]) for i in range(3)]
    peaks = [round(max(learner.megabytes, default=0)) for learner in learners[1:]]
    struck = sum(count for fault, count in faults.items() if fault.startswith("actor"))
    checks = {
        f"Faults: {dict(faults)}": struck >= 100
        and faults["learner killed"] >= 10
        and faults["MinIO stopped"] == 2,
        f"Updates while MinIO was stopped: {soak.updates_in_outages}": soak.updates_in_outages > 0,
        f"Resumed at steps: {[match and match[1] for match in resumed]}": all(resumed)
        and not any("damaged" in learner.command.output for learner in learners),
        f"Seconds from listening to training: {[b and round(b, 1) for b in back]}": all(
            seconds is not None and seconds <= 5 for seconds in back
        ),
        f"MB in each third of the first learner's {len(first)} s: {[*map(round, thirds)]}; "
        f"the peak of each later one: {peaks}": (thirds[2] <= 1.02 * thirds[1]),
        f"Evaluation at step {played['steps']:,}: {played['mean_return']}": played["mean_return"]
        >= 475,
    }
    for line, passed in checks.items():
        print("ok  " if passed else "MISS", line)
    return all(checks.values())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logs", type=Path, help="a file for all that the processes printed")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        minio = Minio(program("minio"), folder, free_port())
        for name in [name for name in os.environ if name.startswith(("AWS_", "ROLLCAST_"))]:
            del os.environ[name]
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.update(AWS_ACCESS_KEY_ID=ACCESS_KEY, AWS_SECRET_ACCESS_KEY=SECRET_KEY)
        os.environ.update(AWS_ENDPOINT_URL=minio.endpoint, TMPDIR=folder)
        minio.start()
        stack.callback(minio.stop)
        wait_until(minio.ready)
        soak = stack.enter_context(
            contextlib.closing(Soak(minio, arguments.seconds, arguments.seed))
        )
        try:
            soak.run()
            soak.finish()
        finally:
            if arguments.logs:
                outputs = [
                    *(learner.command.output for learner in soak.learners),
                    soak.actors.output,
                ]
                arguments.logs.write_text("\n".join(outputs))
        sys.exit(not report(soak))


if __name__ == "__main__":
    main()
