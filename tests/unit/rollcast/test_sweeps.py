"""How a sweep chooses, shares out and ranks its trials. No trial trains here."""

import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from operator import methodcaller
from pathlib import Path

import pytest

import rollcast
from rollcast.sweeps import processes, study, trial_store, worker
from rollcast.sweeps.plan import read_plan
from rollcast.sweeps.trial_store import TrialKey, TrialStore
from support.cases import cases
from support.sweeps import GRID, rows, stand_in, write


@pytest.fixture
def sweep_on_paper(monkeypatch):
    """Runs a sweep whose trials only write the metrics that a function of their settings gives."""
    tried = []

    def run(score, *settings, folder="sweeps/tiny", **options):
        class RunProcess(processes.RunProcess):
            running = was_killed = False

            def __init__(self, values, run_dir, resources, **_):
                self.run_dir, self.resources, self._last = run_dir, resources, score(values)
                tried.append(run_dir)

            def failure(self):
                return None if self._last else "It broke."

            def summary(self):
                return {"stop_reason": "updates"}

            def metrics(self):
                return [{"progress": 1} | (self._last or {})]

        monkeypatch.setattr(worker, "RunProcess", RunProcess)
        monkeypatch.setattr(worker, "POLL_SECONDS", 0)
        before = len(tried)
        plan = read_plan(Path("tiny.yaml"), list(settings))
        worker.run_sweep(plan, Path(folder), None, 1, **options)
        return [run_dir.removeprefix(f"{folder}/") for run_dir in tried[before:]]

    return run


def by_envs(values):
    return {"mean_return": values["envs"]}


def test_a_trial_that_is_killed_gets_three_tries_at_each_start(monkeypatch):
    script = """
        echo >> tries; [ $(wc -l < tries) -le 4 ] && kill -9 $$
        mkdir -p sweeps/tiny/envs=1/seed-0; cd sweeps/tiny/envs=1/seed-0
        echo '{"stop_reason": "steps"}' > summary.json; echo '{"mean_return": 7}' > metrics.jsonl
    """
    stand_in(monkeypatch, script)
    monkeypatch.setattr(worker, "POLL_SECONDS", 0.01)
    plan = read_plan(write({"parameters": {"envs": [1]}}), [])
    with pytest.raises(rollcast.RollcastError, match="No trial has finished"):
        worker.run_sweep(plan, Path("sweeps/tiny"), None, 1)
    (row,) = rows("trials.csv")
    assert (row["state"], Path("tries").stat().st_size) == ("killed", 3)
    assert "lower --parallel" in row["error"]

    worker.run_sweep(plan, Path("sweeps/tiny"), None, 1)
    (row,) = rows("trials.csv")
    assert (row["state"], row["mean_return"], row["error"]) == ("finished", "7.0", "")


def test_a_trial_that_finished_unseen_is_scored_as_it_is():
    (run := Path("sweeps/tiny/envs=1/seed-0")).mkdir(parents=True)
    (run / "summary.json").write_text('{"stop_reason": "updates"}')
    (run / "metrics.jsonl").write_text('{"custom/goals": 7}\n{"eval_return": 1}\n')
    plan = read_plan(write({"parameters": {"envs": [1]}, "metric": "custom/goals"}), [])
    worker.run_sweep(plan, Path("sweeps/tiny"), None, 1)
    assert [row["custom/goals"] for row in rows("trials.csv")] == ["7.0"]


@pytest.mark.parametrize("search", ["random", "tpe"])
def test_a_search_tries_no_combination_twice_and_ends_when_none_is_left(sweep_on_paper, search):
    parameters = {"envs": {"low": 1, "high": 3}, "algo.gamma": [0.99995, 0.99999]}
    write({"search": search, "parameters": parameters, "seeds": 2, "goal": "min"})
    tried = [name.partition("-")[2] for name in sweep_on_paper(by_envs)]
    assert sorted(tried) == [
        f"envs={envs},gamma={gamma}/seed-{seed}"
        for envs in (1, 2, 3)
        for gamma in parameters["algo.gamma"]
        for seed in (0, 1)
    ]
    assert [row["envs"] for row in rows("results.csv")] == [*"112233"]


