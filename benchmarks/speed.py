"""Rollcast against other trainers and against the machine's limit. Run it on an idle machine.

    python benchmarks/speed.py [--repeats 3] [ROW ...]

The contestants take turns, so that a noisy spell hits them alike. Stable-Baselines3 runs with one
torch thread and with one per core. Sample Factory and PufferLib run on CartPole alone, since their
Gymnasium is too old for ale-py's vector env, and with the workers and threads that were fastest on
two cores. A ratio is against the best median of all these. Where Rollcast runs with one actor and
with two, its better median counts likewise.

All get the same env (for Pong, ale-py's native vector env), network and batch, with one pass, one
minibatch and no normalisation. workloads.py has the sizes. A run is timed from the end of its first
update, and only steps that were trained on count. The limit is the number of cores divided by the
bare cost of a step, which bare_costs.py measures. The ratios depend on the processor.

`solve` runs until the last 100 episodes average 475: Rollcast with its defaults, and
Stable-Baselines3 with the settings of rl-baselines3-zoo. `actor` reads an actor's memory after
100,000 steps. `wire` is to be held against one frame of 84×84, which has 7,056 bytes. All rows
together take about 35 minutes.
"""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from commands import ENVIRONMENT, command, free_port, output_of, script, train
from rollcast_common.process.machine import usable_cores
from workloads import WORKLOADS

PEER_THREADS = sorted({1, usable_cores()})
PEERS_PYTHON = Path(__file__).resolve().parents[1] / ".venv-peers/bin/python"
# The script, its workers and its threads.
OTHER_PEERS = {
    "Sample Factory": ("peer_sample_factory.py", 1, 1),
    "PufferLib": ("peer_pufferlib.py", 0, 1),
}


def listed(values: Iterable[float], form: str = ",.0f") -> str:
    values = list(values)
    return f"{median(values):{form}} ({', '.join(format(value, form) for value in values)})"


def throughput(name: str, repeats: int) -> None:
    workload = WORKLOADS[name]
    layouts, costs, crowded, peers = defaultdict(list), [], [], defaultdict(list)
    for _ in range(repeats):
        for actors in workload.actors:
            layouts[actors].append(train(workload.settings(actors))["steps_per_second"])
        costs.append(script("bare_costs.py", name))
        with ThreadPoolExecutor(usable_cores()) as pool:
            at_once = pool.map(partial(script, "bare_costs.py"), [name] * usable_cores())
            crowded.append(sum(1 / sum(cost.values()) for cost in at_once))
        theirs = workload.peer or name
        for threads in PEER_THREADS:
            peers[f"SB3, {threads} thread(s)"].append(script("peer.py", "speed", theirs, threads))
        for peer, (file, *layout) in () if workload.atari else OTHER_PEERS.items():
            peers[peer].append(script(file, theirs, *layout, python=PEERS_PYTHON))
    limits = [usable_cores() / sum(cost.values()) for cost in costs]
    parts = " + ".join(f"{part} {median(c[part] for c in costs) * 1e6:.2f}" for part in costs[0])
    print(f"{workload.title}: trained steps/s, median (each run)")
    for actors, runs in layouts.items():
        print(f"  Rollcast, {actors} actor(s) {listed(runs)}")
    ours = max(layouts.values(), key=median)
    for peer, runs in peers.items():
        print(f"  {peer:<18} {listed(runs)}")
    if workload.peer:
        print(f"    on {WORKLOADS[workload.peer].title}, so the env accounts for part of the ratio")
    print(f"  The limit          {listed(limits)}; µs a step: {parts}")
    print(f"    on all cores at once   {listed(crowded)}")
    ratio = median(ours) / max(map(median, peers.values()))
    share = median(ours) / median(limits)
    print(f"  => {ratio:.2f}x the fastest peer, {share:.0%} of the limit", end="")
    print(f" ({median(ours) / median(crowded):.0%} of it on all cores at once)")


def timed(function: Callable[[], bool]) -> tuple[float, bool]:
    start = time.perf_counter()
    solved = function()
    return time.perf_counter() - start, solved


def time_to_solve() -> None:
    def ours(seed: int) -> bool:
        summary = train({"env.id": "CartPole-v1", "stop_at": 475, "seed": seed, "device": "cpu"})
        return bool(summary["stop_reason"] == "stop_at")

    def peer(threads: int, seed: int) -> bool:
        return bool(script("peer.py", "solve", seed, threads))

    contestants = {"Rollcast": ours} | {
        f"SB3, {n} thread(s)": partial(peer, n) for n in PEER_THREADS
    }
    runs = defaultdict(list)
    for seed in range(5):
        for name, contestant in contestants.items():
            runs[name].append(timed(partial(contestant, seed)))
    print("Launch to a mean of 475 on CartPole, and exit: seconds, median (seeds 0 to 4)")
    for name, results in runs.items():
        times, solved = zip(*results, strict=True)
        print(f"  {name:<18} {listed(times, '.1f')}; {sum(solved)} of 5 got there")
    own, *others = (median(seconds for seconds, _ in results) for results in runs.values())
    print(f"  => {own / min(others):.2f} of SB3's time")


