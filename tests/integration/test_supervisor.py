"""The supervisor of an actor's worker processes."""

import sys
import tempfile
import threading
from contextlib import closing

import pytest

from rollcast_actor.process.supervisor import Supervisor, WorkerProcess, pickle_provided
from rollcast_actor.runtime.options import ActorOptions
from support.processes import wait_until


def test_a_worker_that_cannot_be_started_leaves_no_file(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", "no-such-python")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(FileNotFoundError):
        WorkerProcess(ActorOptions("./run"), b"", None)
    assert list(tmp_path.iterdir()) == []


def test_a_supervisor_that_crashes_does_not_report_success(monkeypatch):
    crashes = []
    monkeypatch.setattr(threading, "excepthook", crashes.append)
    monkeypatch.setattr(sys, "executable", "no\0python")
    with closing(Supervisor(ActorOptions("./run"), 2, print)) as supervisor:
        assert supervisor.wait() == 1
    assert [crash.exc_type for crash in crashes] == [ValueError]


def test_a_workers_output_keeps_its_letters_under_any_locale(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    lines = []
    with closing(WorkerProcess(ActorOptions("./Höhe γ"), pickle_provided({}), lines.append)):
        wait_until(lambda: lines, "its first line")
    assert lines[0].endswith("Waiting for a learner at Höhe γ.")
