"""A graph on the CPU must do what torch does, or not be used."""

import subprocess
import sys
from functools import partial, wraps

import pytest
import torch
from gymnasium import spaces

import rollcast
import teachers
import toy_envs
from rollcast_learner.algorithms.ppo import PPO
from rollcast_learner.cpu_graphs import updates
from rollcast_learner.cpu_graphs.memory import NotRecordable
from rollcast_learner.cpu_graphs.recording import CpuGraph
from rollcast_learner.cpu_graphs.updates import CpuUpdates, can_record
from rollcast_learner.training.loop import train_on
from support.cases import cases
from support.harness import CPU, AlgorithmHarness, TrainerHarness, make_trainer

HYBRID = partial(toy_envs.Cue, "nested", "nested")
UNEVEN = partial(toy_envs.Noise, spaces.Discrete(2000), spaces.MultiDiscrete([3, 2, 4]))
SMALL = {"unroll_length": 4, "batch_size": 32}
REPLAY = {"warmup": 0, "ratio": 1 / 8, "batch_size": 32, "sequence_length": 4, "burn_in": 1}
SCHEDULES = {
    "lr": [[0, 0.01], [0.5, 0.002], [1, 0]],
    "clip": {"start": 0.2, "end": 0.1, "shape": "cosine"},
    "entropy": {"start": 0.2, "end": 0.1, "shape": "exponential"},
}
OPTIONS = {"minibatches": 2, "value_clip": 0.2, "kl_penalty": 0.1, "muon_weight_decay": 0.1}
LSTM = {"recurrent": "lstm", "recurrent_size": 8, "feed_action_reward": True}


@pytest.fixture(autouse=True)
def recorded_soon_and_always_kept(monkeypatch):
    monkeypatch.setattr(updates, "EAGER_UPDATES", 2)
    monkeypatch.setattr(updates, "_LONGEST_SECONDS", 1e9)
    monkeypatch.setattr(updates, "_ALLOWED_TIME_RATIO", 1e9)
    monkeypatch.setattr(updates, "_LOSS_SHARE", 1e9)


def in_place_on_views(x):
    y = x.t().contiguous()
    y[1:3] += y[3:5].sigmoid()
    y.t().mul_(x[:, :1].expand(-1, 6))
    x[2].copy_(y[:, 0])
    return y.t()[1:, 2:5].sum(0)


def not_finite(x):
    odd = x.sign().clamp(min=0) / (x > 1) * x.roll(1, 1)
    return torch.stack([odd.nan_to_num(), odd.nan_to_num(0, 0, 0), odd.nan_to_num(1, 2, 3)], 1)


def extremes_of_nan(x):
    odd = x / (x.abs() > 0.5) * (x.abs() > 0.1)  # It has infinities of both signs too.
    return torch.cat([odd.amin(0), odd.amax(1), torch.stack(odd.aminmax())]).nan_to_num(7)


@cases(
    "function",
    {
        "in place on views": in_place_on_views,
        "not finite": not_finite,
        "extremes of NaN": extremes_of_nan,
        "mixed types": lambda x: (x > 0).sum(1) / 3 + x.double().mean() * (x.argmax(1) >= 2.5),
        "near zero": lambda x: (x * 1e-6).expm1() * 1e6,
        "random": lambda x: x.index_select(0, torch.randperm(4)) + torch.randn_like(x).mul_(2),
        "columns of columns": lambda x: x.view(2, 2, 6)[:, 1, 1::2] + x[:2, 3:],
        "narrow products": lambda x: torch.cat([x.T @ x[:, :2], x.T @ x[:, :1]], 1),
        "axes of one": lambda x: (x[..., None, None] - x[:, :1, None, None]).clamp(min=0) > 0.5,
        "broadcast": lambda x: torch.where(x[:1] > 0, torch.zeros(4, 6), x[:, :1].expand(4, 6)),
    },
)
def test_a_replay_on_other_numbers_gives_torchs_result_and_changes(function):
    torch.manual_seed(0)
    graph = CpuGraph(partial(function, x := torch.randn(4, 6)))
    for seed in range(3):
        x.copy_(other := torch.randn(4, 6))
        torch.manual_seed(seed)
        expected = function(other)
        torch.manual_seed(seed)
        torch.testing.assert_close(graph.replay(), expected)
        torch.testing.assert_close(x, other)


