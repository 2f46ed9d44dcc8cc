"""What a newcomer's own algorithm, buffer or transform runs into, with real actors."""

from pathlib import Path

import pytest

import rollcast
from rollcast_learner.storage.finding import find_checkpoint
from support.processes import metrics_of

CODE = """
import rollcast, torch

class Config(rollcast.AlgoConfig):
    replay: rollcast.ReplayConfig = rollcast.ReplayConfig(capacity=5000, warmup=64)

class Counting(rollcast.Buffer):
    def add(self, unrolls, version):
        self.unrolls = unrolls
    def sample(self):
        yield self.to_batch(self.unrolls)
    def get_data(self):
        return {"count": 7}

class Own(rollcast.Algorithm):
    Config = Config

    def __init__(self, config, model, spaces, device):
        super().__init__(config, model, spaces, device)
        self.policy = rollcast.actor_critic(spaces, model)
        self.adam = torch.optim.Adam(self.policy.value_head.parameters())

    def build_buffer(self, setup):
        return Counting(setup)

    def update(self, batch, progress):
        self.adam.zero_grad()
        self.policy.predict(batch.rows).value.square().mean().backward()
        self.adam.step()
        return {"adam_steps": self.adam.state[self.policy.value_head.bias]["step"]}

class VectorMetric(Own):
    def update(self, batch, progress):
        return {"td": batch.reward}

class Expects(rollcast.BatchTransform):
    def __init__(self, policy, device, flag=True, word="", key=""):
        super().__init__(policy, device)
        assert (flag, word, key) == (False, "no", "from the environment")

    def forward(self, batch, progress):
        return batch
"""
RUN = {"env": "toy_envs:Match", "actors": 1, "envs": 4, "metrics_port": 0, "run_dir": "run"}
SIZES = {"unroll_length": 8, "batch_size": 64}


@pytest.fixture(autouse=True)
def own_code():
    Path("own.py").write_text(CODE)


def test_a_torch_optimizer_and_a_plain_number_outlast_a_resume():
    rollcast.train(RUN, algo=SIZES | {"name": "own.py:Own"}, updates=3)
    rollcast.train(updates=5, run_dir="run", resume=True)
    assert metrics_of("run")[-1]["algo_adam_steps"] == 5


def test_one_key_of_a_section_leaves_the_algorithms_other_defaults_for_it():
    algo = SIZES | {"name": "own.py:Own", "replay": {"save": True}}
    rollcast.train(RUN, algo=algo, updates=1)
    replay = find_checkpoint("run").config["algo"]["replay"]
    assert (replay["save"], replay["capacity"], replay["warmup"]) == (True, 5000, 64)


def test_a_metric_that_is_no_number_is_named():
    with pytest.raises(rollcast.UsageError, match=r"VectorMetric .* 'td' should be a number"):
        rollcast.train(RUN, algo=SIZES | {"name": "own.py:VectorMetric"}, updates=1)


@pytest.mark.parametrize("dash", ["- ", ""], ids=["in a list", "alone"])
def test_a_transforms_arguments_are_read_as_all_others_and_it_stays_on_a_resume(dash, monkeypatch):
    monkeypatch.setenv("OWN_KEY", "from the environment")
    arguments = "{flag: no, word: no, key: {from_variable: OWN_KEY}}"
    Path("run.yaml").write_text(f"algo:\n  transforms:\n    {dash}own.py:Expects: {arguments}\n")
    assert rollcast.train("run.yaml", **RUN, updates=1).updates == 1
    assert "from the environment" not in Path("run/config.yaml").read_text()
    with pytest.raises(rollcast.UsageError, match=r"algo.transforms: \['Expects'\], so it cannot"):
        rollcast.train(algo={"transforms": []}, updates=2, run_dir="run", resume=True)


def test_a_learner_refuses_a_missing_transform_before_any_actor_comes(start):
    words = "--set", "algo.transforms=[nofile.py:X]", "--port", 0, "--metrics-port", 0
    learner = start("learner", *words)
    learner.exits(2)
    assert "There is no file" in learner.output
