"""A learner under many actors, distant actors, and beside another learner. All on loopback.

    python benchmarks/scale.py [load] [fleet] [delay] [ranks]

It prints its tables of docs/benchmarks.md. Run it on an idle machine.

load    Lightweight actors, each on its own connection, are timed for 10 s after 5 s of warm-up.
        Latency is from a step to its actions, or under local inference from an unroll to the next
        credit, which training limits. The learner's processor time includes its training. Idle KB
        is the growth of its resident memory for each actor that has connected and sent nothing.
fleet   Real actors train until the last 100 episodes average 475. The shares are the worst of all
        seeds. With either fleet, some runs lose the pole just before the end and take several
        times as long. Runs are not in lockstep, so that is not tied to the seed.
delay   One actor is timed for 6 s behind a proxy that adds 10 ms each way, and then with as many
        envs behind one that adds nothing. The share that is kept is the median over such pairs.
ranks   Two gloo ranks under torchrun have an actor of 8 envs each, and compare the SHA-256 of their
        weights. The evaluation is 16 greedy episodes with the last weights.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from commands import ENVIRONMENT, as_flags, command, free_port, output_of
from rollcast.status import fetch_status
from rollcast_actor.runtime.options import ActorOptions
from rollcast_common.errors import RollcastError

HERE = Path(__file__).parent
PATIENCE_SECONDS = 300
# A pool of four such batches lets all 16,000 envs of the largest crowd collect at once.
CROWD = {"algo": {"unroll_length": 16, "batch_size": 65536, "epochs": 1, "minibatches": 8}}
ROUND_TRIP_SECONDS = 0.02
DELAY_SECONDS = 6


class Scene(ExitStack):
    """A run directory, and processes that end with it."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.run = self.folder / "run"
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"

    def start(self, *words: object, **options: Any) -> subprocess.Popen[str]:
        options = {"stdout": subprocess.DEVNULL, "env": ENVIRONMENT} | options
        process = subprocess.Popen([*map(str, words)], text=True, **options)
        self.callback(process.wait)
        self.callback(process.terminate)
        return process

    def learner(self, settings: dict[str, Any], *launcher: object, **options: Any) -> Any:
        place = {"run_dir": str(self.run), "port": self.port, "metrics_port": 0}
        process = self.start(*launcher, command("learner"), *as_flags(place | settings), **options)
        self.status_when(lambda _: True)
        return process

    def actor(self, *flags: object, address: str | None = None) -> subprocess.Popen[str]:
        return self.start(command("actor"), "--learner", address or self.address, *flags)

    def status_when(self, done: Callable[[dict[str, Any]], bool]) -> dict[str, Any]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(RollcastError):
                if done(status := fetch_status(ActorOptions(self.address))):
                    return status
            time.sleep(0.2)
        raise SystemExit(f"The learner at {self.address} did not get there.")

    def summary(self) -> dict[str, Any]:
        return dict(json.loads((self.run / "summary.json").read_text()))

    def score(self) -> float:
        played = output_of(command("rollcast"), "eval", self.run, "--json", "--episodes", 16)
        return float(json.loads(played)["mean_return"])


