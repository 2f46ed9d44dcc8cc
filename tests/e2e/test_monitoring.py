"""The verdict, the metrics page, `rollcast status` and `rollcast plot`."""

import csv
import json
import re
import shutil
import signal
from contextlib import ExitStack, closing
from pathlib import Path

import av
import grpc
import gymnasium as gym
import numpy as np
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from gymnasium.envs.registration import EnvSpec as EnvRegistration
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rollcast
from rollcast.curves import read_bands
from rollcast.status import ask
from rollcast_actor.envs.metrics import MetricsRecorder
from rollcast_actor.pool.env_pool import EnvPool
from rollcast_actor.rollout.running import RunningBatch
from rollcast_actor.runtime.options import ActorOptions
from rollcast_common.data.steps import Timing
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.user_code.callbacks import ACTOR_HOOKS, CallbackRunner
from rollcast_learner.core.stats import Histogram
from rollcast_learner.core.verdict import Load, Outlook, Shares, judge
from rollcast_learner.reporting import transcript
from rollcast_learner.reporting.appender import Appender
from rollcast_learner.serving.usage import Usage
from support.cases import cases
from support.paths import STORED_RUNS
from support.processes import ANY_PORTS, ENDLESS, free_port, metrics_of, sets, wait_until
from support.wire import WireActor
from toy_callbacks import ODD_NAME, Episodic, Learning

SMALL = sets(algo__unroll_length=4, algo__batch_size=16, algo__epochs=1, report_seconds=0.5)
BUSY = (0.9, 0.1, 0, 0, 1)


@pytest.mark.parametrize("inference", ["central", "local"])
@pytest.mark.slow("local")
def test_the_verdict_names_a_slow_env_and_then_a_slow_update(start, inference):
    flags = ("--env", "toy_envs:Match", "--envs", 4, "--inference", inference, "--token", "sesame")
    settings = sets(env__kwargs__step_seconds=0.02, model__encoder="toy_models:Troubled")
    settings += sets(callbacks="[]", env__vectorize="sync")
    train = start("rollcast", "train", *ENDLESS, *flags, "--actors", 2, *SMALL, *settings)
    train.expect(r"Actors are the limit: about \d+ more would still shorten the run")
    wait_until(lambda: train.metric("time_share/env") > 0.8)
    assert train.metric("wanted_actors") > 2

    def complete_status():
        status = ask(ActorOptions("./run", token="sesame"))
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


@cases(
    ("shares", "load", "limit", "words", "wanted"),
    {
        "slow envs": (
            BUSY,
            {},
            "actors",
            "about 6 more would still shorten the run (envs take 90%",
            10,
        ),
        "little room": (BUSY, {"room": 80}, "actors", "about 1 more", 5),
        "headroom": (BUSY, {"headroom": 2}, "actors", "about 16 more", 20),
        "few useful envs": (BUSY, {"useful_envs": 128}, "actors", "about 4 more", 8),
        "noise": (BUSY, {"useful_envs": 60}, "noise", "More actors would not shorten the run", 4),
        "credit": (
            BUSY,
            {"room": 64, "more_room": "set x"},
            "credit",
            "collect at a time; set x.",
            4,
        ),
        "no timings": (None, {}, "actors", "about 6 more would still shorten the run.", 10),
        "idle actors": (
            (0.4, 0, 0, 0.6, 0.4),
            {"training": 0.97},
            "training",
            "2 of the 4 actors would do",
            2,
        ),
        "training": (
            BUSY,
            {"training": 0.9, "less_work": "set y"},
            "training",
            "not help; set y, or",
            4,
        ),
        "inference": (
            (0.3, 0.6, 0.1, 0, 0.3),
            {"central": True},
            "inference",
            "--inference local",
            4,
        ),
        "central round trips": (
            (0.3, 0.1, 0.6, 0, 0.3),
            {"central": True},
            "network",
            "held up for 70%",
            4,
        ),
        "local round trips": (
            (0.3, 0.1, 0.6, 0, 0.3),
            {},
            "network",
            "70% of the time; give each actor more --envs",
            4,
        ),
        "remote": (
            (0.3, 0.1, 0.6, 0, 0.3),
            {"remote": True},
            "network",
            "The network is the limit",
            4,
        ),
        "busy server": ((0.3, 0.1, 0.6, 0, 0.3), {"serving": 0.9}, "network", "fewer messages", 2),
        # Eight of twelve idle: the sentence and the metric name the same number.
        "most actors idle": (
            (0.3, 0, 0, 0.7, 0.28),
            {"actors": 12, "more_room": "set x"},
            "credit",
            "4 of the 12",
            4,
        ),
        "sync": (
            (0.3, 0.2, 0, 0.5, 0.5),
            {"sync": True, "more_room": "set z"},
            "credit",
            "; set z.",
            4,
        ),
    },
)
def test_each_verdict(shares, load, limit, words, wanted):
    usual = {"actors": 4, "training": 0.34, "serving": 0.1, "central": False, "sync": False}
    ahead = {key: value for key, value in load.items() if key in Outlook.__dataclass_fields__}
    measured = usual | {key: value for key, value in load.items() if key not in ahead}
    outlooks = [Outlook(64, **ahead)]
    verdict = judge(Load(outlooks=outlooks, shares=shares and Shares(*shares), **measured))
    assert (verdict.limit, verdict.wanted_actors) == (limit, wanted)
    assert words in verdict.sentence
    assert sum(verdict.time_share.values()) == pytest.approx(1 if shares else 0)


