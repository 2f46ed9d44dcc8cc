"""CartPole is learned with real actors, under both kinds of inference and on two ranks."""

import re
import sys
from pathlib import Path

import pytest

from rollcast_learner.storage.finding import find_checkpoint
from support.processes import metrics_of, summary_of
from support.ranks import ALIKE, RUN


@pytest.mark.parametrize("inference", ["central", "local"])
@pytest.mark.parametrize("algo", ["ppo", "impala"])
def test_both_algorithms_learn_cartpole_in_both_modes(start, algo, inference):
    flags = f"--env CartPole-v1 --algo {algo} --inference {inference} --stop-at 150 --seed 0"
    flags += " --set flow.max_lag=4"
    output = start("rollcast", "train", *flags.split(), "--run-dir", "run", "--actors", 2).exits(0)
    summary = summary_of("run")
    assert (summary["stop_reason"], summary["inference"]) == ("stop_at", inference)
    assert summary["mean_return"] >= 150
    assert metrics_of("run")[-1]["peak_lag"] <= 4
    assert "Traceback" not in output
    assert "\x1b" not in output
    assert Path("run/log.txt").read_text() == output


def test_two_ranks_under_torchrun_solve_cartpole_and_one_learner_goes_on(start, tmp_path):
    # With these, torchrun opens no port of its own, which it would on every interface.
    meeting = ("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1")
    ranks = start(
        "torchrun",
        *(*meeting, f"--rdzv-endpoint={tmp_path / 'meeting'}", "--nproc-per-node=2", "--no-python"),
        Path(sys.executable).with_name("learner"),
        *RUN,
        "--stop-at=475",
        env={"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
    )
    actors = [start("actor", "--learner", ranks.address, "--envs=8") for _ in range(2)]
    output = ranks.exits()
    assert [actor.exits().count("finished") for actor in actors] == [1, 1]
    assert f"All 2 {ALIKE}" in output and "drifted" not in output
    assert re.search(r"Rank 1: Actor 2 .* joined", Path("run/log.txt").read_text())
    summary, (state,) = summary_of("run"), find_checkpoint("run").policies.values()
    assert summary["stop_reason"] == "stop_at" and summary["steps"] > 512 * summary["updates"]
    # Each batch's rows are its steps, and the last rows of its episodes.
    seen = state.tensors["policy.features.normalizer.count"]
    assert seen % 512 == 0 and summary["steps"] < seen < 1.05 * summary["steps"]

    # Left open, the batch would follow the new actor's envs, as soon as those have been timed.
    two_more = f"--updates={summary['updates'] + 2}", "--set=algo.batch_size=1024"
    start("rollcast", "train", *RUN, "--stop-at=999", *two_more).exits()
    assert summary["steps"] < summary_of("run")["steps"] <= summary["steps"] + 2048
