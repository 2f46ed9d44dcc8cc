"""Tokens, TLS and mutual TLS."""

import re
import signal
from pathlib import Path

import pytest
import trustme

import rollcast
from support.cases import cases
from support.processes import ANY_PORTS, ENDLESS, UNHURRIED, Command, wait_until

# The learner takes its loopback address for a public one, so nothing is really exposed.
AS_IF_EXPOSED = (
    "from rollcast_common.wire import channel; channel.is_loopback = lambda host: False\n"
    "from rollcast_learner.app.cli import main; main()"
)


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """The path of a PEM file, by name."""
    folder, ours, theirs = tmp_path_factory.mktemp("pem"), trustme.CA(), trustme.CA()
    ours.cert_pem.write_to_path(folder / "ca")
    theirs.cert_pem.write_to_path(folder / "other-ca")
    for name, leaf in {
        "learner": ours.issue_cert("learner.test", "127.0.0.1"),
        "actor": ours.issue_cert("actor.test"),
        "stranger": theirs.issue_cert("actor.test"),
    }.items():
        leaf.cert_chain_pems[0].write_to_path(folder / name)
        leaf.private_key_pem.write_to_path(folder / f"{name}.key")
    return lambda name: folder / name


def identity(pem, name):
    return "--tls-cert", pem(name), "--tls-key", pem(f"{name}.key")


@pytest.fixture(scope="module")
def mutual(pem, tmp_path_factory):
    flags = (*identity(pem, "learner"), "--tls-ca", pem("ca"), "--token", "sesame")
    run_dir = tmp_path_factory.mktemp("run")
    learner = Command(
        "learner", *ANY_PORTS, *flags, UNHURRIED, "--steps", "1e9", "--run-dir", run_dir
    )
    yield learner
    learner.kill()


@cases("name", {"by address": (), "by name": ("--tls-name", "learner.test")})
def test_mutual_tls_lets_the_right_actor_in(mutual, pem, start, name):
    flags = ("--tls-ca", pem("ca"), *identity(pem, "actor"), "--token", "sesame", *name)
    mutual.wait_for_metric("actors", 0)
    start("actor", "--learner", mutual.address, *flags)
    mutual.wait_for_metric("actors", 1)
    mutual.train_on()


@cases(
    ("ca", "who", "more", "words"),
    {
        "no tls": (None, None, (), "It uses TLS. Give --tls-ca"),
        "no authority": (
            None,
            "actor",
            (),
            "Its certificate is not accepted: unable to get local issuer",
        ),
        "other authority": (
            "other-ca",
            "actor",
            (),
            "Its certificate is not accepted: unable to get local issuer",
        ),
        "other name": ("ca", "actor", ("--tls-name", "other.test"), "not valid for 'other.test'"),
        "no client certificate": ("ca", None, (), "It asks for a client certificate"),
        "stranger": ("ca", "stranger", (), "It rejects the client certificate"),
        "stranger with workers": (
            "ca",
            "stranger",
            ("--processes", 1),
            "It rejects the client certificate",
        ),
        "wrong token": ("ca", "actor", ("--token", "wrong"), "The token is missing or wrong"),
        "key as authority": ("actor.key", None, (), "holds no certificate"),
        "missing file": ("missing", None, (), "Cannot read --tls-ca"),
    },
)
def test_each_wrong_credential_has_its_own_message(mutual, pem, start, ca, who, more, words):
    flags = [*(("--tls-ca", pem(ca)) if ca else ()), *(identity(pem, who) if who else ())]
    output = start("actor", "--learner", mutual.address, "--token", "sesame", *flags, *more).exits(
        2
    )
    assert output.count(words) == 1
    assert len(output.splitlines()) <= 2


def test_an_actor_that_wants_tls_never_falls_back(pem, start):
    learner = start("learner", *ENDLESS)
    actor = start("actor", "--learner", learner.address, "--tls-ca", pem("ca"))
    assert "It does not use TLS" in actor.exits(2)
    assert "joined" not in learner.output


def test_tls_stays_on_across_a_resume_and_spares_the_learners_own_actors(pem, start):
    tls = {"cert": pem("learner"), "key": pem("learner.key")}
    assert rollcast.train(tls=tls, updates=2, actors=1, run_dir="run").updates == 2
    learner = start("learner", *ANY_PORTS, "--run-dir", "run", "--resume", "--updates", 4)
    assert "It uses TLS" in start("actor", "--learner", learner.address).exits(2)
    start("actor", "--learner", learner.address, "--tls-ca", pem("ca")).exits(0)
    learner.exits(0)


@cases(
    ("files", "words"),
    {
        "no key": ({"cert": "learner"}, "needs both cert and key"),
        "authority alone": ({"ca": "ca"}, "needs both cert and key"),
        "another's key": (
            {"cert": "learner", "key": "actor.key"},
            "are not a certificate and its own key",
        ),
        "missing file": ({"cert": "missing", "key": "actor.key"}, "Cannot read --tls-cert"),
    },
)
def test_the_learners_files_are_checked(pem, files, words):
    with pytest.raises(rollcast.UsageError, match=words):
        rollcast.train(tls={key: pem(name) for key, name in files.items()}, run_dir="run")
    assert not Path("run").exists()


def test_off_loopback_a_token_is_made_shown_once_and_kept_nowhere(start):
    learner = start("python", "-c", AS_IF_EXPOSED, *ENDLESS, "--debug")
    command = learner.expect(r"actor --learner \S+ --token (\w{32})\n")
    assert "--token" in start("actor", "--learner", learner.address).exits(2)
    actor = start(*command[0].split())
    wait_until(lambda: learner.metric("updates_total") > 2)
    token, metrics = command[1], str(learner.metrics())
    learner.signal(signal.SIGTERM)
    assert learner.exits(0).count(token) == 1
    assert token not in metrics + actor.output
    files = [path for path in Path("run").rglob("*") if path.is_file()]
    assert [path for path in files if token.encode() in path.read_bytes()] == []

    output = start("python", "-c", AS_IF_EXPOSED, *ENDLESS, "--resume").exits(2)
    assert "--resume needs --token" in output
    flags = (*ENDLESS, "--resume", "--port", re.split(":", learner.address)[1])
    resumed = start("python", "-c", AS_IF_EXPOSED, *flags, env={"ROLLCAST_TOKEN": token})
    resumed.train_on()
    assert token not in resumed.output
