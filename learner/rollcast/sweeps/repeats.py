"""`rollcast train --runs N`: one config over several seeds."""

import statistics
import time
from collections import deque
from typing import Any

from rollcast.sweeps.places import CORES, TICK_SECONDS, Child, catching_signals, find_places
from rollcast_common.errors import RollcastError, UsageError
from rollcast_common.machine import usable_cores
from rollcast_learner.checkpoints.directory import new_run_folder
from rollcast_learner.config.launch import Launch


def repeat(launch: Launch, runs: int, parallel: int | None) -> None:
    """Run k has the folder `run-k`, and the seed after its predecessor's if one was given."""
    config, values = launch.config, launch.given
    if runs > 1 and (config.port or config.metrics_port):
        raise UsageError(
            "Each of several runs takes free ports, so give no --port or --metrics-port."
        )
    cores = max(1, usable_cores() // parallel) if parallel else config.actors and config.actors + 1
    free = find_places(config, cores or CORES, None, parallel)[:runs]
    parent = (config.run_dir or str(new_run_folder(config.env.id or "runs"))).rstrip("/")
    print(f"Making {runs} run(s) in {parent}, {len(free)} at a time.", flush=True)
    start: dict[str, Any] = {"resume": launch.resume, "force": launch.force, "token": launch.token}
    waiting, children = deque(range(runs)), list[Child]()
    summaries: list[dict[str, Any]] = []
    with catching_signals() as interrupted:
        while children or (waiting and not interrupted.is_set()):
            while free and waiting and not interrupted.is_set():
                number = waiting.popleft()
                seed = {} if values.get("seed") is None else {"seed": (config.seed or 0) + number}
                children.append(Child(values | seed, f"{parent}/run-{number}", free.pop(), **start))
            time.sleep(TICK_SECONDS)
            for child in children if interrupted.is_set() else ():
                child.stop()
            for child in [child for child in children if not child.running]:
                children.remove(child)
                free.append(child.place)
                summaries += _conclude(child)
    if interrupted.is_set():
        print(f"Stopped. To go on, add to the same command: --resume --run-dir {parent}")
        return
    scores = [score for summary in summaries if (score := _score(summary)) is not None]
    if len(scores) > 1:
        mean, deviation = statistics.fmean(scores), statistics.stdev(scores)
        print(f"Mean return {mean:.5g}, deviation {deviation:.3g}, over {len(scores)} runs.")
        print(f"To draw them: rollcast plot {parent}/*")
    if len(summaries) < runs:
        raise RollcastError(f"{runs - len(summaries)} of {runs} runs failed.")


def _conclude(child: Child) -> list[dict[str, Any]]:
    if failure := child.failure():
        print(f"{child.run_dir} failed: {failure}", flush=True)
        return []
    summary = child.summary()
    score = "none" if _score(summary) is None else f"{_score(summary):.5g}"
    print(f"{child.run_dir}: return {score} after {summary['steps']:,} steps.", flush=True)
    return [summary]


def _score(summary: dict[str, Any]) -> float | None:
    score: float | None = summary[
        "mean_return" if summary["eval_return"] is None else "eval_return"
    ]
    return score