def test_failed_trials_are_repeated_only_on_request(sweep_on_paper):
    write({"parameters": {"envs": [1, 2]}})
    with pytest.raises(rollcast.RollcastError, match=r"trials.csv says why.*--retry"):
        sweep_on_paper(lambda _: None)
    assert len(sweep_on_paper(lambda v: v["envs"] == 1 and by_envs(v), retry=True)) == 2
    assert sweep_on_paper(by_envs) == []
    assert sweep_on_paper(by_envs, retry=True) == ["envs=2/seed-0"]
    assert [row["state"] for row in rows("trials.csv")] == ["finished"] * 2


def test_a_missing_metric_stops_the_sweep_once_and_can_be_mended(sweep_on_paper):
    write({"parameters": {"envs": [1, 2, 3]}, "metric": "mean_retrun"})
    with pytest.raises(rollcast.UsageError, match="Did you mean 'mean_return'"):
        sweep_on_paper(by_envs)
    assert len(sweep_on_paper(by_envs, "sweep.metric=mean_return")) == 3

    def only_the_last(values):
        return by_envs(values) | ({"rare": 1} if values["envs"] == 3 else {})

    with pytest.raises(rollcast.UsageError, match="the same command goes on"):
        sweep_on_paper(only_the_last, "sweep.metric=rare", folder="other")
    assert len(sweep_on_paper(only_the_last, "sweep.metric=rare", folder="other")) == 2


def test_seeds_beyond_those_now_asked_for_give_no_higher_rank(sweep_on_paper):
    write({"parameters": {"envs": [1, 2]}, "seeds": 2})
    sweep_on_paper(lambda v: (v["envs"], v["seed"]) != (2, 1) and by_envs(v))
    assert rows("results.csv")[0]["envs"] == "1"
    sweep_on_paper(by_envs, "sweep.seeds=1")
    assert rows("results.csv")[0]["envs"] == "2"


def test_a_folder_keeps_its_trials_when_renamed_and_its_settings_without_its_study(sweep_on_paper):
    write({"parameters": {"envs": [1]}})
    sweep_on_paper(by_envs, folder="before")
    Path("before").rename("after")
    assert sweep_on_paper(by_envs, folder="after") == []
    Path("after/study.db").unlink()
    with pytest.raises(rollcast.UsageError, match="other settings"):
        sweep_on_paper(by_envs, "updates=9", folder="after")


@cases(
    ("parameters", "words"),
    {
        "device": ({"device": ["cpu", "cuda"]}, "no GPU"),
        "env": ({"env": ["CartPole-v1", "unity:"]}, "one Unity"),
    },
)
def test_each_swept_device_and_env_is_checked(monkeypatch, sweep_on_paper, parameters, words):
    monkeypatch.setattr(processes.torch.cuda, "device_count", lambda: 0)
    write({"parameters": parameters})
    with pytest.raises(rollcast.UsageError, match=words):
        sweep_on_paper(by_envs)


def test_of_workers_that_race_for_a_trial_at_most_one_gets_it():
    plan = read_plan(write(GRID), [])
    workers, point = (
        [TrialStore(plan, Path("shared"), None) for _ in range(4)],
        next(plan.sweep.grid()),
    )
    with ThreadPoolExecutor(len(workers)) as pool:
        for seed in range(4):
            won, claim = [], methodcaller("claim", TrialKey(0, seed), point)
            while not won:
                won = list(filter(None, pool.map(claim, workers)))
                won = won or [claim(workers[0])]
            assert len(won) == 1 and won[0]