@contextmanager
def crowd(scene: Scene, count: int, mode: str, seconds: float) -> Iterator[Callable[[], Any]]:
    """Idle inside the block, until the function is called that sets them going."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    inference, *socket = mode.split(", ")
    arguments = scene.address, count, inference, seconds, *socket
    process = scene.start(sys.executable, HERE / "crowd.py", *arguments, **pipes)
    assert process.stdout and process.stdout.readline() == "idle\n"
    yield lambda: json.loads(process.communicate("\n", PATIENCE_SECONDS)[0])
    process.kill()


def load(seconds: float = 10) -> Iterator[str]:
    yield (
        "| Inference | Actors | Messages/s | Per processor second | Steps/s | Least share "
        "| p50 ms | p99 ms | Idle KB |\n" + "|---" * 9 + "|"
    )
    for mode in ("central", "central, socket", "local"):
        rates, settings = {}, CROWD | {"steps": 1e12, "inference": mode.partition(",")[0]}
        for count in (10, 100) if "socket" in mode else (10, 100, 1000):
            with Scene() as scene:
                learner = psutil.Process(scene.learner(settings).pid)
                # The first actor brings the model, which is no part of what an actor costs.
                with crowd(scene, 1, mode, 0):
                    before = learner.memory_info().rss
                scene.status_when(lambda status: not status["actors"])
                with crowd(scene, count, mode, seconds) as go:
                    each = (learner.memory_info().rss - before) / count / 1e3
                    learner.cpu_percent()
                    r = go()
                    messages, cores = r["messages_per_second"], learner.cpu_percent() / 100
            rates[count] = r["steps_per_second"]
            yield (
                f"| {mode} | {count:,} | {messages:,.0f} | {messages / cores:,.0f} "
                f"| {rates[count]:,.0f} | {r['least_share']:.0%} | {r['p50'] * 1e3:,.1f} "
                f"| {r['p99'] * 1e3:,.1f} | {each:,.0f} |"
            )
        if 1000 in rates:
            yield f"| {mode} | 1,000 against 100 | | | {rates[1000] / rates[100]:.0%} | | | | |"


def solve_with(actors: int, seed: int, inference: str) -> tuple[int, float, float]:
    """The steps to 475, the least that an actor supplied of its share, and the share dropped."""
    with Scene() as scene:
        settings = {"seed": seed, "stop_at": 475, "envs": 64 // actors, "inference": inference}
        gate = {"callbacks": [{f"{HERE / 'gate.py'}:Gate": {"actors": actors}}]}
        learner = scene.learner({"env": "CartPole-v1", "report_seconds": 1} | settings | gate)
        for _ in range(actors):
            scene.actor()
        last = scene.status_when(lambda status: len(status["actors"]) == actors)
        while learner.poll() is None:
            time.sleep(0.5)
            with suppress(RollcastError):
                status = fetch_status(ActorOptions(scene.address))
                last = status if len(status["actors"]) == actors else last
        summary = scene.summary()
        final = json.loads((scene.run / "metrics.jsonl").read_text().splitlines()[-1])
        assert summary["stop_reason"] == "stop_at", summary
    supplied = [actor["steps"] for actor in last["actors"]]
    dropped = sum(final[f"{why}_steps"] for why in ("stale", "abandoned", "invalid"))
    return summary["steps"], min(supplied) * actors / sum(supplied), dropped / summary["steps"]


def fleet(seeds: int = 9) -> Iterator[str]:
    yield (
        "| Actors | Steps to 475, each seed | Median | Least share | Dropped |\n" + "|---" * 5 + "|"
    )
    for actors in (2, 32):
        steps, shares, dropped = zip(
            *(solve_with(actors, s, "auto") for s in range(seeds)), strict=True
        )
        yield (
            f"| {actors} × {64 // actors} envs | {' / '.join(f'{n / 1e3:,.0f}k' for n in steps)} "
            f"| {median(steps) / 1e3:,.0f}k | {min(shares):.0%} | {max(dropped):.1%} |"
        )


def rate_through_proxy(inference: str, round_trip: float, *flags: object) -> tuple[float, int]:
    """Returns the steps a second, and the envs that the actor has chosen."""
    with Scene() as scene:
        scene.learner({"env": "CartPole-v1", "steps": 1e9, "seed": 0, "inference": inference})
        port = free_port()
        scene.start(sys.executable, HERE / "delay.py", port, scene.port, round_trip)
        scene.actor(*flags, address=f"127.0.0.1:{port}")
        first = scene.status_when(lambda status: status["metrics"]["updates"] >= 2)["metrics"]
        time.sleep(DELAY_SECONDS)
        last = scene.status_when(lambda _: True)
    steps, elapsed = (last["metrics"][key] - first[key] for key in ("steps", "seconds"))
    return steps / elapsed, last["actors"][0]["envs"]


def delay(runs: int = 3) -> Iterator[str]:
    yield (
        "| Inference | Envs | 20 ms, steps/s | No delay, as many envs | Kept |\n" + "|---" * 5 + "|"
    )
    for inference in ("local", "central"):
        far, near = [], []
        for _ in range(runs):
            rate, envs = rate_through_proxy(inference, ROUND_TRIP_SECONDS)
            far.append(rate)
            near.append(rate_through_proxy(inference, 0, "--envs", envs)[0])
        kept = median(slow / fast for slow, fast in zip(far, near, strict=True))
        rates = " | ".join("/".join(f"{rate:,.0f}" for rate in each) for each in (far, near))
        yield f"| {inference} | {envs:,} | {rates} | {kept:.0%} |"


def ranks(seeds: int = 3) -> Iterator[str]:
    yield "| Seed | Steps to 475 | Seconds | Evaluation | The ranks' weights |\n" + "|---" * 5 + "|"
    for seed in range(seeds):
        with Scene() as scene:
            # With these, torchrun opens no port of its own, which it would on every interface.
            torchrun = (command("torchrun"), "--nproc-per-node=2", "--local-addr=127.0.0.1")
            meeting = ("--rdzv-backend=c10d", "--rdzv-conf=store_type=file")
            learner = scene.learner(
                {"env": "CartPole-v1", "seed": seed, "stop_at": 475, "envs": 8},
                *(
                    *torchrun,
                    *meeting,
                    f"--rdzv-endpoint={scene.folder / 'meeting'}",
                    "--no-python",
                ),
                env=ENVIRONMENT
                | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "OMP_NUM_THREADS": "1"},
            )
            scene.actor("--processes", 2)
            learner.wait(PATIENCE_SECONDS)
            summary, log = scene.summary(), (scene.run / "log.txt").read_text()
            assert summary["stop_reason"] == "stop_at" and re.search("Rank 1: Actor .* joined", log)
            alike = "identical" if "same weights" in log and "drifted" not in log else "differ"
            steps, seconds = summary["steps"], summary["seconds"]
            yield f"| {seed} | {steps:,} | {seconds:.0f} | {scene.score():.0f} | {alike} |"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (load, fleet, delay, ranks)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}")
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - parts.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    for name in chosen:
        for line in parts[name]():
            print(line, flush=True)
        print()