def launch(repeats: int) -> None:
    """`rollcast train` is timed to the end of its first update, and `import torch` to its end."""
    firsts, imports = [], []
    for _ in range(repeats):
        began = time.time()
        ended = output_of(sys.executable, "-c", "import time, torch; print(time.time())")
        imports.append(float(ended) - began)
        with tempfile.NamedTemporaryFile() as file:
            timer = f"{Path(__file__).with_name('update_times.py')}:UpdateTimes"
            began = time.time()
            train({"env": "CartPole-v1", "updates": 1, "callbacks": [{timer: {"path": file.name}}]})
            firsts.append(json.loads(file.readline())[0] - began)
    print("CartPole, with the defaults: seconds, median (each run)")
    print(f"  Launch to the first update   {listed(firsts, '.2f')}")
    print(f"  Launch to torch's import     {listed(imports, '.2f')}")
    print(f"  => {median(firsts) - median(imports):.2f} s more")


def actor_footprint(repeats: int) -> None:
    """Each actor is new, and joins a learner that is listening."""
    port, metrics_port, connected, stepping, resident = free_port(), free_port(), [], [], []
    start = partial(subprocess.Popen, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True)

    def wait_for(words: str, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        next(line for line in process.stdout if words in line)

    def steps() -> float:
        with socket.create_connection(("127.0.0.1", metrics_port)) as scrape:
            scrape.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            lines = scrape.makefile().read().splitlines()
        return next(float(x.split()[1]) for x in lines if x.startswith("rollcast_steps_total"))

    with tempfile.TemporaryDirectory() as folder:
        flags = f"--env CartPole-v1 --steps 1e9 --port {port} --metrics-port {metrics_port}"
        learner = start([command("learner"), *flags.split(), "--run-dir", folder])
        try:
            wait_for("Listening", learner)
            for _ in range(repeats):
                launched, target = time.perf_counter(), steps() + 100_000
                actor = start([command("actor"), "--learner", f"127.0.0.1:{port}"])
                wait_for("Connected", actor)
                connected.append(time.perf_counter() - launched)
                wait_for("Stepping", actor)
                stepping.append(time.perf_counter() - launched)
                while steps() < target:
                    time.sleep(0.5)
                resident.append(psutil.Process(actor.pid).memory_info().rss / 1e6)
                actor.terminate()
                actor.wait()
        finally:
            learner.terminate()
            learner.wait()
    print("An actor on CartPole, local inference: median (each run)")
    print(f"  Launch to connected, s          {listed(connected, '.2f')}")
    print(f"  Launch to stepping, s           {listed(stepping, '.2f')}")
    print(f"  Resident after 100k steps, MB   {listed(resident, '.1f')}")


def wire() -> None:
    """An upper bound: what was on its way when the run stopped is counted, but not its steps."""
    print("Pong, unrolls of 64: bytes from actors for each trained step")
    for inference in ("local", "central"):
        settings = {"env": "ALE/Pong-v5", "inference": inference, "actors": 1, "envs": 4}
        settings |= {"algo.batch_size": 256, "algo.epochs": 1, "flow.max_lag": 0, "updates": 25}
        with tempfile.TemporaryDirectory() as folder:
            train(settings, Path(folder))
            last = json.loads(Path(folder, "metrics.jsonl").read_text().splitlines()[-1])
        print(f"  {inference:<8} {last['received_bytes'] / last['steps']:,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "rows", nargs="*", help=f"any of {', '.join(WORKLOADS)}, solve, launch, actor, wire"
    )
    arguments = parser.parse_args()
    rows = {name: partial(throughput, name, arguments.repeats) for name in WORKLOADS}
    rows |= {"solve": partial(time_to_solve), "actor": partial(actor_footprint, arguments.repeats)}
    rows |= {"launch": partial(launch, arguments.repeats), "wire": partial(wire)}
    if unknown := set(arguments.rows) - rows.keys():
        parser.error(f"there is no row {unknown.pop()!r}")
    print(f"{usable_cores()} cores")
    train({"env.id": "CartPole-v1", "updates": 1})  # Warms the caches.
    for name in arguments.rows or rows:
        rows[name]()


if __name__ == "__main__":
    main()
