"""Runs, configs and a sweep that earlier releases stored still open, and resume as they were.

Never change `stored_runs/` or `stored_samples/`. Release 0.1.0 read an unquoted `no` in kwargs as
text, so the envs of the samples were paid double.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest

import rollcast
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError
from rollcast_common.wire import handshake_codec
from rollcast_learner.app.config.root import Config
from rollcast_learner.storage.finding import find_checkpoint
from support.paths import STORED_RUNS, STORED_SAMPLES
from support.processes import in_process, summary_of

RETURNS = {"others": 24, "watch": 240}


@pytest.fixture(autouse=True)
def copied(isolated):
    shutil.copytree(STORED_SAMPLES, ".", dirs_exist_ok=True)


def returns(run_dir):
    return {name: own["eval_return"] for name, own in summary_of(run_dir)["policies"].items()}


def test_a_run_with_named_policies_and_kwargs_opens_and_resumes():
    before = summary_of("policies")
    for best in (False, True):
        assert rollcast.evaluate("policies", 2, best=best).mean_return == 132
    assert "Wrote" in rollcast.load_policy("policies", policy="watch").export("watch.onnx")
    assert in_process("plot", "policies", "sweep/pay=1").exit_code == 0

    same = rollcast.train(run_dir="policies", resume=True)
    for key in ("steps", "updates", "episodes", "best_eval_return", "weights_sha256", "policies"):
        assert summary_of("policies")[key] == before[key]
    more = rollcast.train(run_dir="policies", resume=True, updates=16)
    assert more.episodes > same.episodes
    assert summary_of("policies")["policies"]["others"]["mean_return"] == RETURNS["others"]
    assert (more.eval_return, returns("policies")) == (132, RETURNS)
    for name in ("episodes.csv", "evaluations.csv", "metrics.jsonl"):
        stored = (STORED_SAMPLES / "policies" / name).read_bytes()
        assert Path("policies", name).read_bytes().startswith(stored)
    # What the resume has written must mean the same in its turn.
    assert rollcast.evaluate("policies", 2).mean_return == 132
    assert rollcast.train("policies/config.yaml", updates=4).eval_return == 132


def test_its_stored_config_runs_again_and_its_weights_start_a_new_run():
    assert returns(rollcast.train("policies/config.yaml").run_dir) == RETURNS
    small = {"algo": {"batch_size": 64, "unroll_length": 8}, "eval": {"every_steps": 1000}}
    new = rollcast.train(small, init_from="policies", updates=4, actors=1, envs=4)
    assert returns(new.run_dir) == RETURNS


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_sweep_goes_on_with_its_interrupted_trial_and_with_more_seeds(seeds):
    finished = Path("sweep/pay=1/seed-0/log.txt").read_bytes()
    done = in_process("sweep", "sweep.yaml", "--sweep-dir", "sweep", f"--set=sweep.seeds={seeds}")
    assert done.exit_code == 0, done.output
    assert Path("sweep/pay=1/seed-0/log.txt").read_bytes() == finished
    assert "at step 360" in Path("sweep/pay=5/seed-0/log.txt").read_text()
    with Path("sweep/trials.csv").open() as file:
        trials = [(row["folder"], float(row["mean_return"])) for row in csv.DictReader(file)]
    assert trials == [(f"pay={pay}/seed-{k}", 8 * pay) for pay in (1, 5) for k in range(seeds)]
    for trial, _ in trials:
        config = find_checkpoint(f"sweep/{trial}").config
        assert (config["auto_size"], config["flow"]["max_lag"]) == (False, 4)
        assert Config.model_validate(config).algo.optimizer == "adam"
        assert config["env"]["legacy"]
    assert rollcast.train("sweep/best.yaml", updates=5).mean_return == 40


@pytest.mark.parametrize("stored", sorted(STORED_RUNS.iterdir()), ids=lambda path: path.name)
def test_a_run_in_each_released_format_opens_whole(stored):
    run, before = shutil.copytree(stored, "run"), summary_of(stored)
    expected = json.loads(Path(run, "expected.json").read_text())
    for best in (False, True):
        assert rollcast.evaluate(run, 5, best=best).mean_return > 100
    policy = rollcast.load_policy(run)
    assert [policy(observation) for observation in expected["observations"]] == expected["actions"]
    assert "Wrote" in policy.export("policy.onnx")

    same = rollcast.train(run_dir=run, resume=True)
    for key in (
        "steps",
        "updates",
        "episodes",
        "mean_return",
        "best_eval_return",
        "weights_sha256",
    ):
        assert getattr(same, key) == before[key]
    more = rollcast.train(run_dir=run, resume=True, updates=before["updates"] + 2)
    assert more.steps > before["steps"]
    for name in ("episodes.csv", "evaluations.csv", "metrics.jsonl"):
        assert Path(run, name).read_bytes().startswith(Path(stored, name).read_bytes())
    assert rollcast.train(stored / "config.yaml", updates=1).updates == 1


@pytest.mark.parametrize("vectorize", ["auto", "subprocess"])
def test_a_run_of_the_first_release_keeps_reading_its_env_as_it_was_trained(vectorize):
    """The stored run is CartPole's, and goes on with a CartPole that a new run would refuse."""
    stored = min(STORED_RUNS.rglob("config.yaml")).parent
    shutil.copytree(stored, "run")
    env = {"id": "odd_envs:dated_cartpole", "vectorize": vectorize}
    with pytest.raises(UsageError, match="NormalizeObservation"):
        rollcast.train(env=env, run_dir="new")
    updates = summary_of("run")["updates"] + 1
    settings = {"updates": updates, "steps": None, "stop_at": None, "actors": 1, "envs": 2}
    assert rollcast.train(env=env, run_dir="run", resume=True, **settings).updates == updates
    assert rollcast.evaluate("run", 1).episodes == 1
    # An actor of that release refuses an option that it does not know.
    message = handshake_codec.encode_env(EnvSpec("it", legacy=True))
    assert message.options_json == "{}" and handshake_codec.decode_env(message).legacy