def test_a_combination_goes_to_one_of_two_workers_that_draw_it_at_once(monkeypatch):
    plan = read_plan(write({"search": "random", "parameters": {"envs": [1, 2]}}), [])
    here, there = (TrialStore(plan, Path("shared"), None) for _ in range(2))
    here.end(
        here.claim(TrialKey(0, 0), {"envs": 2}).number, "void"
    )  # Withdrawn, so it is still free.
    draw = here._sampler.begin_another

    def draw_as_the_other_does(tried):
        trial, point = draw(tried)
        assert there.claim(TrialKey(0, 0), point)
        return trial, point

    with monkeypatch.context() as patch:
        patch.setattr(here._sampler, "begin_another", draw_as_the_other_does)
        assert here.claim(TrialKey(1, 0), None) is None
    assert here.claim(TrialKey(1, 0), None)
    assert sorted(a.point["envs"] for a in here.attempts() if a.holds_trial) == [1, 2]


def test_a_silent_workers_trial_is_taken_over_and_it_learns_of_that(monkeypatch):
    plan = read_plan(write(GRID), [])
    here, there = (TrialStore(plan, Path(m, "tiny"), "sqlite:///common.db") for m in ("a", "b"))
    point = next(plan.sweep.grid())
    number = there.claim(TrialKey(0, 0), point).number
    assert not here.release_lost(here.attempts()) and not here.claim(TrialKey(0, 0), point)
    monkeypatch.setattr(trial_store, "LEASE_SECONDS", 0)
    assert there.heartbeat(number) and not here.release_lost(here.attempts())
    assert here.release_lost(here.attempts()) and here.claim(TrialKey(0, 0), point)
    assert not there.heartbeat(number)
    there.end(number, "finished", 1.0)
    assert [a.state for a in here.attempts()] == ["void", "void", "running"]


def test_a_search_samples_within_its_ranges_and_a_changed_sweep_is_refused():
    ranges = {"algo.lr": {"low": 1e-4, "high": 1.0, "log": True}, "envs": {"low": 1, "high": 3}}
    file = write({"search": "random", "parameters": ranges})
    store = TrialStore(read_plan(file, []), Path("s"), None)
    points = [store.claim(TrialKey(sample, 0), None).point for sample in range(8)]
    assert all(1e-4 <= point["algo.lr"] <= 1 and point["envs"] in (1, 2, 3) for point in points)
    assert len({point["algo.lr"] for point in points}) == 8
    TrialStore(read_plan(file, ["sweep.samples=99"]), Path("s"), None)
    with pytest.raises(rollcast.UsageError, match="other settings"):
        TrialStore(read_plan(file, ["algo.gamma=0.5"]), Path("s"), None)
    reordered = write({"search": "random", "parameters": dict(reversed(ranges.items()))})
    with pytest.raises(rollcast.UsageError, match="other settings"):
        TrialStore(read_plan(reordered, []), Path("s"), None)


@cases(
    ("url", "words"),
    {
        "no driver": (
            "postgresql+psycopg://me:sesame@127.0.0.1/x",
            r"pip install 'psycopg\[binary\]'",
        ),
        "braces": ("postgresql+psycopg://me:{sesame}@127.0.0.1/x", "the database's driver"),
        "at sign": ("postgresql+psycopg://me:open@sesame@127.0.0.1/x", "write it as %40"),
        "no host": ("postgresql+psycopg://me:sesame/x", "should be like"),
        "no scheme": ("me:sesame@127.0.0.1/x", "should be like"),
        "no folder": ("sqlite:///no/such/folder.db", "unable to open database file"),
    },
)
def test_a_database_that_cannot_be_opened_is_explained_without_its_password(
    monkeypatch, url, words
):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.setattr(study, "_RETRIES", 0)
    with pytest.raises(rollcast.UsageError, match=words) as raised:
        study.open_database(url)
    assert "sesame" not in str(raised.value)


def test_a_database_or_a_folder_that_fails_is_explained():
    plan = read_plan(write(GRID), [])
    store = TrialStore(plan, Path("{s}"), None)
    with closing(sqlite3.connect("{s}/study.db")) as connection:
        connection.execute("DROP TABLE trials")
    with (
        pytest.raises(rollcast.RollcastError, match="same command"),
        study.wrap_database_errors(),
    ):
        store.attempts()
    with pytest.raises(rollcast.UsageError, match="as --sweep-dir"):
        TrialStore(plan, Path("tiny.yaml"), None)
