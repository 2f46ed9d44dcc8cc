"""The stand-in player as a build, and what it has noted."""

import json
import shlex
import sys
from pathlib import Path

from support.processes import (
    is_alive,
)

PLAYER = Path(__file__).with_name("unity_player.py")


def build(path="Game.x86_64"):
    """Writes an executable that runs the stand-in player, and returns its env id."""
    path, notes = Path(path), Path("notes").absolute()
    for folder in (path.parent, notes):
        folder.mkdir(parents=True, exist_ok=True)
    words = shlex.join([sys.executable, str(PLAYER), "--notes", str(notes)])
    path.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
    path.chmod(0o755)
    return f"unity:{path}"


def notes(key=None):
    """Returns each player's notes by its process id, or only the notes that have this key."""
    found = {}
    for file in Path("notes").glob("*.jsonl"):
        whole_lines = file.read_text().split("\n")[:-1]
        found[int(file.stem)] = [n for n in map(json.loads, whole_lines) if not key or key in n]
    return found


def running():
    return [pid for pid in notes() if is_alive(pid)]


# At best a Gunner earns 5 and a Spotter 3. With the last lesson's answers, they earn 4 and 0.
LESSONS = {
    "algo": {"unroll_length": 8, "batch_size": 128, "epochs": 2, "lr": 1e-2, "gamma": 0.1},
    "model": {"hidden": [32], "initial_log_std": -1},
    "policies": {
        "Spotter": {"algo": {"lr": 1e-3, "entropy": 0.2}},
        "guns": {"agents": "Gunner"},
    },
    "curricula": {
        "turn": {
            "parameters": {"shift": [0, 1], "reach": [0.5, {"uniform": [0.5, 0.9]}]},
            "thresholds": [2],
            "min_lesson_length": 50,
            "policy": "Spotter",
        }
    },
    "metrics_port": 0,
}
