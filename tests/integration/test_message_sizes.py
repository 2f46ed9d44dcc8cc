"""Steps and unrolls are compressed, grouped or sent in parts, and train the same."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import rollcast
from rollcast_learner.serving.groups.training import UnrollParts
from rollcast_proto.v1 import rollcast_pb2 as pb
from support.processes import ANY_PORTS, metrics_of, sets
from support.wire import WireActor, step


@pytest.mark.parametrize("inference", ["local", "central"])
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


def test_many_actors_are_served_in_turn_and_told_to_send_whole_steps(start):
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


def test_a_large_unroll_arrives_whole_though_it_is_sent_in_parts(monkeypatch):
    arrived, add = [], UnrollParts.add

    def note(self, part, continues):
        arrived.append((part.columns, whole := add(self, part, continues)))
        return whole

    monkeypatch.setattr(UnrollParts, "add", note)
    algo, model = {"unroll_length": 4, "batch_size": 20, "epochs": 1}, {"hidden": [2]}
    run = {"actors": 1, "envs": 5, "updates": 1, "inference": "local", "sync": True, "seed": 0}
    assert rollcast.train(run, env="outlier_envs:Wide", algo=algo, model=model).steps == 20
    assert [(columns, bool(whole)) for columns, whole in arrived[:2]] == [(3, False), (2, True)]
    seen = arrived[1][1].observation["observation"]
    assert seen.shape == (5, 5, 100_000)
    assert (seen - seen[0, 0, 0] == np.arange(5)[:, None, None] * 10 + np.arange(5)[:, None]).all()
