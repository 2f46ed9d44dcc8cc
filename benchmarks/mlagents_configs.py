"""Does each ML-Agents trainer config import whole, and train against the Unity stand-in?

    python benchmarks/mlagents_configs.py FOLDER

FOLDER is searched for YAML files, as in ML-Agents' own `config`. The first behaviour of each acts
for the stand-in's Gunners, and its `demo_path` is replaced by a recording of those. A run goes on
until that behaviour has taken a gradient step. Its networks are its own, but its batches and
warm-up are cut down to suit a CPU. At the end, every setting that was left out is listed.
"""

import argparse
import contextlib
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import rollcast
from rollcast.mlagents.conversion import convert
from rollcast.mlagents.reader import Category

sys.path.insert(0, str(Path(__file__).absolute().parent.parent / "tests"))
from support.demo_files import gunner_demo
from support.unity_builds import build


class StopOnceTrained(rollcast.Callback):
    def __init__(self, policy: str) -> None:
        self._policy = policy

    def on_update(self, run: Any) -> None:
        if run.metrics.get(f"value_loss/{self._policy}") is not None:
            run.stop()


def train(settings: dict[str, Any]) -> str:
    """The Spotters get a small policy of their own, which also keeps them from a recording."""
    name = next(iter(settings["policies"]))
    signals = {k: settings.pop(k) for k in ("demonstrations", "curiosity") if k in settings}
    own = signals | settings["policies"][name] | {"agents": "Gunner"}
    if "demonstrations" in own:
        own["demonstrations"] |= {"path": str(gunner_demo("Gunner.demo"))}
    if (algo := settings["algo"])["name"] == "sac":
        algo["replay"] |= {"warmup": 100, "capacity": 10_000}
    else:
        algo |= {"unroll_length": 8, "batch_size": 128, "minibatches": 2}
    own.pop("algo", None)
    others = {"algo": {"name": "impala"}, "model": {"hidden": [8], "recurrent": None}}
    for curriculum in settings.get("curricula", {}).values():
        curriculum.pop("policy", None)
    settings |= {
        "env": {"id": build(), "kwargs": {"num_areas": 2}},
        "policies": {name: own, "Spotter": others},
        "callbacks": [{StopOnceTrained: {"policy": name}}],
    }
    with contextlib.redirect_stdout(sys.stderr):
        summary = rollcast.train(settings, max_seconds=60, metrics_port=0, run_dir="run")
    methods = [own["curiosity"]["method"]] if "curiosity" in own else []
    methods += [key for key in ("gail", "cloning") if own.get("demonstrations", {}).get(key)]
    methods = [settings["algo"]["name"], *methods, *{"self_play"} & settings.keys()]
    return (
        f"{'trained' if summary.stop_reason == 'callback' else 'NOT TRAINED'}: {', '.join(methods)}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    folder, left_out = parser.parse_args().folder.resolve(), Counter[str]()
    for file in [folder] if folder.is_file() else sorted(folder.rglob("*.yaml")):
        conversion = convert(file, build="Game")
        lost = (n for n in conversion.notes if n.category in (Category.DROPPED, Category.UNKNOWN))
        left_out.update({entry.key for note in lost for entry in note.entries})
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            print(f"{file.parent.name}/{file.name} {train(conversion.settings)}", flush=True)
    print("Left out:", ", ".join(f"{key} ({count})" for key, count in left_out.most_common()))
