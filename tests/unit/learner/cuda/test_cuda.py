"""Buffers, padding, hand-over and fallback: on the CPU, and also on a GPU if there is one."""

import copy
from functools import partial

import numpy as np
import pytest
import torch

import toy_envs
from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import RollcastError
from rollcast_learner.algorithms.ppo import PPO, PPOConfig
from rollcast_learner.core import optimizer
from rollcast_learner.core.batch import batch_arrays, make_batch
from rollcast_learner.cuda import graphs
from rollcast_learner.cuda.device import explain_out_of_memory
from rollcast_learner.cuda.graphs import example_unroll
from rollcast_learner.cuda.inference import GpuPolicy, InferenceEngine, batch_sizes
from rollcast_learner.cuda.replay_updates import ReplayUpdates
from rollcast_learner.cuda.transfers import PackedTensors, Uploader
from rollcast_learner.cuda.updates import GpuUpdates
from rollcast_learner.models.acting import TorchPolicy, example_inputs
from rollcast_learner.training.loop import train_on
from support.buffers import add_and_sample, setup_for
from support.cases import cases
from support.harness import CPU, AlgorithmHarness, TrainerHarness, make_trainer
from support.strategies import box_leaf, choice_leaf

SHAPE = {"unroll_length": 16, "batch_size": 256}
TASKS = {
    "plain": (toy_envs.MatchQuantity, {}),
    "masked": (lambda: toy_envs.Masked("info"), {}),
    "nested": (lambda: toy_envs.Cue(observation="nested", action="nested"), {}),
    "unbounded": (lambda: toy_envs.Cue(action="half open"), {}),
    "grid": (lambda: toy_envs.Cue(observation="(7, 7, 3)"), {}),
    "lstm": (toy_envs.Recall, {"recurrent": "lstm", "feed_action_reward": True}),
    "own model": (toy_envs.Recall, {"custom": "toy_models:Elman"}),
}


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    """On the CPU, a function stands in for its own graph."""
    if request.param == "cpu":
        monkeypatch.setattr(graphs, "capture", lambda function: function)
    elif not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return torch.device(request.param)


def policy_of(harness, engine):
    policy = GpuPolicy(engine)
    policy.load(harness.module.copy_weights())
    return policy


def assert_acts_like(module, outputs, inputs):
    expected = TorchPolicy(module).act(inputs)
    torch.testing.assert_close(outputs, expected, atol=1e-4, rtol=1e-4)


def test_packed_arrays_of_any_type_cross_intact(device):
    arrays = {
        "flags": np.array([True, False, True]),
        "none": np.zeros((2, 0, 3), np.uint8),
        "wide": np.arange(6, dtype=np.uint16).reshape(2, 3),
        "exact": np.array([[np.pi]]),
    }
    out, back = PackedTensors.staging(arrays, device), PackedTensors(arrays, CPU)
    there = PackedTensors(arrays, device)
    for name, array in arrays.items():
        out.arrays[name][...] = array
    there.copy_from(out)
    for name, tensor in there.tensors.items():
        back.tensors[name].copy_(tensor)
    np.testing.assert_equal(back.arrays, arrays)


@pytest.mark.parametrize("task", TASKS)
def test_padded_and_split_batches_give_each_row_its_own_result(task, device):
    harness = AlgorithmHarness(TASKS[task][0], model=TASKS[task][1])
    harness.train(1)
    engine = InferenceEngine(harness.module, device, capture=True)
    policy, most = policy_of(harness, engine), batch_sizes(harness.module.contract)[-1]
    assert engine.captured
    answers = []
    for sizes in ([16], [1], [5, 12], [most - 1, 3, most + 2]):
        requests = [example_inputs(harness.module.contract, rows) for rows in sizes]
        joined = {name: np.concatenate([r[name] for r in requests]) for name in requests[0]}
        answers.append((policy.act_on_all(requests), joined))
    # Only now, since a later batch must not overwrite an earlier one's answer.
    for outputs, inputs in answers:
        assert_acts_like(harness.module, outputs, inputs)


