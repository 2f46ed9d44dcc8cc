"""A real learner, and clients that follow or break the protocol."""

import re
from pathlib import Path

import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from rollcast_proto.v1 import rollcast_pb2 as pb
from support.cases import cases
from support.processes import ANY_PORTS, Command, summary_of, wait_until
from support.wire import WireActor, declaration, open_channel, step, tensor

pytestmark = pytest.mark.xdist_group("protocol")

FIRST, MID, TERMINATED = pb.KIND_FIRST, pb.KIND_MID, pb.KIND_TERMINATED
HELLO = pb.Hello(protocol_version=1)


@pytest.fixture(scope="module")
def learner(tmp_path_factory):
    """One learner for all tests, which also shows that no bad actor brings it down."""
    folder = tmp_path_factory.mktemp("run")
    command = Command(
        "learner", *ANY_PORTS, "--run-dir", folder, "--token", "sesame", "--set=mixed_envs=true"
    )
    try:
        with WireActor(command.address, "sesame") as actor:
            actor.join()
            actor.receive("assignments")
        yield command
        assert command.process.poll() is None, command.output
        assert "Traceback" not in command.output
    finally:
        command.kill()


@pytest.fixture
def actor(learner):
    with WireActor(learner.address, "sesame") as actor:
        yield actor


@cases("service", {"server": "", "service": "rollcast.v1.LearnerService"})
def test_health_checks_need_no_token(learner, service):
    with open_channel(learner.address) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=service)
        )
    assert reply.status == health_pb2.HealthCheckResponse.SERVING


@pytest.mark.parametrize("token", [None, "open"])
def test_the_token_is_demanded(learner, token):
    with WireActor(learner.address, token) as actor:
        actor.join()
        assert actor.error()[0] == "UNAUTHENTICATED"


@cases(
    "method",
    {
        "report": "rollcast.v1.LearnerService/Report",
        "status": "rollcast.v1.LearnerService/Status",
        "reflection": "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
        "health": "grpc.health.v1.Health/Check",
    },
)
def test_a_request_without_the_token_is_not_read(learner, method):
    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) << 10

    status = Path(f"/proc/{learner.process.pid}/status")
    before = status.exists() and peak()
    with open_channel(learner.address) as channel:
        call = channel.unary_unary(f"/{method}").future(bytes(100 << 20), timeout=60)
        assert call.code().name == ("OK" if "Health" in method else "UNAUTHENTICATED")
    assert not before or peak() - before < 50 << 20


def test_an_actor_with_a_wrong_token_exits_2(learner, start):
    assert "--token" in start("actor", "--learner", learner.address, "--token", "open").exits(2)


def test_an_actor_with_other_spaces_exits_2(learner, start):
    output = start(
        "actor", "--learner", learner.address, "--token", "sesame", "--env", "Acrobot-v1"
    ).exits(2)
    assert "The run: observation: box float32[1]" in output
    assert "The env: observation: box float32[6]" in output


def test_a_stray_agent_type_does_not_add_a_policy(actor):
    actor.join(agent_type="stray")
    assert "none for the agents of 'stray'" in actor.error()[1]


def test_one_env_alone_is_answered(actor):
    actor.join(slots=1)
    assert actor.receive("assignments").assignments[0].inference == pb.INFERENCE_CENTRAL
    assert {actor.act(step([FIRST if t == 0 else MID]))[0] for t in range(100)} == {1, 2, 3}


def test_weights_come_before_the_first_credit(actor):
    actor.join(can_run_onnx=True)
    response = actor.receive("credits")
    assert response.weights[0].policy == "default"
    assert response.weights[0].version >> 40 == 1


JOIN = {"hello": HELLO, "declarations": [declaration()], "groups": [pb.Group(slots=2)]}
TWICE = [declaration(), declaration()]


