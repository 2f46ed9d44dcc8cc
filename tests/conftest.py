import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from processes import Command

# Seeded, and never timed: the same examples on every run and every machine.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # For the tests that use ONNX Runtime by itself.


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """An empty working directory, no settings from outside, and `toy_envs` for child processes."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("ROLLCAST_")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))


@pytest.fixture
def start():
    """Starts one of Rollcast's commands, and kills it after the test if it still runs."""
    started = []

    def start(*words, **options):
        started.append(Command(*words, **options))
        return started[-1]

    yield start
    for command in started:
        command.kill()
