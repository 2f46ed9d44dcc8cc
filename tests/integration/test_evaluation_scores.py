"""Which episodes an evaluation plays, and which of them count."""

import csv
import json
from pathlib import Path

import pytest

import rollcast
from rollcast.playing import progress
from rollcast_learner.training.watchers import evaluation as evaluation_scheduler

RUN = {"algo": {"unroll_length": 8, "batch_size": 128}, "actors": 1, "run_dir": "run", "seed": 0}


def evaluated():
    with Path("run/evaluations.csv").open() as file:
        return [(float(row["mean_return"]), int(row["episodes"])) for row in csv.DictReader(file)]


def test_a_runs_evaluations_share_their_seeds_and_eval_has_others():
    rollcast.train(RUN, env="outlier_envs:BySeed", updates=3, eval={"every_steps": 1})
    rollcast.train(run_dir="run", resume=True, updates=6)
    assert len(evaluated()) >= 2
    ((mean, episodes),) = set(evaluated())
    assert rollcast.evaluate("run", episodes).mean_return == pytest.approx(1.0075)
    assert mean != pytest.approx(1.0075)


@pytest.mark.parametrize("odd", ["nan", "1e6"])
def test_an_episode_with_a_bad_reward_is_left_out_and_the_others_count(capsys, odd):
    env = {"id": "outlier_envs:BySeed", "kwargs": {"odd": odd}}
    summary = rollcast.train(RUN, env=env, updates=12, eval={"every_steps": 10**6})
    assert evaluated() == [(1, 12)]
    assert summary.best_eval_return == 1
    assert "over 12 episodes, the best so far. 4 more did not count" in capsys.readouterr().out
    if odd == "nan":
        result = rollcast.evaluate("run", 8)
        assert (result.mean_return, result.std_return, result.left_out) == (1, 0, 2)
        assert "from 1 to 1) over 6 episodes" in str(result)
        assert "2 more did not count" in str(result)
        assert json.loads(result.to_json())["returns"] == [1, 1, 1, None] * 2


def test_episodes_that_never_end_show_progress_and_are_marked(capsys, caplog, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    monkeypatch.setattr(evaluation_scheduler, "_PROGRESS_SECONDS", 0)
    settings = {"every_steps": 10**6, "episodes": 4, "max_episode_steps": 50}
    rollcast.train(RUN, env="outlier_envs:Endless", updates=1, eval=settings)
    output = capsys.readouterr().out
    assert "The evaluation has been playing for" in output
    assert "2 had not ended, and were cut off at 50 steps" in output

    result = rollcast.evaluate("run", 3)
    assert (result.lengths, result.cut) == ([5, 50, 5], [False, True, False])
    assert "1 had not ended, and was cut off at 50 steps" in str(result)
    assert "1 of 3 episodes have ended. The longest is at step 49," in caplog.text
    # An episode that ends at the limit is whole.
    assert rollcast.evaluate("run", 2, max_episode_steps=5).cut == [False, True]
