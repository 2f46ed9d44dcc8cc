"""Stores that refuse, that lack conditional writes, or that hold odd keys."""

import tempfile

import pytest

import rollcast
from rollcast_learner.storage.finding import find_checkpoint
from support.cases import cases
from support.fake_bucket import FakeBucket
from support.processes import in_process

URL = "s3://bucket/run"
SMALL = {"env": "toy_envs:Match", "actors": 1, "metrics_port": 0, "run_dir": URL}


@pytest.fixture
def bucket(isolated, monkeypatch, tmp_path):
    with FakeBucket() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        yield server
        server.shutdown()


@cases(
    ("status", "code", "exit_status", "words"),
    {
        "redirect": (301, "PermanentRedirect", 2, "another region; set AWS_REGION"),
        "wrong region": (400, "AuthorizationHeaderMalformed", 2, "set AWS_REGION to eu-west-3"),
        "expired token": (400, "ExpiredToken", 2, "the credentials have expired"),
        "clock skew": (403, "RequestTimeTooSkewed", 2, "this machine's clock"),
        "not implemented": (
            501,
            "NotImplemented",
            2,
            "does not support the request .501 Not Implemented",
        ),
        "slow down": (503, "SlowDown", 1, "the store answers 503 Service Unavailable .SlowDown"),
    },
)
def test_each_refusal_of_a_store_is_named(bucket, status, code, exit_status, words):
    bucket.failure = status, code
    for attempt in (
        lambda: rollcast.train(run_dir=URL, metrics_port=0),
        lambda: rollcast.train(run_dir=URL, metrics_port=0, resume=True),
        lambda: rollcast.evaluate(URL),
    ):
        with pytest.raises(rollcast.RollcastError, match=words) as raised:
            attempt()
        assert raised.value.exit_status == exit_status


def test_a_store_that_has_no_conditional_writes_says_so_with_a_501(bucket):
    bucket.failure, bucket.failing_methods = (501, "NotImplemented"), ("PUT",)
    with pytest.raises(rollcast.UsageError, match="conditional writes"):
        rollcast.train(SMALL, updates=1)


@pytest.mark.parametrize("header", ["If-Match", "If-None-Match"])
def test_a_store_that_ignores_a_condition_is_refused_at_the_start(bucket, header):
    bucket.ignored_headers = [header]
    with pytest.raises(rollcast.UsageError, match=f"ignores {header}, so two learners"):
        rollcast.train(SMALL, updates=1)
    assert bucket.objects == {}


def test_foreign_keys_are_ignored_and_outlast_force(bucket):
    keys = ["run//a", "run/x//b", "run/checkpoints//c", "run/videos/x/./d", "run/tensorboard/"]
    keys += [
        "run/checkpoints/step-8192-paper.tar",
        "run/checkpoints/step-000000000001-start-1-KEEP/a",
    ]
    bucket.objects = mine = dict.fromkeys(keys, b"mine")
    mine = mine.copy()
    rollcast.train(SMALL, updates=2)
    assert rollcast.train(SMALL, updates=3, resume=True).updates == 3
    assert in_process("plot", URL).exit_code == 0
    rollcast.train(SMALL, updates=1, force=True)
    assert find_checkpoint(URL).policies["default"].updates == 1
    assert mine.items() <= bucket.objects.items()


def test_a_start_that_is_refused_or_never_trains_changes_no_object(bucket):
    rollcast.train(SMALL, updates=1)
    before = bucket.objects.copy()
    for settings, words in (
        ({}, "already holds a run"),
        ({"force": True, "init_from": f"{URL}/"}, "--force would delete"),
        ({"resume": True, "model": {"hidden": [3]}}, "cannot become"),
    ):
        with pytest.raises(rollcast.UsageError, match=words):
            rollcast.train(SMALL, updates=2, **settings)
        assert bucket.objects == before
    assert rollcast.train(SMALL, force=True, max_seconds=1e-6).updates == 0
    assert bucket.objects == before

    bucket.objects = {
        k: v for k, v in before.items() if "checkpoints" not in k and "summary" not in k
    }
    before = bucket.objects.copy()
    with pytest.raises(rollcast.UsageError, match="Mount or restore"):
        rollcast.train(SMALL, updates=2, resume=True)
    assert bucket.objects == before
