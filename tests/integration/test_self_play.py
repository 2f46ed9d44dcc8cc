"""Self-play and matches, with real actors."""

import json
import shutil
from pathlib import Path

import pytest

import rollcast
import toy_games
from rollcast_learner.storage.finding import find_checkpoint
from support.unity_builds import build

ALGO = {"unroll_length": 8, "batch_size": 256, "epochs": 2, "lr": 0.01}
RUN = {"algo": ALGO, "actors": 1, "envs": 16, "seed": 0, "metrics_port": 0}
HIGHER = RUN | {"env": "toy_games:Higher"}


def last_metrics(run):
    return json.loads(Path(run, "metrics.jsonl").read_text().splitlines()[-1])


def counts(score):
    return score.wins, score.draws, score.losses


@pytest.mark.parametrize("inference", ["local", "central"])
def test_the_rating_rises_until_it_stops_the_run_and_evaluations_play_the_anchor(inference):
    self_play = {"anchor": "toy_games:lowest", "opponents": ["random"], "pool": 3}
    summary = rollcast.train(
        HIGHER,
        self_play=self_play,
        stop_at=500,
        inference=inference,
        eval={"every_steps": 500},
        steps=1e6,
        run_dir="run",
    )
    assert summary.stop_reason == "stop_at" and summary.rating >= 500
    summary = rollcast.train(run_dir="run", resume=True, stop_at=1e6, updates=summary.updates + 20)
    assert summary.eval_return == 1
    metrics = last_metrics("run")
    assert metrics["opponents"] == 5 and 0 < metrics["rating_error"] < 1000
    assert metrics["win_rate/toy_games:lowest"] > metrics["win_rate/random"] > 0.5
    assert {"seat_win_rate/player_0", "seat_win_rate/player_1", "draw_rate/past-3"} <= set(metrics)
    assert "best so far" not in Path("run/log.txt").read_text()
    assert find_checkpoint("run", best=True).run["self_play"]["rating"] > 0


def test_a_win_rate_stops_a_run_whose_teams_have_different_spaces():
    agents = ["red_0", "red_1", "blue_0", "blue_1"]
    kwargs = {"agents": agents, "sizes": {"blue_0": 2, "blue_1": 2}}
    summary = rollcast.train(
        RUN, env={"id": "toy_games:Higher", "kwargs": kwargs}, self_play=True, stop_at=0.8
    )
    assert summary.stop_reason == "stop_at" and list(summary.policies) == ["red", "blue"]
    match = rollcast.evaluate(summary.run_dir, opponent=toy_games.lowest)
    assert {seat: counts(own) for seat, own in match.seats.items()} == {
        "red": (50, 0, 0),
        "blue": (50, 0, 0),
    }
    again = rollcast.train(RUN, init_from=summary.run_dir, updates=1, run_dir="again")
    assert list(again.policies) == ["red", "blue"]


def test_a_resume_has_the_pool_and_the_results_even_if_an_opponents_run_is_gone():
    rollcast.train(HIGHER, model={"recurrent": "gru"}, updates=20, run_dir="rival")
    self_play = {"opponents": ["rival"], "pool": 4}
    rollcast.train(HIGHER, self_play=self_play, updates=20, run_dir="run")
    before = find_checkpoint("run", best=False).run["self_play"]
    assert len(before["pool"]) == 4 and len(before["segments"]) == 5
    shutil.rmtree("rival")

    summary = rollcast.train(run_dir="run", resume=True, self_play=True)
    assert summary.rating == pytest.approx(before["rating"], abs=0.1)
    rollcast.train(run_dir="run", resume=True, updates=30)
    after = find_checkpoint("run", best=False).run["self_play"]
    assert after["steps"][: len(before["steps"])] == before["steps"]
    assert after["games"] > before["games"]
    assert after["segments"]["rival"] == before["segments"]["rival"]
    assert last_metrics("run")["win_rate/rival"] == pytest.approx(0, abs=0.15)


def test_a_new_anchor_gives_no_rating_until_it_has_been_played():
    assert rollcast.train(HIGHER, self_play=True, updates=10, run_dir="run").rating > 0
    anchor = {"anchor": "toy_games:highest"}
    assert rollcast.train(run_dir="run", resume=True, self_play=anchor).rating is None
    assert rollcast.train(run_dir="run", resume=True, self_play=anchor, updates=20).rating < 50


