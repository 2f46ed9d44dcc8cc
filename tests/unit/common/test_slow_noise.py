"""The noise of continuous actions, which in some episodes drifts from step to step."""

import numpy as np
import pytest

from rollcast_common.data.contract import NORMAL, Contract
from rollcast_common.data.steps import FIRST, MID, Step
from rollcast_common.inference.builder import ActingState
from rollcast_common.wire import handshake_codec
from rollcast_common.wire.handshake_codec import Assignment
from rollcast_proto.v1 import rollcast_pb2 as pb
from support.numbered_rows import SPACES

SLOTS = 20_000


def draw(state, slots=None, kind=MID):
    rows = SLOTS if slots is None else len(slots)
    seen = {leaf.name: leaf.zeros(rows) for leaf in SPACES.observation}
    state.observe(Step(seen, np.zeros(rows), np.full(rows, kind), slots=slots))
    return state.inputs(np.ones(SLOTS))[NORMAL]


def state_with(share):
    state = ActingState(Contract(SPACES, normal_noise=2, slow_noise=share), SLOTS, [0])
    draw(state, kind=FIRST)
    return state


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_each_step_is_standard_normal_and_resembles_the_steps_before(share):
    state = state_with(share)
    noise = np.stack([draw(state) for _ in range(11)])
    assert noise.dtype == np.float32
    assert noise.std((1, 2)) == pytest.approx(1, abs=0.02)
    for lag in (1, 10):
        assert (noise[0] * noise[lag]).mean() == pytest.approx(share * 0.8 * 0.92**lag, abs=0.02)
    assert (noise[..., 0] * noise[..., 1]).mean() == pytest.approx(0, abs=0.02)


def test_a_slots_noise_drifts_only_when_that_slot_steps():
    state, odd, even = state_with(1), np.arange(1, SLOTS, 2), np.arange(0, SLOTS, 2)
    before = draw(state, odd)
    for _ in range(20):
        draw(state, even)
    assert (before * draw(state, odd)).mean() == pytest.approx(0.8 * 0.92, abs=0.03)


def test_each_episode_is_drawn_anew_to_have_slow_noise_throughout_or_not():
    state, drifting = state_with(0.25), []
    for slots in (None, np.arange(SLOTS)):
        noise = np.stack([draw(state, slots, kind) for kind in [FIRST] + [MID] * 60])
        drifting.append(np.square(np.diff(noise, axis=0)).mean((0, 2)) < 1)
    assert np.mean(drifting, 1) == pytest.approx(0.25, abs=0.02)
    assert np.all(drifting, 0).mean() == pytest.approx(0.25**2, abs=0.01)


def test_an_actor_is_told_the_share():
    contract, message = Contract(SPACES, normal_noise=1, slow_noise=0.3), pb.Assignment()
    handshake_codec.encode_assignment(message, Assignment("red", "central", 7, contract, None))
    assert handshake_codec.decode_assignment(message, SPACES).contract == contract