def test_a_run_with_rudder_goes_on_with_its_predictor_and_its_lessons():
    """The stored run has made 10 updates, with 2 steps of the predictor in each."""
    before = find_checkpoint("rudder", with_data=True).policies["default"]
    assert rollcast.evaluate("rudder", 2).lengths == [10, 10]

    rollcast.train(run_dir="rudder", resume=True, updates=13)
    after = find_checkpoint("rudder", with_data=True).policies["default"]
    assert after.tensors.keys() == before.tensors.keys()
    steps = [state.tensors["rudder.optimizer.steps"] for state in (before, after)]
    assert steps[0] > 0 and steps[1] - steps[0] in (2, 4, 6)
    ages = after.data[0]["lessons/facts"][:, 3]
    assert ages.max() >= 3, "a lesson from before the resume is still among the worst predicted"


def settings_of(run, policy):
    """Returns the settings that the policy trains with."""
    checkpoint = find_checkpoint(run)
    config = Config.model_validate(checkpoint.config).for_policy(policy)
    return config.for_spaces(checkpoint.policies[policy].spaces)


def test_a_named_policy_resumes_with_the_defaults_that_it_was_trained_with():
    rollcast.train(run_dir="policies", resume=True, updates=16)
    own = settings_of("policies", "others")
    assert (own.algo.optimizer, own.algo.advantage_floor, own.algo.gamma) == ("adam", 0, 0.99)
    assert (own.model.activation, own.model.value_layer_norm) == ("tanh", False)


@pytest.mark.parametrize("edition", [1, 2])
def test_a_policy_with_an_algorithm_of_its_own_keeps_that_algorithms_defaults(edition):
    small = {"unroll_length": 8, "batch_size": 32}
    policies = {"dogs": {"agents": "dog_*", "algo": {"name": "ppo"} | small}}
    run = {"env": "toy_agents:Crowd", "algo": {"name": "impala"} | small, "actors": 1, "envs": 2}
    rollcast.train(run, run_dir="run", policies=policies, defaults=edition, updates=4)
    rollcast.train(run_dir="run", resume=True, updates=8)
    own = settings_of("run", "dogs")
    expected = ("adam", 0.95, "tanh") if edition == 1 else ("muon", 0.9, "elu")
    assert (own.algo.optimizer, own.algo.gae_lambda, own.model.activation) == expected
    assert rollcast.evaluate("run", 1).episodes == 1


def test_a_named_policy_with_images_opens_and_resumes_with_the_defaults_for_images():
    algo = {"unroll_length": 8, "batch_size": 32, "epochs": 1}
    run = {"env": "toy_envs:MatchImage", "algo": algo, "actors": 1, "envs": 2, "run_dir": "run"}
    rollcast.train(run, policies={"default": {"agents": "*"}}, updates=1)
    assert settings_of("run", "default").algo.optimizer == "adam"
    assert rollcast.evaluate("run", 1).episodes == 1
    assert (
        rollcast.train(run_dir="run", resume=True, updates=2, algo={"optimizer": "adam"}).updates
        == 2
    )
