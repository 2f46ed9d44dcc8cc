"""Runs Rollcast's commands and the benchmark's scripts, each in a process of its own."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

# Start-up is timed with a warm bytecode cache, as users have it.
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
ENVIRONMENT["ORT_DISABLE_TELEMETRY"] = "1"


def command(name: str) -> str:
    return str(Path(sys.executable).with_name(name))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def as_flags(settings: dict[str, Any]) -> list[str]:
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def read_settings(assignments: list[str]) -> dict[str, Any]:
    """Reads the KEY=VALUE of each `--set`, whose values are JSON."""
    return {key: json.loads(value) for key, value in (text.split("=", 1) for text in assignments)}


def output_of(*arguments: object) -> str:
    words = [str(argument) for argument in arguments]
    done = subprocess.run(words, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def script(name: str, *arguments: object, python: object = sys.executable) -> Any:
    """The JSON value that a script of this folder prints last."""
    printed = output_of(python, Path(__file__).with_name(name), *arguments)
    return json.loads(printed.splitlines()[-1])


def train(
    settings: dict[str, Any], run_dir: Path | None = None, preset: str | None = None
) -> dict[str, Any]:
    """The summary of a `rollcast train` with these config keys."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = run_dir or Path(scratch)
        flags = as_flags(settings) + ([preset] if preset else [])
        output_of(command("rollcast"), "train", "--run-dir", folder, "--force", *flags)
        summary: dict[str, Any] = json.loads((folder / "summary.json").read_text())
        return summary
