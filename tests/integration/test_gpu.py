"""What only a real GPU can show."""

import copy
import threading

import numpy as np
import pytest
import torch

import rollcast
import toy_envs
from rollcast_common.errors import RollcastError
from rollcast_learner.app.config.root import Config
from rollcast_learner.cuda.graphs import example_unroll
from rollcast_learner.cuda.inference import GpuPolicy, InferenceEngine
from rollcast_learner.models.acting import example_inputs
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.loop import train_on
from rollcast_learner.training.trainer import Trainer
from support.cases import cases
from support.harness import CPU, AlgorithmHarness

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = torch.device("cuda", 0)
SMALL = {"unroll_length": 16, "batch_size": 256, "epochs": 2, "minibatches": 2, "lr": 3e-4}
PICTURES = {"id": "toy_envs:MatchImage", "wrappers": [{"resize": [84, 84]}]}


def screens():
    """Large enough for the policy to be served from the GPU."""
    return toy_envs.Cue(observation="(84, 84)")


def trainer_for(env, device=GPU, algo=None, **settings):
    """A trainer, and a batch for it."""
    config = Config(algo=SMALL | (algo or {}), **settings)
    spaces = AlgorithmHarness(env).envs.spaces
    torch.manual_seed(0)
    trainer = Trainer(config, spaces, device, SeedAllocator(0), local_actors=False)
    return trainer, [example_unroll(trainer.algorithm.policy, 16, config.algo.batch_columns, 5)]


def acting(trainer, snapshot):
    policy = trainer.plan.make_policy()
    assert isinstance(policy, GpuPolicy)
    policy.load(snapshot.weights)
    inputs = example_inputs(trainer.algorithm.policy.contract, 9)
    return lambda: policy.act(inputs)["extra/log_prob"]


def test_checkpoints_move_between_the_devices():
    (gpu, batch), (cpu, _) = (trainer_for(screens, device) for device in (GPU, CPU))
    assert gpu.gpu.captured
    np.testing.assert_equal(gpu.get_state().tensors, cpu.get_state().tensors)
    for source, target in ((gpu, cpu), (cpu, gpu)):
        train_on(source, batch, 0.0)
        target.set_state(source.get_state())
        torch.testing.assert_close(
            target.get_state().tensors, source.get_state().tensors, atol=0, rtol=0
        )
    train_on(gpu, batch, 0.0)
    assert gpu.get_state().tensors["optimizer.steps"] == 3 * 4


def test_inference_is_not_touched_by_updates_that_run_meanwhile():
    trainer, batch = trainer_for(screens)
    snapshot = trainer.snapshot()
    held, act = copy.deepcopy(snapshot.weights), acting(trainer, snapshot)
    expected, answers = act(), []

    def train():
        for _ in range(100):
            train_on(trainer, batch, 0.0)
            trainer.snapshot()

    thread = threading.Thread(target=train)
    thread.start()
    while thread.is_alive():
        answers.append(act())
    assert trainer.updates == 100 and len(answers) > 10
    assert (np.array(answers) == expected).all()
    np.testing.assert_equal(snapshot.weights, held)
    assert not np.allclose(acting(trainer, trainer.snapshot())(), expected)


@cases(
    ("encoder", "reason"),
    {
        "reads a value": ("Peeking", "it waits for the GPU"),
        "keeps a count": ("Counting", "off the eager"),
        "cuda error": ("Waiting", "CUDA error"),
    },
)
def test_a_model_that_no_graph_can_follow_runs_eagerly(encoder, reason, caplog):
    trainer, batch = trainer_for(toy_envs.Match, model={"encoder": f"toy_models:{encoder}"})
    engine = InferenceEngine(trainer.algorithm.policy, GPU, capture=True)
    assert not trainer.gpu.captured and not engine.captured
    assert reason in caplog.text
    train_on(trainer, batch, 0.0)
    assert trainer.diagnostics()["grad_norm"] > 0
    policy = GpuPolicy(engine)
    policy.load(trainer.algorithm.policy.copy_weights())
    outputs = policy.act(example_inputs(trainer.algorithm.policy.contract, 9))
    assert (outputs["extra/log_prob"] < 0).all()
    assert trainer_for(toy_envs.Match)[0].gpu.captured


def test_microbatches_fit_where_the_whole_batch_does_not():
    algo = {"batch_size": 8192, "epochs": 1, "minibatches": 1}
    settings = {"model": {"hidden": [16, 16384, 16]}, "cuda": {"graphs": False}}
    trainers = [
        trainer_for(toy_envs.Match, algo=algo | {"microbatches": parts}, **settings)
        for parts in (32, 1)
    ]
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + (400 << 20)
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        train_on(trainers[0][0], trainers[0][1], 0.0)
        with pytest.raises(RollcastError, match=r"Lower algo.batch_size \(8192\), or raise"):
            train_on(trainers[1][0], trainers[1][1], 0.0)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_run_learns_from_images_and_is_evaluated_on_either_device():
    summary = rollcast.train(
        env=PICTURES,
        algo=SMALL | {"gamma": 0.5},
        eval={"every_steps": 2000},
        actors=2,
        stop_at=9.5,
        steps=100_000,
        seed=0,
    )
    assert (summary.inference, summary.stop_reason) == ("central", "stop_at")
    assert "on cuda:0" in (log := (summary.run_dir / "log.txt").read_text())
    assert "without a CUDA graph" not in log
    assert rollcast.evaluate(summary.run_dir, episodes=16).mean_return > 9


@cases("model", {"nature cnn": {}, "resnet and lstm": {"cnn": "resnet", "recurrent": "lstm"}})
def test_sync_gives_the_same_bits_for_the_same_seed(model):
    results = []
    try:
        for _ in range(2):
            trainer, batch = trainer_for(screens, model=model, sync=True, actors=1)
            assert trainer.gpu.captured
            for number in range(5):
                train_on(trainer, batch, number / 5)
            results.append((trainer.get_state().tensors, acting(trainer, trainer.snapshot())()))
    finally:
        torch.use_deterministic_algorithms(False)
    np.testing.assert_equal(*results)


def test_a_whole_sync_run_is_reproducible():
    def weights(seed):
        settings = {"sync": True, "actors": 2, "envs": 8, "updates": 20, "seed": seed}
        summary = rollcast.train(env=PICTURES, algo=SMALL, run_dir="run", force=True, **settings)
        assert summary.inference == "central"
        return summary.weights_sha256

    try:
        assert weights(1) == weights(1) != weights(2)
    finally:
        torch.use_deterministic_algorithms(False)
