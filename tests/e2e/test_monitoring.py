"""The verdict, the metrics page, `rollcast status` and `rollcast plot`."""

import json
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from rollcast.curves import read_bands
from support.paths import STORED_RUNS
from support.processes import ENDLESS, free_port, sets, wait_until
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


def test_plot_puts_seeds_in_one_band(start):
    stored = STORED_RUNS / "format-1"
    for name, seed, gamma, factor in (("a", 0, 0.99, 1), ("b", 1, 0.99, 3), ("c", 0, 0.5, 1)):
        config = Path(shutil.copytree(stored, name), "config.yaml")
        text = config.read_text().replace("seed: 0", f"seed: {seed}")
        config.write_text(text.replace("gamma: 0.99", f"gamma: {gamma}"))
        rows = "".join(f"{i},{100 * i},{i},{factor * i},1,1,default\n" for i in range(1, 51))
        header = "episode,steps,seconds,return,length,actor,policy\n"
        Path(name, "episodes.csv").write_text(f"{header}{rows}51,51")
    both, alone = read_bands(["a", "b", "c"], "steps", "return")
    assert (both.label, alone.label) == ("algo.gamma=0.99 (2 seeds)", "algo.gamma=0.5")
    assert both.runs == pytest.approx(np.array([both.x / 100, 3 * both.x / 100]))
    assert read_bands(["c"], "seconds", "eval")[0].runs[0, -1] == 500
    assert [band.label for band in read_bands(["."], "steps", "return")] == [
        both.label,
        alone.label,
    ]
    start("rollcast", "plot", "a", "b", "c", "--x", "seconds", "--out", "out/c.svg").exits(0)
    assert "algo.gamma=0.5" in Path("out/c.svg").read_text()
    assert "Did you mean 'entropy'" in start("rollcast", "plot", "a", "--y", "entropi").exits(2)
    assert "not a run directory" in start("rollcast", "plot", "nowhere").exits(2)
    assert "is finished" in start("rollcast", "status", "./a").exits(1)
    assert "No learner answers" in start("rollcast", "status", f"127.0.0.1:{free_port()}").exits(1)
    assert "as host:port" in start("actor", "--learner", f"http://127.0.0.1:{free_port()}").exits(2)