@cases(
    ("parts", "status", "words"),
    {
        "protocol version": (
            {"hello": pb.Hello(protocol_version=2)},
            "FAILED_PRECONDITION",
            "protocol version 2",
        ),
        "too many envs": (
            {"hello": pb.Hello(protocol_version=1, envs=2**31)},
            "FAILED_PRECONDITION",
            "at most",
        ),
        "other spaces": (
            {"hello": HELLO, "declarations": [declaration(5)]},
            "FAILED_PRECONDITION",
            "spaces differ",
        ),
        "no protobuf": ({"raw": b"\xff\xff\xff"}, "INVALID_ARGUMENT", "not a ConnectRequest"),
        "no hello": ({"steps": [step([FIRST])]}, "INVALID_ARGUMENT", "should have a Hello"),
        "no leaves": (
            {"hello": HELLO, "declarations": [pb.Declaration()]},
            "INVALID_ARGUMENT",
            "at least one leaf",
        ),
        "declared twice": (
            {"hello": HELLO, "declarations": TWICE},
            "INVALID_ARGUMENT",
            "already declared",
        ),
        "undeclared type": (
            {"hello": HELLO, "groups": [pb.Group(slots=1)]},
            "INVALID_ARGUMENT",
            "was not declared",
        ),
        "too many slots": (
            JOIN | {"groups": [pb.Group(slots=2**31)]},
            "INVALID_ARGUMENT",
            "1 to 65536 slots",
        ),
        "unknown group": (
            JOIN | {"steps": [step([FIRST] * 2, group=5)]},
            "INVALID_ARGUMENT",
            "group 5 is not open",
        ),
        "wrong shape": (
            JOIN | {"steps": [step([FIRST] * 3)]},
            "INVALID_ARGUMENT",
            "observation should be float32[2, 1]",
        ),
        "step before actions": (
            JOIN | {"steps": [step([FIRST] * 2)] * 2},
            "INVALID_ARGUMENT",
            "before it had its actions",
        ),
        "unroll under central": (
            JOIN | {"unrolls": [pb.Unroll()]},
            "INVALID_ARGUMENT",
            "should not send unrolls",
        ),
        "episodes without lengths": (
            JOIN | {"episodes": [pb.Episodes(returns=[1])]},
            "INVALID_ARGUMENT",
            "as many lengths",
        ),
    },
)
def test_a_bad_message_ends_its_stream_with_the_reason(actor, parts, status, words):
    actor.send(**parts)
    code, details = actor.error()
    assert code == status
    assert words in details


def test_the_reason_arrives_even_while_the_learner_is_writing(learner):
    for _ in range(100):
        with WireActor(learner.address, "sesame") as actor:
            actor.send(**JOIN, unrolls=[pb.Unroll()])
            assert actor.error()[0] == "INVALID_ARGUMENT"


def test_slots_that_act_at_their_own_pace_learn_under_a_mask(start):
    """Each episode is one choice among 1 to 3. The best is 3, which half of them may not take."""
    settings = ("algo.unroll_length=4", "algo.batch_size=64", "algo.gamma=0")
    learner = start("learner", *ANY_PORTS, "--run-dir", "run", *(f"--set={s}" for s in settings))
    random, earned = np.random.default_rng(0), []
    acted, last_action, may_take_3 = np.zeros(16, bool), np.zeros(16), np.zeros(16, bool)
    with WireActor(learner.address) as actor:
        actor.join(slots=16, masked=True)
        while len(earned) < 200 or np.mean(earned[-200:]) < 0.95:
            assert len(earned) < 100_000
            slots = random.permutation(16)[:12]
            ends = acted[slots]
            earned += (last_action[slots] == 2 + may_take_3[slots])[ends].tolist()
            may_take_3[slots] = random.random(12) < 0.5
            action = actor.act(
                step(
                    np.where(ends, TERMINATED, FIRST),
                    reward=ends * last_action[slots],
                    mask=tensor([[True, True, allowed] for allowed in may_take_3[slots]], "bool"),
                    slots=tensor(slots, "int32"),
                )
            )
            assert (action <= 2 + may_take_3[slots]).all()
            acted[slots], last_action[slots] = ~ends, action
    wait_until(lambda: learner.metrics()["rollcast_actors"] == 0)
    learner.process.terminate()
    learner.exits(0)
    assert 0 < summary_of("run")["steps"] <= len(earned)