def test_policies_that_share_an_engine_keep_their_own_weights(device):
    harness = AlgorithmHarness(toy_envs.MatchQuantity, device=device)
    engine = InferenceEngine(harness.module, device, capture=True)
    frozen, old = policy_of(harness, engine), copy.deepcopy(harness.module)
    newest, inputs = policy_of(harness, engine), example_inputs(old.contract, 4)
    for _ in range(2):
        assert_acts_like(old, frozen.act(inputs), inputs)
        harness.train(1)
        newest.load(harness.module.copy_weights())
        assert_acts_like(harness.module, newest.act(inputs), inputs)
    assert not np.allclose(frozen.act(inputs)["action"], newest.act(inputs)["action"])


def test_uploads_reuse_two_buffers_and_leave_the_one_in_use_alone(device):
    harness = AlgorithmHarness(toy_envs.Match)
    contract, unrolls = harness.module.contract, [harness.unroll() for _ in range(5)]
    batches = [[u.select(slice(5)), u.select(slice(5, None))] for u in unrolls]
    uploader, used = Uploader(contract, batch_arrays(unrolls[0], contract), device), set()
    for number, unroll in enumerate(unrolls[:-1]):
        with uploader.take(batches[number]) as upload:
            uploader.start(batches[number + 1])
            uploader._thread.submit(int).result()  # The next one has now arrived.
            arrived = {name: t.cpu().numpy() for name, t in upload.tensors.items()}
            np.testing.assert_equal(arrived, batch_arrays(unroll, contract))
            used.add(upload)
    assert len(used) == 2


def gpu_updates(algorithm, device):
    return GpuUpdates(setup_for(algorithm.policy.contract, device), algorithm, capture=True)


def run(updates, unrolls, progress):
    with updates.stream():
        (batch,) = add_and_sample(updates, unrolls)
        return updates.update(batch, progress)


def assert_updates_as_usual(device, env, name="ppo", model=None, columns=16, **settings):
    """Holds `GpuUpdates` against plain calls of `update`, and returns whether it used a graph."""
    schedule = {"start": 0.2, "end": 0.01}
    settings |= SHAPE | {"entropy": schedule} | ({"clip": schedule} if name == "ppo" else {})
    plain, harness = (AlgorithmHarness(env, name, model, device, **settings) for _ in range(2))
    updates = gpu_updates(harness.algorithm, device)
    for number in range(3):
        unroll = plain.unroll().select(slice(columns))
        torch.manual_seed(number)
        expected = plain.algorithm.update(plain.batch_of(unroll), number / 3)
        torch.manual_seed(number)
        diagnostics = run(updates, [unroll], number / 3)
        assert diagnostics()["grad_norm"].item() == pytest.approx(
            expected()["grad_norm"].item(), rel=1e-3
        )
    torch.testing.assert_close(
        harness.algorithm.state_dict(), plain.algorithm.state_dict(), atol=1e-4, rtol=1e-3
    )
    return updates.captured


@pytest.mark.parametrize("task", TASKS)
def test_a_graph_follows_the_data_the_schedules_and_the_seed(task, device):
    env, model = TASKS[task]
    assert assert_updates_as_usual(device, env, "ppo", model, epochs=2, minibatches=2)


@cases(
    "options",
    {
        "impala": {"name": "impala"},
        "a3c": {"name": "a3c"},
        "microbatches": {"epochs": 2, "microbatches": 2},
        "dropout": {"epochs": 2, "model": {"encoder": "toy_models:Dropping"}},
        "smaller batch": {"epochs": 2, "columns": 11},
    },
)
def test_other_updates_and_a_batch_of_another_size(options, device):
    assert assert_updates_as_usual(device, toy_envs.Match, **options)


def test_a_graph_reads_the_stacked_frames_of_each_new_batch_at_one_address(device):
    spaces = Spaces((box_leaf("observation", (2,), stack=3),), (choice_leaf("action", 2),))
    algorithm = make_trainer(spaces, SHAPE, device=device).algorithm
    updates, addresses = gpu_updates(algorithm, device), set()
    for seed in range(5, 8):
        unroll = example_unroll(algorithm.policy, 16, 16, seed)
        with updates.stream():
            (batch,) = add_and_sample(updates, [unroll])
        expected = make_batch(unroll, algorithm.policy.contract, device)
        torch.testing.assert_close(batch.rows.observation, expected.rows.observation)
        addresses.add(batch.rows.observation["observation"].data_ptr())
    assert updates.captured and len(addresses) == 1


