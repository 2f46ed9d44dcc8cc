"""A policy learns under the action masks of a vector env, and never breaks them."""

import pytest

import rollcast


@pytest.mark.parametrize(
    ("mode", "where", "inference"),
    [
        ("NextStep", "info", "central"),
        ("SameStep", "observation", "local"),
        ("Disabled", "info", "local"),
    ],
)
def test_masks_of_vector_envs_hold(mode, where, inference):
    env = {"id": "toy_envs:masked_vector", "kwargs": {"mode": mode, "where": where}}
    assert (
        rollcast.train(env=env, inference=inference, stop_at=9, actors=1).stop_reason == "stop_at"
    )
