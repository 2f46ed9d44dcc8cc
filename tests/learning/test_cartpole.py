"""PPO and IMPALA learn CartPole with real actors, under both kinds of inference."""

from pathlib import Path

import pytest

from support.processes import metrics_of, summary_of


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
