"""Checks that a change leaves training as it was, bit for bit.

    python benchmarks/same_weights.py before.json [CASE ...]

The first call, made before the change, records `weights_sha256` of short seeded `--sync` runs.
Later calls compare with that record. Hashes differ between processors and versions of torch.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import rollcast

USUAL = {"env": "CartPole-v1", "sync": True, "actors": 1, "envs": 8, "seed": 0, "updates": 4}
SMALL = {"unroll_length": 16, "batch_size": 256}
REPLAY = {"replay": {"warmup": 256}}
CENTRAL = {"inference": "central"}
DELAYED = {"env": "examples/delayed_env.py:Delayed", "envs": 4, "updates": 30}
RUDDER = {"unroll_length": 101, "batch_size": 404, "epochs": 2, "gamma": 1}
PICTURES = {"env": "MinAtar/Breakout-v1", "algo": SMALL | {"epochs": 2}}

CASES: dict[str, dict[str, Any]] = {
    "ppo": {"actors": 2},
    "ppo-central": CENTRAL | {"actors": 2},
    "ppo-continuous-overlap": {"env": "Pendulum-v1", "flow": {"overlap": True}},
    "impala": {"algo": {"name": "impala"}},
    "a3c-central": CENTRAL | {"algo": {"name": "a3c"}},
    "q": {"algo": {"name": "q"}},
    "q-replay": {"algo": {"name": "q"} | SMALL | REPLAY},
    "nstep-q-central": CENTRAL | {"algo": {"name": "nstep-q"}},
    "sarsa": {"algo": {"name": "sarsa"}},
    "ddpg": {"env": "Pendulum-v1", "algo": {"name": "ddpg"} | REPLAY, "updates": 8},
    "td3-central": CENTRAL
    | {
        "env": "Pendulum-v1",
        "algo": {"name": "ddpg", "twin_critics": True, "policy_delay": 2, "target_noise": 0.2}
        | REPLAY,
        "updates": 8,
    },
    "lstm": {"algo": SMALL, "model": {"recurrent": "lstm", "feed_action_reward": True}},
    "gru-central": CENTRAL | {"algo": SMALL, "model": {"recurrent": "gru"}},
    "images": PICTURES,
    "images-central": CENTRAL | PICTURES,
    "rudder": DELAYED | {"algo": RUDDER | {"rudder": {"weight": 1, "quality_threshold": 1}}},
    "whole-episodes": {"algo": {"name": "examples/reinforce.py:Reinforce"}},
    "custom-model": {
        "env": "examples/forage_env.py:Forage",
        "model": {"custom": "examples/forage_model.py:Attentive"},
        "algo": SMALL,
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("record", type=lambda text: Path(text).resolve())
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    given = parser.parse_args()
    os.chdir(Path(__file__).resolve().parents[1])
    recorded = json.loads(given.record.read_text()) if given.record.exists() else {}
    changed = []
    for name in given.cases:
        with tempfile.TemporaryDirectory() as folder:
            summary = rollcast.train(USUAL | CASES[name], run_dir=folder, metrics_port=0)
        if name not in recorded:
            recorded[name], outcome = summary.weights_sha256, "recorded"
            given.record.write_text(json.dumps(recorded, indent=1) + "\n")
        elif recorded[name] == summary.weights_sha256:
            outcome = "same"
        else:
            outcome = "CHANGED"
            changed.append(name)
        print(f"{name}: {outcome} after {summary.updates} updates", flush=True)
    if changed:
        raise SystemExit(f"Other weights than were recorded: {', '.join(changed)}")


if __name__ == "__main__":
    main()
