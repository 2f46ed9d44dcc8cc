"""A model or a batch that cannot fit in memory is refused before it is built."""

import pytest

from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import UsageError
from rollcast_learner.app.config.root import Config
from rollcast_learner.core import memory
from rollcast_learner.models.standard import actor_critic
from rollcast_learner.training.memory_estimate import estimate_memory, max_batch_rows
from support.cases import cases
from support.harness import CPU, make_trainer
from support.strategies import box, choice


@cases(
    ("observation", "model", "message"),
    {
        "wide layers": (
            box(4),
            {"hidden": [200_000] * 2},
            r"80,003,800,003 parameters take [\d,.]+ GB.*hidden",
        ),
        "large memory": (
            box(4),
            {"recurrent": "gru", "recurrent_size": 10**6},
            "Lower model.hidden",
        ),
        "large observations": (
            box(250_000),
            {},
            r"4.0 GB is available.*1,024 rows [\d.]+ GB. Lower algo.batch_size to",
        ),
    },
)
def test_what_cannot_fit_is_refused_with_the_figures(observation, model, message, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 4 * 10**9)
    with pytest.raises(UsageError, match=message):
        make_trainer(Spaces((observation,), (choice(2),)), {}, model)


def test_a_batch_grows_to_a_quarter_of_the_free_memory_or_of_the_queue(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**9)
    spaces, config = Spaces((box(25_000),), (choice(2),)), Config()
    estimate, policy = estimate_memory(spaces, config, CPU), actor_critic(spaces, config.model)

    def most_rows(sent_bytes):
        return max_batch_rows(policy, config, CPU, sent_bytes)

    assert most_rows(1) * estimate.row_bytes == pytest.approx(10**9 / 4)
    assert most_rows(config.flow.max_queue_bytes / 40) == pytest.approx(10)
    assert estimate.row_bytes > 2 * 100_000


def test_a_batch_grows_only_as_far_as_the_activations_of_ones_own_encoder_fit(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**9)
    model = {"encoder": "toy_models:Encoder", "kwargs": {"width": 10_000}}
    trainer = make_trainer(Spaces((box(4),), (choice(2),)), "ppo", model)
    # Each of two encoders keeps two layers of 40 KB for a row.
    assert 160_000 < 10**9 / 4 / trainer.size_rule.most_rows < 320_000