def test_a_wait_for_actions_is_split_like_its_round_trips():
    usage = Usage()
    usage.parked, usage.served = 2, 4
    usage.add(Timing(env=1, messages=1, waiting=8, round_trips=16))
    assert usage.shares == Shares(env=0.1, inference=0.2, network=0.6, waiting=0.1, working=0.2)


def test_a_histogram_reports_what_came_since_its_mark():
    histogram = Histogram([1, 2, 4])
    histogram.add(100)
    histogram.mark()
    for value in [1] * 98 + [2, 4]:
        histogram.add(value)
    assert (histogram.counts, histogram.since_mark()) == ([98, 1, 1, 1], {"mean": 1.04, "p99": 2})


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
    with grpc.insecure_channel(learner.address, [("grpc.enable_http_proxy", 0)]) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        assert "rollcast.v1.LearnerService" in database.get_services()
        file = database.FindFileContainingSymbol("rollcast.v1.LearnerService")
        assert [method.name for method in file.service[0].method] == ["Connect", "Report", "Status"]


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep", "Disabled"])
def test_info_keys_and_callbacks_see_each_episode_whole(mode):
    spec = EnvSpec("toy_callbacks:informative", {"mode": mode})
    (envs,) = EnvPool(spec if mode else EnvSpec("toy_callbacks:Informative"), 3).batches(1)
    keys = {"t": "sum", "twice": "mean", "deep.t": "max", "episode": "min", "rare": "last"}
    hooks = CallbackRunner(["toy_callbacks:Episodic"], ACTOR_HOOKS)
    running = RunningBatch(envs, 0, lambda group: MetricsRecorder(group, keys, hooks))
    for _ in range(80):
        running.step({0: {"action": np.zeros(len(running.latest[0].kind), np.int64)}})
    ended = running.take_episodes(0)
    lengths, metrics = np.array(ended.lengths), ended.metrics
    assert set(lengths) == set(range(1, 8))
    assert metrics["t"] == metrics[ODD_NAME] == ended.returns
    assert metrics["deep.t"] == metrics["length"] == ended.lengths
    assert metrics["twice"] == list(lengths + 1)
    np.testing.assert_equal(metrics["rare"], np.where(lengths == 7, 1, np.nan))