@cases(
    ("function", "words"),
    {
        "a value in Python": (lambda x: x * x.sum().item(), "_local_scalar_dense"),
        "an unknown operator": (torch.erf, "it uses erf"),
        "an unknown argument": (lambda x: x.div(2, rounding_mode="floor"), "unusual arguments"),
        "a write with gaps": (lambda x: x[:, 1].zero_(), "a view with gaps"),
        "overlapping windows": (lambda x: x.unfold(1, 3, 1) + 1, "do not nest"),
        "another type's bits": (lambda x: x + x.view(torch.int32), "two types"),
        "no kernel": (lambda x: x.long() & x.long(), "ONNX Runtime refuses"),
    },
)
def test_what_a_graph_cannot_repeat_is_refused(function, words):
    with pytest.raises(NotRecordable, match=words):
        CpuGraph(partial(function, torch.ones(4, 6)))


@cases(
    ("env", "algo", "model", "settings"),
    {
        "ppo": (toy_envs.Match, {"name": "ppo", "epochs": 2}, {}, {}),
        "ppo's options": (HYBRID, {"name": "ppo", "epochs": 1, **OPTIONS, **SCHEDULES}, {}, {}),
        "the first defaults": (toy_envs.MatchQuantity, {"epochs": 2}, {}, {"defaults": 1}),
        "curiosity": (toy_envs.Match, {"name": "ppo", "epochs": 1}, {}, {"curiosity": "rnd"}),
        "self-play": (toy_envs.Masked, {"name": "ppo", "epochs": 1}, {}, {"self_play": True}),
        "impala with masks": (toy_envs.Masked, {"name": "impala"}, {"activation": "silu"}, {}),
        "uneven choices": (UNEVEN, {"name": "ppo", "epochs": 1}, {}, {}),
        "lstm": (toy_envs.Recall, {"name": "ppo", "epochs": 1}, LSTM, {}),
        "a3c with a gru": (toy_envs.Recall, {"name": "a3c"}, LSTM | {"recurrent": "gru"}, {}),
        "sac": (HYBRID, {"name": "sac", "replay": REPLAY}, {}, {}),
        "td3": (toy_envs.MatchQuantity, {"name": "td3", "replay": REPLAY}, {}, {}),
        "dqn": (toy_envs.Masked, {"name": "dqn", "target_every": 3, "replay": REPLAY}, {}, {}),
        "r2d2": (toy_envs.Recall, {"name": "r2d2", "target_every": 3, "replay": REPLAY}, LSTM, {}),
    },
)
def test_each_algorithm_learns_and_reports_the_same_from_graphs(env, algo, model, settings):
    compare_with_torch(env, algo, model, settings)


@cases("algo", {"ppo": {"epochs": 1}, "sac": {"name": "sac", "replay": REPLAY}})
def test_gail_learns_the_same_from_graphs(algo):
    pytest.importorskip("minari")
    rollcast.evaluate(teachers.perfect, 4, env=toy_envs.Match, record="shown")
    shown = {"path": "shown", "cloning": False, "replay": False, "gail": True}
    compare_with_torch(toy_envs.Match, algo, {}, {"demonstrations": shown})


@cases("algo", {"ppo": {"epochs": 1}, "sac": {"name": "sac", "replay": REPLAY}})
def test_a_graph_goes_on_from_the_weights_of_another_member_of_a_population(algo):
    def take_weights(trainer):
        donor = make_trainer(trainer.spaces, SMALL | algo, {"hidden": [8, 8]}, seed=1)
        trainer.load_weights(donor.get_state().tensors)

    compare_with_torch(toy_envs.Match, algo, {}, {}, before_the_last_update=take_weights)


def compare_with_torch(env, algo, model, settings, before_the_last_update=None):
    algo, model = SMALL | algo, {"hidden": [8, 8]} | model
    harness = TrainerHarness(env, algo, model, **settings)
    eager, graphed = (
        make_trainer(harness.envs.spaces, algo, model, cpu_graphs=wanted, **settings)
        for wanted in (False, True)
    )
    for update in range(6):
        unrolls = [harness.unroll()]
        for trainer in (eager, graphed):
            if update == 5 and before_the_last_update:
                before_the_last_update(trainer)
            torch.manual_seed(update)
            train_on(trainer, unrolls, update / 6)
        assert graphed.diagnostics() == pytest.approx(eager.diagnostics(), rel=0.02, abs=1e-3)
    assert (eager.graphed, graphed.graphed.problem) == (None, None)
    assert graphed.graphed.replays >= 3
    states = (trainer.algorithm.state_dict() for trainer in (graphed, eager))
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-4)


def replaying(**settings):
    harness = AlgorithmHarness(toy_envs.Match, epochs=1, **settings)
    graphed = CpuUpdates(harness.algorithm)
    for _ in range(3):
        graphed.update(harness.collect(), 0.0)
    assert graphed.replays == 1
    return harness, graphed