def test_a_damaged_opponent_leaves_the_pool_and_a_replay_shares_its_folder():
    algo = {"name": "dqn", "replay": {"warmup": 100, "ratio": 0.02}}
    settings = HIGHER | {"algo": algo, "self_play": {"pool": 3}, "run_dir": "run"}
    rollcast.train(settings, steps=2000)
    state = find_checkpoint("run", best=False).run["self_play"]
    lost = state["pool"][-1]
    Path(f"run/checkpoints/experience/{state['segments'][f'snapshot {lost}']}.safetensors").unlink()
    rollcast.train(run_dir="run", resume=True, steps=2200)
    assert lost not in find_checkpoint("run", best=False).run["self_play"]["pool"]
    assert "The replay goes on with" in Path("run/log.txt").read_text()


def test_weights_that_have_become_worse_are_not_handed_on():
    class Forget(rollcast.Callback):
        def on_update(self, run):
            if run.metrics["updates"] == 1:
                run.policies.snapshots["first"] = run.policies.snapshot()
            if run.metrics["updates"] == 30:
                run.policies.load("default", run.policies.snapshots["first"])
                run.policies.configure(lr=0)

    rollcast.train(HIGHER, self_play=True, callbacks=[Forget()], updates=50, run_dir="run")
    assert find_checkpoint("run").run["stats"]["updates"] <= 31


def test_matches_count_each_seat_and_a_round_robin_ranks_the_players():
    rollcast.train(HIGHER, updates=20, run_dir="run")
    match = rollcast.evaluate("run", 11, opponent=toy_games.highest_as_first)
    assert counts(match) == (6, 5, 0) and match.mean_return == pytest.approx(6 / 11)
    assert [*map(counts, match.seats.values())] == [(6, 0, 0), (0, 5, 0)]
    assert json.loads(match.to_json())["seats"]["player_0"]["win_interval"][0] == pytest.approx(
        0.61, abs=0.01
    )
    assert counts(rollcast.evaluate("run", 4, opponent="run")) == (0, 4, 0)

    table = rollcast.round_robin("run", ["toy_games:lowest", "random"], 200)
    assert counts(table.pairings[0]) == (200, 0, 0)
    assert table.ratings["run"] > 200 > table.ratings["random"] == 0
    assert table.ratings["toy_games:lowest"] < -200
    assert str(table).splitlines()[1].split()[:2] == ["1", "run"]


def test_a_turn_based_game_takes_a_player_with_state():
    self_play = {"opponents": [toy_games.FirstFreeSquare]}
    rollcast.train(RUN, env="classic/tictactoe-v3", self_play=self_play, updates=6, run_dir="run")
    assert "win_rate/toy_games:FirstFreeSquare" in last_metrics("run")
    match = rollcast.evaluate("run")
    assert match.opponent == "random" and sum(counts(match)) == 100


def test_players_and_envs_that_do_not_fit_are_named():
    with pytest.raises(rollcast.UsageError, match="CartPole-v1 has one agent"):
        rollcast.train(RUN, env="CartPole-v1", self_play=True, run_dir="never")
    assert not Path("never").exists()
    with pytest.raises(rollcast.UsageError, match="no policy can be frozen"):
        rollcast.train(HIGHER, self_play=True, policies={"player_1": {"frozen": True}})
    rollcast.train(RUN, env="CartPole-v1", updates=1, run_dir="pole")
    rollcast.train(HIGHER, updates=1, run_dir="run")
    with pytest.raises(rollcast.UsageError, match="has one agent"):
        rollcast.evaluate("pole", opponent="random")
    with pytest.raises(rollcast.UsageError, match="pole cannot play this game"):
        rollcast.evaluate("run", opponent="pole")
    with pytest.raises(rollcast.RollcastError, match="pole cannot play this game"):
        rollcast.train(HIGHER, self_play={"opponents": ["pole"]})
    with pytest.raises(rollcast.RollcastError, match="toy_games:broken failed"):
        rollcast.train(HIGHER, self_play={"opponents": ["toy_games:broken"]})
    with pytest.raises(rollcast.UsageError, match=r"(?s)toy_games:broken failed.*no such move"):
        rollcast.evaluate("run", opponent="toy_games:broken")


def test_unitys_teams_and_groups_train_with_poca_and_export():
    algo = ALGO | {"name": "poca", "batch_size": 64}
    settings = RUN | {"env": build(), "envs": 1, "algo": algo, "self_play": True}
    rollcast.train(settings, updates=12, run_dir="run")
    assert {"seat_win_rate/team_0", "seat_win_rate/team_1"} <= set(last_metrics("run"))
    assert "obs_0" in rollcast.load_policy("run", policy="Gunner").export("gunner.onnx", unity=True)
