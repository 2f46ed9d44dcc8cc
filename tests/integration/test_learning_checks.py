"""A run hands on the best weights that it had, and says why if it never learned."""

import json
from pathlib import Path

import pytest

import rollcast
from rollcast_learner.storage.finding import find_checkpoint
from support.cases import cases
from support.processes import in_process

SIZES = {"unroll_length": 16, "batch_size": 256, "epochs": 4, "minibatches": 1, "lr": 1e-2}
RUN = {"actors": 1, "envs": 16, "run_dir": "run", "seed": 0, "sync": True, "updates": 60}
COPY = "learning_envs:Copy"


class TurnsBad(rollcast.BatchTransform):
    """Rewards the wrong action from the middle of the first start on."""

    updates = 0

    def forward(self, batch, progress):
        self.updates += 1
        return batch.with_rewards(-batch.reward) if self.updates > 30 else batch


def train_and_forget(**settings):
    algo = SIZES | {"transforms": [TurnsBad], "entropy": 0.2, "optimizer": "adam", "max_kl": None}
    algo |= {"gamma": 0.995, "advantage_floor": 0.1}  # The policy stays wide enough to change.
    return rollcast.train(RUN, env=COPY, algo=algo, **settings)


@pytest.mark.parametrize(
    "settings", [{}, {"eval": {"every_steps": 500}}], ids=["training returns", "evaluations"]
)
def test_a_run_that_forgets_hands_on_its_best_weights(settings, capsys):
    summary = train_and_forget(**settings)
    assert summary.mean_return < 1
    assert "Earlier weights scored better" in capsys.readouterr().out
    assert rollcast.evaluate("run").mean_return == 4
    assert rollcast.evaluate("run", best=True).mean_return == 4
    assert rollcast.evaluate("run", best=False).mean_return == 0
    policy = rollcast.load_policy("run")
    assert [policy([bit]) for bit in (0.0, 1.0)] == [0, 1]


def test_the_flags_choose_a_checkpoint(start):
    train_and_forget()
    for flags, expected in {(): 4, ("--newest",): 0, ("--best",): 4}.items():
        output = start("rollcast", "eval", "run", "--json", *flags).exits()
        assert json.loads(output)["mean_return"] == expected
    assert "either --best or --newest" in in_process("eval", "run", "--best", "--newest").output


def test_a_resume_goes_on_from_the_newest_weights_and_remembers_the_best():
    before = train_and_forget()
    kept = find_checkpoint("run").run["stats"]["steps"]
    assert kept < before.steps
    assert rollcast.train(run_dir="run", resume=True, updates=62).steps > before.steps
    assert rollcast.evaluate("run").steps == kept
    # The transform counts afresh, so the run learns the task again.
    after = rollcast.train(run_dir="run", resume=True, updates=92, algo={"lr": 3e-2})
    assert after.mean_return > 3.8
    assert rollcast.evaluate("run").steps == after.steps


def test_a_run_that_forgets_after_a_resume_hands_on_the_weights_that_it_resumed():
    before = train_and_forget(updates=30)
    assert not [*Path("run/checkpoints").glob("best-*")]
    random_play = {"entropy": 100, "lr": 0.02}  # At a higher rate, the policy swings to and fro.
    after = rollcast.train(run_dir="run", resume=True, updates=50, algo=random_play)
    assert after.mean_return < 3
    kept = rollcast.evaluate("run")
    assert (kept.mean_return, kept.steps) == (4, before.steps)


def test_a_resume_that_evaluates_keeps_the_best_that_training_episodes_chose():
    train_and_forget()
    rollcast.train(run_dir="run", resume=True, updates=61, eval={"every_steps": 10**6})
    (former,) = Path("run/checkpoints").glob("former-best-*")
    assert rollcast.evaluate(former).mean_return == 4


def test_the_best_weights_of_another_task_are_not_handed_on():
    train_and_forget()
    after = rollcast.train(run_dir="run", resume=True, updates=63, env={"kwargs": {"pay": 0.1}})
    assert rollcast.evaluate("run").steps == after.steps


def test_a_run_that_keeps_its_score_hands_on_its_last_weights_and_has_no_diagnosis(capsys):
    summary = rollcast.train(RUN, env=COPY, algo=SIZES)
    assert rollcast.evaluate("run").steps == summary.steps
    assert not [*Path("run/checkpoints").glob("best-*")]
    assert "shows no learning" not in capsys.readouterr().out


@cases(
    ("kwargs", "cause", "words"),
    {
        "no reward": ({"pay": 0}, "no_reward", "no episode has earned a reward"),
        "endless": ({"length": -1}, "no_episodes", "set env.max_episode_steps"),
        "blind": ({"blind": True}, "critic", "what the reward depends on"),
    },
)
def test_a_run_that_cannot_learn_says_why(kwargs, cause, words, capsys):
    algo = SIZES | {"entropy": 0.2}
    rollcast.train(RUN, env={"id": COPY, "kwargs": kwargs}, algo=algo)
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "shows no learning" in line]
    assert words in line
    last = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    assert [key for key in last if "not_learning" in key and last[key]] == [f"not_learning/{cause}"]