def weights_of(harness):
    return harness.algorithm.optimizer.flat[0].clone()


def test_a_gradient_that_is_not_finite_changes_no_weight_and_no_moment():
    harness, graphed = replaying()
    optimizer, batch = harness.algorithm.optimizer, harness.collect()
    before = weights_of(harness), [tensor.clone() for tensor in optimizer.buffers()]
    batch.reward[0, 0], batch.valid[0, 0] = torch.nan, True
    assert graphed.update(batch, 0.0)()["grad_norm"].isnan() and graphed.replays == 2
    torch.testing.assert_close(
        (weights_of(harness), [*optimizer.buffers()]), before, rtol=0, atol=0
    )


def test_a_new_setting_takes_effect_at_once():
    harness, graphed = replaying()
    algorithm, before = harness.algorithm, weights_of(harness)
    algorithm.config = type(algorithm.config)(epochs=1, lr=0)
    graphed.update(harness.collect(), 0.0)
    assert torch.equal(weights_of(harness), before)


def test_a_normaliser_that_a_callback_freezes_stays_as_it_is():
    harness, graphed = replaying()
    normalizer = harness.algorithm.returns
    normalizer.frozen, count = True, normalizer.count.item()
    graphed.update(harness.collect(), 0.0)
    assert normalizer.count == count


@cases(("loss_share", "graphs"), {"paid at once": (1e9, 4), "never paid": (0, 1)})
def test_settings_that_keep_changing_leave_few_graphs(monkeypatch, loss_share, graphs):
    monkeypatch.setattr(updates, "_LOSS_SHARE", loss_share)
    harness = AlgorithmHarness(toy_envs.Match)
    algorithm, graphed, batch = harness.algorithm, CpuUpdates(harness.algorithm), harness.collect()
    for change in range(1, 7):
        algorithm.config = type(algorithm.config)(epochs=1, lr=change * 1e-4)
        for _ in range(2):
            graphed.update(batch, 0.0)
    assert sum(bool(kind.recorded) for kind in graphed._kinds.values()) == graphs


def test_a_hook_on_the_model_is_called_for_as_long_as_it_is_there():
    (harness, graphed), calls = replaying(), []
    with harness.module.value_head.register_forward_hook(lambda *_: calls.append(1)):
        graphed.update(harness.collect(), 0.0)
    assert (len(calls), graphed.replays) == (1, 1)
    graphed.update(harness.collect(), 0.0)
    assert graphed.replays == 2


def test_a_wrapper_around_the_update_sees_every_batch(monkeypatch):
    (harness, graphed), calls, update = replaying(), [], PPO.update
    monkeypatch.setattr(PPO, "update", wraps(update)(lambda *a: calls.append(1) or update(*a)))
    graphed.update(harness.collect(), 0.0)
    assert (len(calls), graphed.replays) == (1, 1)


def test_a_graph_that_misses_a_detour_through_numpy_is_dropped(monkeypatch):
    monkeypatch.setattr("rollcast_learner.core.returns.is_recording", lambda: False)
    harness = AlgorithmHarness(toy_envs.Recall, epochs=1)
    graphed = CpuUpdates(harness.algorithm)
    for _ in range(4):
        graphed.update(harness.collect(), 0.0)
    assert (graphed.replays, graphed.problem) == (0, "the graph's result is not torch's")


def test_a_graph_that_is_slower_is_dropped(monkeypatch):
    monkeypatch.setattr(updates, "_ALLOWED_TIME_RATIO", 0)
    harness = TrainerHarness(toy_envs.Match, SMALL)
    harness.train(5)
    assert (harness.trainer.graphed.replays, harness.trainer.graphed.problem) == (0, None)


def test_the_users_code_and_reproducible_runs_stay_in_torch():
    class Counting(PPO):
        pass

    harness = AlgorithmHarness(toy_envs.Recall)
    spaces, model = harness.envs.spaces, harness.module.config
    assert can_record(harness.algorithm)
    assert not can_record(Counting(PPO.Config(), model, spaces, CPU))
    assert make_trainer(spaces, {}, {"custom": "toy_models:Elman"}).graphed is None
    assert make_trainer(spaces, {}, sync=True, actors=1).graphed is None


def test_recording_does_not_import_torchs_compiler():
    code = (
        "import sys, torch\n"
        "from rollcast_learner.cpu_graphs.recording import CpuGraph\n"
        "CpuGraph(torch.ones(2).exp)\n"
        "assert 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
