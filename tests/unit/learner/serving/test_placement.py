"""Where `--inference auto` runs an actor's policy."""

from types import SimpleNamespace

from rollcast_learner.serving.policy import place_inference
from support.cases import cases


@cases(
    ("round_trip", "row_seconds", "can_run_onnx", "place"),
    {
        "near": (0.0005, 0.0003, True, "central"),
        "distant": (0.02, 0.0003, True, "local"),
        "distant without onnx": (0.02, 0.0003, False, "central"),
        "policy does not export": (0.02, None, True, "central"),
    },
)
def test_auto_gives_a_distant_actor_the_policy(round_trip, row_seconds, can_run_onnx, place):
    spec = SimpleNamespace(plan=SimpleNamespace(inference="central", row_seconds=row_seconds))
    policy = SimpleNamespace(spec=spec, column_bytes=1000, weight_bytes=1000)
    assert place_inference(policy, 16, can_run_onnx, round_trip)[0] == place
