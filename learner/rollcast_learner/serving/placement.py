"""Where the policy runs for one actor, which need not be where it runs for most."""

from rollcast_common.data import limits
from rollcast_common.data.contract import Inference
from rollcast_learner.serving.policy import ServedPolicy


def place_inference(
    policy: ServedPolicy, envs: int, can_run_onnx: bool, round_trip: float
) -> tuple[Inference, str]:
    """With the reason, if that is not the policy's usual place."""
    offer = policy.offer
    # A step is T times smaller than an unroll, so it may fit into a message when that does not.
    largest = max(policy.column_bytes * envs, policy.weight_bytes)
    fits = largest < limits.MAX_MESSAGE_BYTES - limits.HANDSHAKE_BYTES
    if offer.inference == "local":
        if not can_run_onnx:
            return "central", "it cannot run ONNX"
        return ("local", "") if fits else ("central", "unrolls or weights would not fit a message")
    # Each env waits one round trip for each step, which may take longer than acting for them all.
    if can_run_onnx and fits and offer.row_seconds and round_trip > offer.row_seconds * envs:
        return "local", (
            f"a round trip takes {round_trip * 1e3:,.1f} ms, and the policy about "
            f"{offer.row_seconds * envs * 1e3:,.1f} ms for its {envs} envs"
        )
    return "central", ""
