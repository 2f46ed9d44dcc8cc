"""The stand-in player as a build, and what it has noted."""

import json
import shlex
import sys
from pathlib import Path

from processes import is_alive

PLAYER = Path(__file__).with_name("unity_player.py")


def build(path="Game.x86_64"):
    """An executable that runs the stand-in, which keeps its notes in the working directory."""
    path, notes = Path(path), Path("notes").absolute()
    for folder in (path.parent, notes):
        folder.mkdir(parents=True, exist_ok=True)
    words = shlex.join([sys.executable, str(PLAYER), "--notes", str(notes)])
    path.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
    path.chmod(0o755)
    return f"unity:{path}"


def notes(key=None):
    """For each player that has run, by its process id: its notes, or those that have this key."""
    found = {}
    for file in Path("notes").glob("*.jsonl"):
        whole_lines = file.read_text().split("\n")[:-1]
        found[int(file.stem)] = [n for n in map(json.loads, whole_lines) if not key or key in n]
    return found


def running():
    return [pid for pid in notes() if is_alive(pid)]
