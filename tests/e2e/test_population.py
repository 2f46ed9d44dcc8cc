"""Population-based training, with real members. A birthmark shows whose weights each one has."""

import json
import shutil
from pathlib import Path

import rollcast
from rollcast_learner.storage.finding import find_checkpoint
from support.processes import csv_rows, is_alive, metrics_of, summary_of, wait_until
from support.sweeps import TINY, rows, write

SWEEP = {"search": "pbt", "rounds": 3, "metric": "custom/mark"}
RUN = {"algo": TINY["algo"] | {"max_kl": None}, "updates": 9, "actors": 1, "report_seconds": 1e-6}


def birthmark(**arguments):
    return [{"population_callbacks:Birthmark": arguments}]


def exponents(run_dir):
    """Returns, by update, the exponent of the learning rate with which it was made."""
    lines = metrics_of(run_dir)
    return {line["updates"]: line["custom/exponent"] for line in lines if "custom/exponent" in line}


def starts(run_dir):
    return json.loads(Path(run_dir, "starts.json").read_text())["incarnation"]


def test_weak_and_failed_members_take_the_best_weights_while_they_share_one_slot(start):
    rates = {"algo.lr": [1e-10, 1e-11, 1e-12]}
    sweep = SWEEP | {"population": 3, "parameters": rates, "goal": "min"}
    file = write(sweep, **RUN, callbacks=birthmark(ruinous=11))
    output = start("rollcast", "sweep", file, "--parallel=1").exits()

    lineage = {(int(row["member"]), int(row["round"])): row for row in rows("lineage.csv")}
    born = {float(lineage[member, 1]["algo.lr"]): member for member in range(3)}
    best, ruined, weak = born[1e-10], born[1e-11], born[1e-12]
    marks = {member: [lineage[member, n]["custom/mark"] for n in (1, 2, 3)] for member in range(3)}
    assert marks == {
        best: ["10.0", "10.0", "10.0"],
        ruined: ["", "10.0", "10.0"],
        weak: ["12.0", "10.0", "10.0"],
    }
    copies = {key: row["weights_from"] for key, row in lineage.items() if row["weights_from"]}
    assert copies == {(ruined, 2): str(best), (weak, 2): str(best)}
    assert "=ruined" in lineage[ruined, 1]["error"]

    folders = [f"sweeps/tiny/member-{member}/seed-0" for member in (best, ruined, weak)]
    assert [starts(folder) for folder in folders] == [1, 2, 1]
    assert [summary_of(folder)["updates"] for folder in folders] == [9, 9, 9]
    assert {row["actor"] for row in csv_rows(f"{folders[2]}/episodes.csv")} == {"1"}
    taken = float(lineage[weak, 2]["algo.lr"])
    assert [10.0 ** -exponents(folders[2])[n] for n in (3, 4, 9)] == [1e-12, taken, taken]
    assert f"rollcast eval sweeps/tiny/{rows('results.csv')[0]['folder']}" in output
    assert [row["custom/mark"] for row in rows("schedule.csv")] == ["10.0"] * 3
    assert not list(Path("sweeps/tiny/.weights").glob("*.safetensors"))


def test_a_population_that_is_killed_whole_is_finished_by_two_workers(start):
    sweep = SWEEP | {"population": 2, "parameters": {"algo.lr": [1e-10, 1e-12]}}
    file = write(sweep, **RUN, callbacks=birthmark(held_from=5))
    Path("hold").touch()
    first = start("rollcast", "sweep", file, "--parallel=1")
    first.wait_until(Path("held").exists, "the second round")
    first.wait_until(Path("sweeps/tiny/lineage.csv").exists, "the first round's lineage")
    for process in (family := first.family()):
        process.kill()
    wait_until(lambda: not any(is_alive(process.pid) for process in family), "them to end")
    Path("hold").unlink()
    # As if neither had saved in time, so that both have to make up the first round.
    for run_dir in Path("sweeps/tiny").glob("member-*/seed-0"):
        shutil.rmtree(run_dir)
    before = rows("lineage.csv")

    outputs = [w.exits() for w in [start("rollcast", "sweep", file, "--parallel=1") for _ in "ab"]]
    assert all("To play the winner" in output for output in outputs)
    after = rows("lineage.csv")
    assert [row for row in after if row["round"] == "1"] == before
    assert sorted(row["custom/mark"] for row in before) == ["10.0", "12.0"]
    assert [row["custom/mark"] for row in after if row["round"] != "1"] == ["12.0"] * 4
    for member in (0, 1):
        checkpoint = find_checkpoint(f"sweeps/tiny/member-{member}/seed-0")
        tensors = checkpoint.policies["default"].tensors
        bias = min(key for key in tensors if key.startswith("policy.") and key.endswith("bias"))
        assert (round(float(tensors[bias][0])), checkpoint.run["stats"]["updates"]) == (12, 9)


def test_members_in_self_play_are_ranked_by_their_rating(start):
    sweep = {"search": "pbt", "population": 2, "rounds": 2, "parameters": {"algo.lr": [0, 3e-3]}}
    game = {"env": "classic/tictactoe-v3", "self_play": True, "steps": 12_000, "actors": 1}
    Path("tiny.yaml").write_text(json.dumps(game | {"sweep": sweep}))
    start("rollcast", "sweep", "tiny.yaml", "--parallel=1").exits()
    first = [row for row in rows("lineage.csv") if row["round"] == "1"]
    weak, strong = sorted(first, key=lambda row: float(row["rating"]))
    copies = [(r["member"], r["weights_from"]) for r in rows("lineage.csv") if r["weights_from"]]
    assert copies == [(weak["member"], strong["member"])]
    for row in rows("results.csv"):
        assert float(row["rating"]) == summary_of(f"sweeps/tiny/{row['folder']}")["rating"]


def test_a_schedule_changes_each_policy_as_its_keys_would_in_a_config():
    changes = [{"progress": 0.25, "policies.own.algo.lr": 2**-9, "algo.lr": 2**-8}]
    rollcast.train(
        env="toy_agents:Twins",
        algo={"unroll_length": 8, "batch_size": 32, "epochs": 1, "lr": 0, "max_kl": None},
        policies={"shared": {"agents": "a"}, "own": {"agents": "b", "algo": {"lr": 0}}},
        callbacks=[{"rollcast.sweeps.schedule:FollowSchedule": {"changes": changes}}],
        updates=16,
        actors=1,
        envs=4,
        metrics_port=0,
        report_seconds=1e-6,
        run_dir="run",
    )
    lines = {line["updates"]: line for line in metrics_of("run")}
    assert {value for key, value in lines[4].items() if key.startswith("learning_rate/")} == {0}
    assert (lines[16]["learning_rate/shared"], lines[16]["learning_rate/own"]) == (2**-8, 2**-9)
