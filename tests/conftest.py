"""Settings and fixtures that every test has."""

import os
import signal
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

from rollcast_common.errors import redaction
from rollcast_common.user_code import references
from support.cases import id_of
from support.minio_server import ACCESS_KEY, SECRET_KEY
from support.paths import TESTS, USER_CODE
from support.processes import Command, free_port

pytest_plugins = ["support.buckets"]

CLOSED_PORT = free_port()

# Property tests are seeded and never timed, so every machine tries the same examples.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)
# A script's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Idle threads of torch and numpy spin, on the cores that other tests' processes are waiting for.
os.environ |= {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_NUM_THREADS": "1"}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests use ONNX Runtime by itself.
# No client of the Hub or of a tracker may look beyond this machine. Some read these on import.
for name in [name for name in os.environ if name.startswith(("HF_", "WANDB_", "MLFLOW_"))]:
    del os.environ[name]
os.environ |= dict.fromkeys(("HF_ENDPOINT", "WANDB_BASE_URL"), f"http://127.0.0.1:{CLOSED_PORT}")
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "RAY_USAGE_STATS_ENABLED": "0"}


def pytest_make_parametrize_id(val, argname):
    return id_of(argname, val)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Gives the test an empty working directory, and keeps the machine's settings from it."""
    monkeypatch.chdir(tmp_path)
    # Loading a user's code or a run adds folders, which the next test must not find.
    monkeypatch.setattr(sys, "path", [*sys.path])
    references.set_search_folders()
    # A process hides each secret that it has met, which would garble a later test's messages.
    monkeypatch.setattr(redaction, "_known", frozenset())
    for name in [name for name in os.environ if name.startswith(("ROLLCAST_", "AWS_"))]:
        monkeypatch.delenv(name)
    # Without these, a client of S3 would look for credentials, and for the store, on the network.
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{CLOSED_PORT}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    # What is there already stays, so that commands import the same Rollcast as the test does.
    monkeypatch.setenv("PYTHONPATH", f"{USER_CODE}{os.pathsep}{TESTS}", prepend=os.pathsep)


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
        print(f"--- {command.process.args}\n{command.output[-6000:]}")
