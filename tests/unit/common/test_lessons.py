"""The samplers from which a lesson draws an env's parameters."""

import random

import numpy as np
import pytest

from rollcast_common.envs.lessons import Lesson


def test_samplers_draw_what_they_say():
    given = {
        "u": {"uniform": [2, 4]},
        "g": {"gaussian": [10, 2]},
        "r": {"ranges": [[0, 1], [5, 8]]},
    }
    chance = random.Random(0)
    draws = [Lesson(0, given | {"c": [1, "a"]}).draw(chance) for _ in range(4000)]
    u, g, r = (np.array([draw[name] for draw in draws]) for name in given)
    assert 2 <= u.min() < 2.01 and 3.99 < u.max() <= 4 and draws[0]["c"] == [1, "a"]
    assert (g.mean(), g.std()) == pytest.approx((10, 2), abs=0.1)
    assert not ((r > 1) & (r < 5)).any() and (r > 5).mean() == pytest.approx(0.75, abs=0.03)