def test_the_users_metrics_reach_every_record(start):
    callbacks = '["toy_callbacks:Episodic", {"toy_callbacks:Learning": {evaluations: 9999}}]'
    settings = sets(
        env__metrics="[t]", callbacks=callbacks, eval__every_steps=1, report_seconds=0.1
    )
    learner = start("learner", *ENDLESS, "--env", "toy_callbacks:Informative", *settings)
    own_env = ("--env", "toy_callbacks:Informative")
    assert "toy_callbacks:Episodic" in start("actor", "--learner", learner.address, *own_env).exits(
        2
    )
    start("actor", "--learner", learner.address, "--trust-learner", "--processes", 2)
    odd = ODD_NAME.strip()
    wait_until(lambda: learner.metric("custom/evaluated") and learner.metric(f"custom/{odd}"))
    learner.signal(signal.SIGTERM)
    assert learner.exits(0).count("a word") == Path("run/log.txt").read_text().count("a word") > 0

    last = metrics_of("run")[-1]
    assert last["custom/t"] == last["custom/length"] == last["mean_length"]
    assert last[f"custom/{odd}"] == last["mean_return"]
    assert (last["custom/updates"], last["custom/kl"]) == (last["updates"], last["kl"])
    with Path("run/episodes.csv").open() as file:
        returns = {row["episode"]: row["return"] for row in csv.DictReader(file)}
    with Path("run/episode_metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["name"] == f"'{odd}"]
    assert {row["episode"]: row["value"] for row in rows} == returns
    board = EventAccumulator("run/tensorboard").Reload()
    for key, value in last.items():
        assert value is None or board.Scalars(key)[-1].value == pytest.approx(value, 1e-6)


def test_an_env_that_cannot_render_is_still_evaluated(monkeypatch):
    monkeypatch.setitem(gym.registry, "Blind-v0", EnvRegistration("Blind-v0", "toy_envs:Match"))
    evaluation = {"every_steps": 1, "episodes": 2, "video_every_steps": 1}
    summary = rollcast.train(env="Blind-v0", eval=evaluation, updates=1, actors=1, run_dir="run")
    assert summary.eval_return is not None
    assert "No video was recorded" in Path("run/log.txt").read_text()


def test_callbacks_from_python_and_a_video_of_an_evaluation():
    settings = {"eval": {"every_steps": 2000, "episodes": 2, "video_every_steps": 1}, "actors": 1}
    stopper = Learning(evaluations=2)
    summary = rollcast.train(
        settings, env="toy_envs:Recall", callbacks=[stopper], inference="central", run_dir="run"
    )
    assert (summary.stop_reason, stopper.left <= 0) == ("callback", True)
    assert metrics_of("run")[-1]["eval_length"] == 10
    with av.open(str(min(Path("run/videos").iterdir()))) as file:
        brightness = [frame.to_ndarray(format="gray").mean() for frame in file.decode(video=0)]
    assert brightness == pytest.approx(range(0, 200, 20), abs=4)

    rollcast.train(
        settings,
        env="toy_callbacks:Informative",
        callbacks=[Episodic],
        updates=1,
        run_dir="run",
        force=True,
    )
    assert "No video was recorded" in Path("run/log.txt").read_text()
    assert metrics_of("run")[-1]["custom/length"] > 0
    assert not list(Path("run/videos").iterdir())


@cases(
    ("settings", "words"),
    {
        "misspelt hook": (
            {"callbacks": ["toy_callbacks:Misspelt"]},
            "Did you mean 'on_episode_end'",
        ),
        "no module": ({"callbacks": ["Learning"]}, "a callback is module:Class"),
        "missing argument": (
            {"callbacks": ["toy_callbacks:Learning"]},
            "(?s)could not be built.*evaluations",
        ),
        "unknown reduction": ({"env": {"metrics": {"x": "median"}}}, "'last', 'sum'"),
        "video without evaluation": ({"eval": {"video_every_steps": 5}}, "needs every_steps"),
    },
)
def test_mistakes_are_refused_at_the_start(settings, words):
    with pytest.raises(rollcast.UsageError, match=words):
        rollcast.train(settings, run_dir="run")
    assert not Path("run").exists()


def test_the_log_has_the_envs_words_and_the_error_but_not_the_token(start):
    flags = ("--env", "toy_envs:Solitary", "--envs", 1, "--token", "noisy", "--run-dir", "run")
    settings = sets(callbacks='["toy_callbacks:Prolific", "toy_callbacks:Raises"]')
    output = start("rollcast", "train", *ANY_PORTS, *flags, *SMALL, *settings).exits(1)
    log = Path("run/log.txt").read_text()
    assert "a <token> simulator" in log
    assert "noisy" not in log
    assert output.splitlines()[-1] == "KeyError: 'no such score'"
    assert output.splitlines()[-1] in log.splitlines()
    assert Path("run/checkpoints").is_dir()


def test_a_log_that_grows_too_long_keeps_its_start_and_its_end(monkeypatch):
    monkeypatch.setattr(transcript, "_MOST_BYTES", 1000)
    lines, log = [f"{'é' * (number % 7)} {number}\n" for number in range(2000)], Path("log.txt")
    with closing(transcript.Transcript([])) as kept:
        kept.keep_in(log)
        for line in lines:
            kept.add(line)
            assert log.stat().st_size <= 1000
    start, end = log.read_text("utf-8").split(transcript._GAP.decode())
    assert "".join(lines).startswith(start) and "".join(lines).endswith(end)
    assert min(len(start.encode()), len(end.encode())) >= 249


@cases(
    ("size", "kept"),
    {"cut back": (4, "one\n"), "torn last line": (99, "one\ntwo\n"), "emptied": (0, "")},
)
def test_a_resumed_record_goes_on_after_a_whole_line(size, kept):
    Path("record").write_text("one\ntwo\nthr")
    with closing(Appender(Path("record"), size)) as record:
        record.write(b"next\n")
    assert Path("record").read_text() == f"{kept}next\n"


def test_the_number_of_the_users_metrics_is_bounded(capsys):
    summary = rollcast.train(callbacks=["toy_callbacks:Prolific"], updates=3, actors=1)
    assert sum(key.startswith("custom/") for key in metrics_of(summary.run_dir)[-1]) == 100
    assert capsys.readouterr().out.count("Only 100 metrics") == 1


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
