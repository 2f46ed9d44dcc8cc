"""The verdict on what limits a run, the metrics page and `rollcast status`."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from support.processes import ENDLESS, sets, wait_until
from support.wire import WireActor, open_channel

SMALL = sets(algo__unroll_length=4, algo__batch_size=16, algo__epochs=1, report_seconds=0.5)


@pytest.mark.parametrize("inference", ["central", "local"])
def test_the_verdict_names_a_slow_env_and_then_a_slow_update(start, inference):
    flags = ("--env", "toy_envs:Match", "--envs", 4, "--inference", inference, "--token", "sesame")
    settings = sets(env__kwargs__step_seconds=0.02, model__encoder="toy_models:Troubled")
    settings += sets(callbacks="[]", env__vectorize="sync")
    train = start("rollcast", "train", *ENDLESS, *flags, "--actors", 2, *SMALL, *settings)
    train.expect(r"Actors are the limit: about \d+ more would still shorten the run")
    wait_until(lambda: train.metric("time_share/env") > 0.8)
    assert train.metric("wanted_actors") > 2

    def complete_status():
        status = train.status()
        return [bool(actor["time_share"]) for actor in status["actors"]] == [True] * 2

    wait_until(complete_status)
    status = json.loads(
        start("rollcast", "status", "./run", "--json", "--token", "sesame").exits(0)
    )
    assert (status["bottleneck"], status["run"], status["inference"]) == (
        "actors",
        "run",
        inference,
    )
    assert [sum(a["time_share"].values()) for a in status["actors"]] == pytest.approx([1, 1])
    assert all(actor["steps"] > 0 for actor in status["actors"])
    assert "--token" in start("rollcast", "status", train.address).exits(2)

    Path("slow").touch()
    wait_until(lambda: train.metric("bottleneck/training") and train.metric("wanted_actors") == 1)
    wait_until(lambda: train.metric("time_share/waiting") > 0.5)
    table = start("rollcast", "status", train.address, env={"ROLLCAST_TOKEN": "sesame"}).exits(0)
    assert "Training is the limit" in table and re.search(r"training \d+%", table)
    assert all(actor["name"] in table for actor in status["actors"])
    metrics = train.metrics()
    batches = metrics["rollcast_inference_batch_rows_count"]
    assert (
        (batches > 0) == (metrics["rollcast_inference_seconds_sum"] > 0) == (inference == "central")
    )


def test_series_do_not_grow_with_the_fleet_and_the_service_can_be_reflected(start):
    learner = start("learner", *ENDLESS)
    with ExitStack() as stack:

        def series_with(actors):
            while learner.metric("actors") < actors:
                actor = stack.enter_context(WireActor(learner.address))
                actor.join()
                actor.receive("assignments")
            wait_until(lambda: learner.metric("wanted_actors"))
            return learner.metrics().keys()

        assert series_with(1) == series_with(50)
    with open_channel(learner.address) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        assert "rollcast.v1.LearnerService" in database.get_services()
        file = database.FindFileContainingSymbol("rollcast.v1.LearnerService")
        assert [method.name for method in file.service[0].method] == ["Connect", "Report", "Status"]
