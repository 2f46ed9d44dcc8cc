"""Fixtures for a run in a real MinIO bucket. conftest.py makes them available to every test."""

import tempfile
from pathlib import Path

import pytest

from rollcast_common.storage.locations import locate
from support.minio_server import BUCKET, Minio
from support.processes import free_port, program, wait_until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Minio(program("minio"), tmp_path_factory.mktemp("minio"), free_port())
    yield server
    if server.running:
        server.stop()


@pytest.fixture
def minio(server, isolated, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    if not server.running:
        server.start()
    wait_until(server.ready)
    return server


@pytest.fixture
def url(minio, tmp_path):
    return f"s3://{BUCKET}/{tmp_path.name}/a run"


def manifests(url, kind="step"):
    """Of one kind, since whether a run also keeps a `best` checkpoint is up to chance."""
    names = (name for name in locate(url).walk_files() if name.endswith("checkpoint.json"))
    return sorted(name for name in names if name.startswith(f"checkpoints/{kind}-"))
