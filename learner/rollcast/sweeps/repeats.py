"""`rollcast train --runs N` trains one config with several seeds."""

import shlex
import statistics
import time
from collections import deque
from dataclasses import replace
from typing import Any, cast

from rollcast.sweeps.processes import POLL_SECONDS, RunProcess, allocate_resources, in_group
from rollcast_common.errors import RollcastError, UsageError
from rollcast_common.process.machine import usable_cores
from rollcast_common.process.signals import catch_stop_signals
from rollcast_learner.app.config.earlier_runs import (
    refuse_replacing_source,
    run_exists,
    stored_settings,
)
from rollcast_learner.app.config.launch import Launch, refuse_missing_run
from rollcast_learner.app.config.layers import ConfigLayer, merge
from rollcast_learner.storage.directory import new_run_folder
from rollcast_learner.storage.format import migrate_config


def repeat(launch: Launch, runs: int, parallel: int | None) -> None:
    """Makes the runs. Run k gets the folder `run-k` and, if there is a seed, that seed plus k."""
    config = launch.config
    if runs > 1 and (config.port or config.metrics_port):
        raise UsageError(
            "Each of several runs takes free ports, so give no --port or --metrics-port."
        )
    # A run has a core for its learner, and one for each actor.
    shares = allocate_resources(config, 1 + (config.actors or 1), None, parallel)[:runs]
    free = [replace(share, cores=max(1, usable_cores() // len(shares))) for share in shares]
    parent = (config.run_dir or str(new_run_folder(config.env.id or "runs"))).rstrip("/")
    first = config.model_copy(update={"run_dir": f"{parent}/run-0"})
    refuse_missing_run(replace(launch, config=first))
    for number in range(runs) if launch.force else ():
        refuse_replacing_source(config, f"{parent}/run-{number}")
    settings = [in_group(_settings(launch, parent, k), parent) for k in range(runs)]
    print(f"Making {runs} run(s) in {parent}, {len(free)} at a time.", flush=True)
    start: dict[str, Any] = {"resume": launch.resume, "force": launch.force, "token": launch.token}
    start["trust"] = launch.trust
    waiting, running = deque(range(runs)), list[RunProcess]()
    summaries: list[dict[str, Any]] = []
    with catch_stop_signals() as interrupted:
        while running or (waiting and not interrupted.is_set()):
            while free and waiting and not interrupted.is_set():
                number = waiting.popleft()
                run_dir = f"{parent}/run-{number}"
                running.append(RunProcess(settings[number], run_dir, free.pop(), **start))
            time.sleep(POLL_SECONDS)
            for run in running if interrupted.is_set() else ():
                run.stop()
            for run in [run for run in running if not run.running]:
                running.remove(run)
                free.append(run.resources)
                summaries += _conclude(run, interrupted.is_set())
    quoted = shlex.quote(parent)
    if interrupted.is_set():
        print(f"Stopped. To go on, add to the same command: --resume --run-dir {quoted}")
        return
    scores = [score for summary in summaries if (score := _score(summary)) is not None]
    if len(scores) > 1:
        mean, deviation = statistics.fmean(scores), statistics.stdev(scores)
        print(f"Mean return {mean:.5g}, deviation {deviation:.3g}, over {len(scores)} runs.")
        print(f"To draw them: rollcast plot {quoted}/*")
    if len(summaries) < runs:
        raise RollcastError(f"{runs - len(summaries)} of {runs} runs failed.")


def _settings(launch: Launch, parent: str, number: int) -> dict[str, Any]:
    """Returns one run's settings. On a resume, one that has not begun takes those of the first."""
    values, seed = launch.given, launch.config.seed
    if values.get("seed") is None:
        seed = None
    first, own = (f"{parent}/run-{k}" for k in (0, number))
    if launch.resume and not run_exists(own) and (saved := stored_settings(first)):
        saved.values = migrate_config(saved.values)
        values = merge([saved, ConfigLayer(values, {})]).values
        seed = saved.values["seed"] if seed is None else seed
    return values if seed is None else values | {"seed": seed + number}


def _conclude(run: RunProcess, stopping: bool) -> list[dict[str, Any]]:
    if failure := run.failure():
        print(f"{run.run_dir} failed: {failure}", flush=True)
        return []
    if stopping:  # One that had yet to replace an older run has no summary of its own.
        return []
    summary = run.summary()
    score = "none" if _score(summary) is None else f"{_score(summary):.5g}"
    print(f"{run.run_dir}: return {score} after {summary['steps']:,} steps.", flush=True)
    return [summary]


def _score(summary: dict[str, Any]) -> float | None:
    key = "mean_return" if summary["eval_return"] is None else "eval_return"
    return cast(float | None, summary[key])
