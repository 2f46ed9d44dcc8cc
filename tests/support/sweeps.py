"""A tiny sweep's file, and the tables that it writes."""

import csv
import json
import sys
from pathlib import Path

TINY = {
    "env": {"id": "toy_envs:Wages"},
    "envs": 2,
    "algo": {"unroll_length": 4, "batch_size": 8, "epochs": 1},
    "inference": "central",
    "updates": 3,
}
GRID = {"parameters": {"env.kwargs.wage": [1, 2], "env.kwargs.days": [2, 3]}, "seeds": 2}


def write(sweep, **settings):
    Path("tiny.yaml").write_text(json.dumps(TINY | settings | {"sweep": sweep}, indent=1))
    return Path("tiny.yaml")


def rows(name):
    with Path("sweeps/tiny", name).open() as file:
        return list(csv.DictReader(file))


def stand_in(monkeypatch, script):
    """A shell script in place of each run's Python."""
    Path("trial").write_text(f"#!/bin/sh\n{script}")
    Path("trial").chmod(0o700)
    monkeypatch.setattr(sys, "executable", "./trial")
