"""What a run writes about itself: the user's metrics, videos, the log and the records."""

import csv
import signal
from pathlib import Path

import av
import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec as EnvRegistration
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rollcast
from rollcast_learner.reporting import records
from support.cases import cases
from support.processes import ANY_PORTS, ENDLESS, metrics_of, sets, wait_until
from toy_callbacks import ODD_NAME, Episodic, Learning


def numbers_in(path):
    with Path(path).open() as file:
        return [int(row["episode"]) for row in csv.DictReader(file)]


@pytest.mark.parametrize("thin", [True, False])
def test_a_run_thins_its_records_unless_told_not_to_and_counts_everything(monkeypatch, thin):
    limits = {"ROWS_IN_FULL": 100, "_ROWS_PER_DOUBLING": 10}
    limits |= {"_REPORT_BYTES_IN_FULL": 0, "_REPORTS_PER_DOUBLING": 1}
    for name, value in limits.items():
        monkeypatch.setattr(records, name, value)
    settings = {"env": "toy_envs:Match", "actors": 1, "storage": {"thin_records": thin}}
    settings["auto_size"] = False
    summary = rollcast.train(settings, updates=20, report_seconds=1e-6, run_dir="run")
    numbers, reports = numbers_in("run/episodes.csv"), metrics_of("run")
    assert numbers[:100] == [*range(1, 101)] and summary.episodes > 1800
    assert len(numbers) < 160 if thin else len(numbers) == summary.episodes
    assert (len(reports) < 20) == thin
    assert (reports[-1]["updates"], reports[-1]["episodes"]) == (20, summary.episodes)


SMALL = sets(algo__unroll_length=4, algo__batch_size=16, algo__epochs=1, report_seconds=0.5)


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
        "no module": ({"callbacks": ["Learning"]}, "callbacks: each is module:Class"),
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


def test_the_number_of_the_users_metrics_is_bounded(capsys):
    summary = rollcast.train(callbacks=["toy_callbacks:Prolific"], updates=3, actors=1)
    assert sum(key.startswith("custom/") for key in metrics_of(summary.run_dir)[-1]) == 100
    assert capsys.readouterr().out.count("Only 100 metrics") == 1
