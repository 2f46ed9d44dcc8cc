import gc
import os
import signal
import sys
from fnmatch import fnmatchcase

import pytest
import torch
from hypothesis import HealthCheck, settings

from rollcast_common.user_code import references
from support import warm
from support.minio_server import ACCESS_KEY, SECRET_KEY
from support.paths import TESTS, USER_CODE
from support.processes import Command, free_port

pytest_plugins = ["support.buckets"]

CLOSED_PORT = free_port()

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
# A script's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Idle threads of torch and numpy spin, on the cores that other tests' processes are waiting for.
os.environ |= {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_NUM_THREADS": "1"}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # For the tests that use ONNX Runtime by itself.


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out what is marked slow")


def is_slow(item):
    if not (mark := item.get_closest_marker("slow")):
        return False
    return not mark.args or any(fnmatchcase(item.callspec.id, case) for case in mark.args)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[item for item in items if is_slow(item)])
        items[:] = [item for item in items if not is_slow(item)]


def pytest_collection_finish():
    """Fewer garbage collections, since a full one looks at all that the imports have made."""
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def warmed_up():
    warm.prepare()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """An empty working directory, no settings from outside, and `toy_envs` for child processes."""
    monkeypatch.chdir(tmp_path)
    # Loading a user's code or a run adds folders, which the next test must not find.
    monkeypatch.setattr(sys, "path", [*sys.path])
    references.set_search_folders()
    for name in [name for name in os.environ if name.startswith(("ROLLCAST_", "AWS_"))]:
        monkeypatch.delenv(name)
    # Without these, a client of S3 would look for credentials, and for the store, on the network.
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{CLOSED_PORT}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [USER_CODE, TESTS])))


@pytest.fixture
def start(request):
    """Starts one of Rollcast's commands, and kills it after the test if it still runs."""
    started, cold = [], bool(request.node.get_closest_marker("cold"))

    def start(*words, **options):
        started.append(Command(*words, cold=cold, **options))
        return started[-1]

    yield start
    for command in started:
        command.kill()
        print(f"--- {command.process.args}\n{command.output[-6000:]}")
