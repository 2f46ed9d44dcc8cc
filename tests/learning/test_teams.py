"""A team learns a task in which a member must leave, and earns nothing for it."""

import rollcast
from support.paths import EXAMPLES


def test_poca_credits_the_agent_that_leaves():
    algo = {"name": "poca", "unroll_length": 16, "batch_size": 512, "epochs": 4, "lr": 2e-3}
    env = f"{EXAMPLES}/escape_env.py:Escape"
    summary = rollcast.train(env=env, algo=algo, stop_at=0.55, steps=3e5, seed=0, metrics_port=0)
    assert summary.stop_reason == "stop_at", "at best, two agents of three earn 1"
