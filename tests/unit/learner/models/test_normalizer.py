"""The running statistics that normalise observations."""

import copy

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rollcast_learner.models import normalizer
from rollcast_learner.models.normalizer import Normalizer
from support.strategies import randoms


@given(st.lists(st.integers(0, 30), min_size=1, max_size=5), randoms)
def test_the_normalizer_equals_the_statistics_of_all_that_it_counted(sizes, random):
    normalizer, counted = Normalizer(2), []
    for size in [*sizes, 2]:
        rows = random.normal([1000, 0], [0.1, 5], (size, 2)).astype("f4")
        keep = (random.random(size) < 0.8) | (size == 2)
        normalizer.update(torch.tensor(rows), torch.tensor(keep))
        counted += rows[keep].tolist()
    assert normalizer.count == len(counted)
    np.testing.assert_allclose(normalizer.mean, np.mean(counted, 0), atol=1e-9)
    np.testing.assert_allclose(normalizer.variance, np.var(counted, 0), rtol=1e-6)


def test_a_normaliser_takes_a_large_batch_in_parts(monkeypatch):
    monkeypatch.setattr(normalizer, "_AT_ONCE", 20)
    rows, counted = torch.randn(50, 3) * 7 + 2, torch.arange(50) % 3 > 0
    before, statistics = copy.deepcopy(rows), normalizer.Normalizer(3)
    statistics.update(rows, counted)
    statistics(rows)
    torch.testing.assert_close(statistics.mean, rows[counted].double().mean(0))
    torch.testing.assert_close(statistics.variance, rows[counted].double().var(0, correction=0))
    assert torch.equal(rows, before)