def test_an_algorithm_that_makes_no_promise_runs_eagerly_and_may_keep_its_batch(device, caplog):
    class Hoarder(PPO):
        static_update = False

        def update(self, batch, progress):
            kept.append(batch.rows.observation["observation"])
            return dict

    harness, kept = AlgorithmHarness(toy_envs.Match, **SHAPE), []
    config = harness.algorithm.config
    algorithm = Hoarder(config, harness.module.config, harness.envs.spaces, device)
    updates, unrolls = (
        gpu_updates(algorithm, device),
        [harness.unroll() for _ in range(4)],
    )
    for unroll in unrolls:
        run(updates, [unroll], 0.0)
    np.testing.assert_equal(
        [rows.cpu().numpy() for rows in kept], [u.observation["observation"] for u in unrolls]
    )
    assert not caplog.text


def test_each_set_of_sizes_has_its_own_graph_which_is_used_again(device):
    plain, harness = (
        AlgorithmHarness(toy_envs.Match, "ppo", None, device, **SHAPE) for _ in range(2)
    )
    first = harness.algorithm.config
    second = first.model_copy(update={"batch_size": first.batch_size // 2, "epochs": 2})
    updates, used = gpu_updates(harness.algorithm, device), []
    for number, config in enumerate([first, second, first, second]):
        unroll = plain.unroll().select(slice(config.batch_columns))
        updates.prefetch(unrolls := [unroll])
        plain.algorithm.config = harness.algorithm.config = config
        updates.follow_config()
        used.append(updates._variants[-1])
        torch.manual_seed(number)
        plain.algorithm.update(plain.batch_of(unroll), 0.0)
        torch.manual_seed(number)
        run(updates, unrolls, 0.0)
        assert updates.captured
    assert used[0] is used[2] and used[1] is used[3] and used[0] is not used[1]
    torch.testing.assert_close(
        harness.algorithm.state_dict(), plain.algorithm.state_dict(), atol=1e-4, rtol=1e-3
    )


def refused(_):
    raise graphs.GraphError("it was refused")


def empty(_):
    """A graph that launches nothing."""
    return dict


@cases(
    ("capture", "reasons"),
    {
        "refused": (refused, ["it was refused"]),
        "empty": (empty, ["100% off the eager", "differs from"]),
    },
)
def test_a_failed_or_wrong_graph_is_replaced_by_eager_code(
    capture, reasons, device, monkeypatch, caplog
):
    monkeypatch.setattr(graphs, "capture", capture)
    assert not assert_updates_as_usual(device, toy_envs.Match, epochs=2)
    harness = AlgorithmHarness(toy_envs.MatchQuantity)
    engine, inputs = (
        InferenceEngine(harness.module, device, True),
        example_inputs(harness.module.contract, 3),
    )
    assert not engine.captured
    assert_acts_like(harness.module, policy_of(harness, engine).act(inputs), inputs)
    assert caplog.text.count("runs without a CUDA graph") == 2
    assert all(reason in caplog.text for reason in reasons)


def test_out_of_memory_names_the_settings():
    advice = r"Lower algo.batch_size \(1024\), or raise algo.microbatches \(1\).* 2.00 GiB\.$"
    with pytest.raises(RollcastError, match=advice), explain_out_of_memory(PPOConfig()):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize("name", ["ppo", "impala", "a3c"])
@pytest.mark.parametrize("task", TASKS)
def test_neither_an_update_nor_acting_reads_a_value_on_the_host(name, task, monkeypatch):
    """Tensors on the meta device have no values, so any attempt raises."""
    monkeypatch.setattr(optimizer, "adam", lambda *_, **__: None)  # It has no kernel there.
    meta, harness = torch.device("meta"), AlgorithmHarness(TASKS[task][0], name, TASKS[task][1])
    config = harness.algorithm.config.model_copy(update={"epochs": 2, "minibatches": 2})
    algorithm = type(harness.algorithm)(config, harness.module.config, harness.envs.spaces, meta)
    contract = algorithm.policy.contract
    batch, progress = make_batch(harness.unroll(), contract, meta), torch.zeros((), device=meta)
    assert algorithm.update(batch, progress)()["grad_norm"].is_meta
    inputs = {key: torch.tensor(a, device=meta) for key, a in example_inputs(contract, 3).items()}
    assert all(output.is_meta for output in algorithm.policy.act(inputs).values())


@pytest.mark.parametrize("name", ["sac", "td3", "dqn", "r2d2"])
def test_no_step_on_a_replay_reads_a_value_on_the_host(name, monkeypatch):
    monkeypatch.setattr(optimizer, "adam", lambda *_, **__: None)
    hybrid = partial(toy_envs.Cue, "nested", "nested")
    env = {"sac": hybrid, "td3": toy_envs.MatchQuantity}.get(name, toy_envs.Masked)
    harness, meta = TrainerHarness(env, {"name": name}), torch.device("meta")
    own = harness.trainer.config
    algorithm = type(harness.algorithm)(own.algo, own.model, harness.envs.spaces, meta)
    batch = make_batch(harness.unroll().with_length(1), harness.contract, meta)
    for _ in range(2):
        assert algorithm.update(batch, torch.zeros((), device=meta))()["grad_norm"].is_meta


@cases(
    ("env", "algo"),
    {
        "sarsa": (toy_envs.Masked, {"name": "sarsa"}),
        "nstep-q with replay": (
            toy_envs.Masked,
            {"name": "nstep-q", "replay": {"warmup": 0, "ratio": 0.01}},
        ),
        "ddpg": (toy_envs.MatchQuantity, {"name": "ddpg", "replay": {"warmup": 0, "ratio": 0.02}}),
        "rudder": (
            toy_envs.Match,
            {"name": "impala", "rudder": {"steps": 1, "episodes": 999, "lessons": 0}},
        ),
    },
)
def test_the_other_algorithms_learn_the_same_on_the_gpus_path(env, algo, device):
    harness = TrainerHarness(env, algo)
    trainer = make_trainer(harness.envs.spaces, algo, device=device)
    if algo["name"] == "sarsa" and not trainer.gpu:
        trainer.gpu = trainer.buffer = gpu_updates(trainer.algorithm, CPU)
        trainer.stream = trainer.gpu.stream
    assert not (trainer.gpu and trainer.gpu.captured)
    for unrolls in [[harness.unroll()] for _ in range(3)]:
        for each in (harness.trainer, trainer):
            torch.manual_seed(0)
            each.prefetch(unrolls)
            train_on(each, unrolls, 0.0)
    assert not (trainer.gpu and trainer.gpu._variants[-1].uploader._started)
    assert trainer.diagnostics() == pytest.approx(harness.trainer.diagnostics(), rel=0.02, abs=1e-3)


@cases(
    ("env", "algo"),
    {
        "sac": (lambda: toy_envs.Cue("nested", "nested"), {"name": "sac"}),
        "td3": (toy_envs.MatchQuantity, {"name": "td3"}),
        "dqn": (toy_envs.Masked, {"name": "dqn", "target_every": 3}),
        "r2d2": (toy_envs.Recall, {"name": "r2d2", "target_every": 3}),
    },
)
def test_steps_on_a_replay_learn_the_same_as_graphs(env, algo, device):
    replay = {"warmup": 0, "ratio": 1 / 8, "batch_size": 32, "sequence_length": 4, "burn_in": 0}
    algo = algo | {"unroll_length": 4, "batch_size": 32, "replay": replay}
    harness = TrainerHarness(env, algo, {"hidden": [8]})
    eager, graphed = (
        make_trainer(harness.envs.spaces, algo, {"hidden": [8]}, 0, device) for _ in "ab"
    )
    eager.graphed, graphed.graphed = None, ReplayUpdates(graphed.algorithm, device)
    for update in range(5):
        unrolls = [harness.unroll()]
        for trainer in (eager, graphed):
            torch.manual_seed(update)
            train_on(trainer, unrolls, update / 5)
    assert len(graphed.graphed.graphs) == 2
    states = (trainer.algorithm.state_dict() for trainer in (eager, graphed))
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-4)
    assert graphed.diagnostics() == pytest.approx(eager.diagnostics(), rel=0.02, abs=1e-3)
