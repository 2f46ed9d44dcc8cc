"""What the learner tells its actors about their messages, and what many of them get."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import lz4.block
import numpy as np
import pytest

import rollcast
from processes import ANY_PORTS, metrics_of, sets
from rollcast_common.data.spaces import Spec
from rollcast_common.errors import ProtocolError
from rollcast_common.wire import channel, codec
from rollcast_learner.serving.placement import place_inference
from rollcast_proto.v1 import rollcast_pb2 as pb
from wire import WireActor, step


@pytest.mark.parametrize("inference", ["local", "central"])
@pytest.mark.slow("local")
def test_compressed_images_in_smaller_groups_train_the_same_weights(inference):
    def weights(compress):
        return rollcast.train(
            env="toy_envs:Blinking",
            wire={"envs_per_message": 2, "compress": compress},
            algo={"unroll_length": 32, "batch_size": 192, "epochs": 1},
            sync=True,
            actors=1,
            envs=6,
            seed=0,
            updates=2,
            inference=inference,
            run_dir=str(compress).lower(),
        ).weights_sha256

    assert weights(compress=True) == weights(compress=False)
    packed, plain = (metrics_of(on)[-1] for on in ("true", "false"))
    assert packed["received_bytes"] < plain["received_bytes"] / 2
    assert plain["inference_rows"] == 2 * plain["inference_batches"]


@pytest.mark.parametrize("data", [b"\xff\xff", lz4.block.compress(bytes(999), store_size=False)])
def test_a_block_that_is_broken_or_larger_than_agreed_is_refused(data):
    tensor = pb.Tensor(dtype="D_TYPE_UINT8", shape=[8], data=data, compression="COMPRESSION_LZ4")
    with pytest.raises(ProtocolError, match="not an LZ4 block of 8 bytes"):
        codec.decode_tensor(tensor, Spec("image", np.dtype("u1"), ()), 8)


@pytest.mark.parametrize(
    ("peer", "near"),
    [("ipv4:127.0.0.1:5", True), ("ipv6:%5B::1%5D:5", True), ("ipv4:192.0.2.1:5", False)],
)
def test_only_an_actor_on_another_machine_counts_as_remote(peer, near):
    assert channel.is_loopback(channel.peer_host(peer)) == near


@pytest.mark.parametrize(
    ("round_trip", "row_seconds", "can_run_onnx", "place"),
    [
        (0.0005, 0.0003, True, "central"),
        (0.02, 0.0003, True, "local"),
        (0.02, 0.0003, False, "central"),
        (0.02, None, True, "central"),
    ],
)
def test_auto_gives_a_distant_actor_the_policy(round_trip, row_seconds, can_run_onnx, place):
    offer = SimpleNamespace(inference="central", row_seconds=row_seconds)
    policy = SimpleNamespace(offer=offer, column_bytes=1000, weight_bytes=1000)
    assert place_inference(policy, 16, can_run_onnx, round_trip)[0] == place


def test_a_crowd_is_served_in_turn_and_told_to_send_whole_steps(start):
    settings = sets(algo__unroll_length=1, algo__batch_size=4, algo__epochs=1, flow__max_lag=4)
    learner = start("learner", *ANY_PORTS, "--run-dir=run", *settings)
    with ExitStack() as stack:
        actors, sizes = [stack.enter_context(WireActor(learner.address)) for _ in range(40)], []
        for actor in actors:
            actor.join()
            welcome = actor.receive("welcome")
            sizes.append(welcome.welcome.group_size)
            assert welcome.assignments or actor.receive("assignments")

        # The pool has room for 8 of them at most, so each is answered only when the others yield.
        def play(actor):
            with actor:
                return [actor.act(step([kind] * 2)) for kind in (pb.KIND_FIRST, *[pb.KIND_MID] * 5)]

        with ThreadPoolExecutor(len(actors)) as pool:
            assert [len(answers) for answers in pool.map(play, actors)] == [6] * 40
    assert sizes == [0] * 16 + [2] * 24
