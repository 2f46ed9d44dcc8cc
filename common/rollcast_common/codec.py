"""Plain typed values to protobuf messages and back.

Encoders fill a message in place, which saves a copy of every tensor. Decoders check a message
against what the handshake agreed, and raise `ProtocolError` if it does not fit.
"""

import dataclasses
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer as Repeated

from rollcast_common.acting import Contract, Inference
from rollcast_common.errors import ProtocolError
from rollcast_common.handshake import Assignment, EnvSpec, Welcome
from rollcast_common.onnx_policy import Graph
from rollcast_common.spaces import Array, Arrays, Leaf, LeafKind, Spaces, Spec, compact
from rollcast_common.steps import KIND, REWARD, SLOTS, TRUNCATED, Step
from rollcast_common.unrolls import VERSION, Unroll
from rollcast_proto.v1 import rollcast_pb2 as pb

_DTYPES: dict[int, np.dtype[Any]] = {
    code: np.dtype(name.removeprefix("D_TYPE_").lower()) for name, code in pb.DType.items() if code
}
_CODES: dict[np.dtype[Any], Any] = {dtype: code for code, dtype in _DTYPES.items()}
_INFERENCE: dict[int, Inference] = {pb.INFERENCE_CENTRAL: "central", pb.INFERENCE_LOCAL: "local"}
_INFERENCE_CODES: dict[Inference | None, Any] = {mode: code for code, mode in _INFERENCE.items()}


def encode_tensor(message: pb.Tensor, array: Array) -> None:
    message.dtype = _CODES[array.dtype]
    message.shape.extend(array.shape)
    message.data = array.tobytes()


def decode_tensor(message: pb.Tensor, spec: Spec, *leading: int) -> Array:
    """A read-only array of shape `[*leading, *spec.shape]`."""
    shape = (*leading, *spec.shape)
    dtype = _DTYPES.get(message.dtype)
    if dtype is None or dtype != spec.dtype or tuple(message.shape[:]) != shape:
        raise ProtocolError(
            f"{spec.name} should be {spec.dtype}{list(shape)}, "
            f"but is {'missing' if dtype is None else f'{dtype}{list(message.shape)}'}"
        )
    data = message.data
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise ProtocolError(f"{spec.name} is {dtype}{list(shape)}, but has {len(data)} bytes")
    return np.ndarray(shape, dtype, data)


def encode_tensors(messages: Repeated[pb.Tensor], arrays: Iterable[Array]) -> None:
    for array in arrays:
        encode_tensor(messages.add(), array)


def decode_tensors(messages: Sequence[pb.Tensor], specs: Sequence[Spec], *leading: int) -> Arrays:
    if len(messages) != len(specs):
        names = [spec.name for spec in specs]
        raise ProtocolError(f"expected a tensor for each of {names}, but got {len(messages)}")
    return {
        spec.name: decode_tensor(message, spec, *leading)
        for message, spec in zip(messages, specs, strict=True)
    }


def encode_step(message: pb.Step, step: Step) -> None:
    encode_tensors(message.observation, step.observation.values())
    encode_tensor(message.reward, step.reward)
    encode_tensor(message.kind, step.kind)
    if step.mask is not None:
        encode_tensor(message.mask, step.mask)
    if step.slots is not None:
        encode_tensor(message.slots, step.slots)


def decode_step(message: pb.Step, spaces: Spaces, group_slots: int) -> Step:
    slots = _decode_slots(message.slots, group_slots) if message.HasField("slots") else None
    rows = group_slots if slots is None else len(slots)
    return Step(
        decode_tensors(message.observation, spaces.observation, rows),
        decode_tensor(message.reward, REWARD, rows),
        _decode_kind(message.kind, b"\1\2\3\4", rows),
        decode_tensor(message.mask, spaces.mask, rows) if spaces.mask else None,
        slots,
    )


def encode_unroll(message: pb.Unroll, unroll: Unroll) -> None:
    encode_tensor(message.slots, unroll.slots)
    encode_tensors(message.observation, unroll.observation.values())
    encode_tensor(message.reward, unroll.reward)
    encode_tensor(message.kind, unroll.kind)
    if unroll.mask is not None:
        encode_tensor(message.mask, unroll.mask)
    encode_tensors(message.action, unroll.action.values())
    encode_tensors(message.extras, unroll.extras.values())
    encode_tensor(message.version, unroll.version)
    encode_tensors(message.state, unroll.state.values())


def decode_unroll(message: pb.Unroll, contract: Contract, length: int, group_slots: int) -> Unroll:
    spaces = contract.spaces
    slots = _decode_slots(message.slots, group_slots)
    rows, actions = (length + 1, len(slots)), (length, len(slots))
    return Unroll(
        observation=decode_tensors(message.observation, spaces.observation, *rows),
        reward=decode_tensor(message.reward, REWARD, *rows),
        kind=_decode_kind(message.kind, b"\0\1\2\3\4", *rows),
        mask=decode_tensor(message.mask, spaces.mask, *rows) if spaces.mask else None,
        action=decode_tensors(message.action, spaces.action, *actions),
        extras=decode_tensors(message.extras, contract.extras, *actions),
        version=decode_tensor(message.version, VERSION, *actions),
        state=decode_tensors(message.state, contract.carried, len(slots)),
        slots=slots,
    )


def _decode_kind(message: pb.Tensor, allowed: bytes, *shape: int) -> Array:
    kind = decode_tensor(message, KIND, *shape)
    if others := kind.tobytes().translate(None, allowed):
        raise ProtocolError(f"kind should be from {allowed[0]} to {TRUNCATED}, not {others[0]}")
    return kind


def _decode_slots(message: pb.Tensor, group_slots: int) -> Array:
    slots = decode_tensor(message, SLOTS, message.shape[0] if message.shape else 0)
    numbers = set(slots.tolist()) if len(slots) <= group_slots else set()
    if not numbers or len(numbers) < len(slots) or min(numbers) < 0 or max(numbers) >= group_slots:
        raise ProtocolError(f"slots should be distinct numbers from 0 to {group_slots - 1}")
    return slots


def encode_env(env: EnvSpec) -> pb.Env:
    """Defaults are left out, so that an older actor fails only on a key that is really used."""
    defaults = dataclasses.asdict(EnvSpec(env.id))
    options = {
        key: value for key, value in dataclasses.asdict(env).items() if value != defaults[key]
    }
    return pb.Env(id=env.id, options_json=json.dumps(options))


def decode_env(message: pb.Env) -> EnvSpec:
    try:
        return EnvSpec(message.id, **json.loads(message.options_json or "{}"))
    except (ValueError, TypeError, RecursionError) as error:
        raise ProtocolError(
            f"the options of env {message.id!r} are not understood: {error}"
        ) from None


def encode_welcome(welcome: Welcome) -> pb.Welcome:
    return pb.Welcome(
        actor_id=welcome.actor_id,
        incarnation=welcome.incarnation,
        role=pb.ROLE_EVALUATE if welcome.evaluates else pb.ROLE_TRAIN,
        env=encode_env(welcome.env),
        envs=welcome.envs,
        first_seed=welcome.first_seed,
        likely_inference=_INFERENCE_CODES.get(welcome.likely_inference),
    )


def decode_welcome(message: pb.Welcome) -> Welcome:
    return Welcome(
        message.actor_id,
        message.incarnation,
        decode_env(message.env),
        message.envs,
        message.first_seed,
        _INFERENCE.get(message.likely_inference),
        message.role == pb.ROLE_EVALUATE,
    )


def encode_spaces(message: pb.Declaration, spaces: Spaces) -> None:
    message.observation.extend(map(_encode_leaf, spaces.observation))
    message.action.extend(map(_encode_leaf, spaces.action))
    message.masked = spaces.masked


def decode_spaces(message: pb.Declaration) -> Spaces:
    spaces = Spaces(
        _decode_leaves(message.observation, "observation"),
        _decode_leaves(message.action, "action"),
        message.masked,
    )
    if any(leaf.stack for leaf in spaces.action):
        raise ProtocolError("an action cannot be stacked")
    if spaces.masked and all(leaf.kind is LeafKind.BOX for leaf in spaces.action):
        raise ProtocolError("an action mask needs a discrete action")
    return spaces


def encode_assignment(message: pb.Assignment, assignment: Assignment) -> None:
    contract = assignment.contract
    message.policy = assignment.policy
    message.inference = _INFERENCE_CODES[assignment.inference]
    message.unroll_length = assignment.unroll_length
    message.state.extend(map(_encode_spec, contract.state))
    message.extras.extend(map(_encode_spec, contract.extras))
    message.uniform_noise = contract.uniform_noise
    message.normal_noise = contract.normal_noise
    if graph := assignment.graph:
        message.graph.onnx = graph.onnx
        message.graph.weights.extend(map(_encode_spec, graph.weights))
        message.graph.constant_weights = graph.constant_weights


def decode_assignment(message: pb.Assignment, spaces: Spaces) -> Assignment:
    contract = Contract(
        spaces,
        tuple(map(_decode_spec, message.state)),
        tuple(map(_decode_spec, message.extras)),
        message.uniform_noise,
        message.normal_noise,
    )
    graph = None
    if message.HasField("graph"):
        weights = tuple(map(_decode_spec, message.graph.weights))
        graph = Graph(message.graph.onnx, weights, message.graph.constant_weights)
    inference = _INFERENCE[message.inference]
    return Assignment(message.policy, inference, message.unroll_length, contract, graph)


def _encode_spec(spec: Spec) -> pb.TensorSpec:
    return pb.TensorSpec(name=spec.name, dtype=_CODES[spec.dtype], shape=spec.shape)


def _decode_spec(message: pb.TensorSpec) -> Spec:
    if message.dtype not in _DTYPES:
        raise ProtocolError(f"{message.name} has no known dtype")
    return Spec(message.name, _DTYPES[message.dtype], tuple(message.shape))


def _encode_leaf(leaf: Leaf) -> pb.Leaf:
    kind = f"LEAF_KIND_{leaf.kind.name}"
    return pb.Leaf(
        spec=_encode_spec(leaf), kind=kind, low=leaf.low, high=leaf.high, stack=leaf.stack
    )


def _decode_leaves(messages: Sequence[pb.Leaf], root: str) -> tuple[Leaf, ...]:
    leaves = tuple(_decode_leaf(message, root) for message in messages)
    if not leaves or len({leaf.name for leaf in leaves}) < len(leaves):
        raise ProtocolError(f"the {root} needs at least one leaf, and distinct names")
    return leaves


def _decode_leaf(message: pb.Leaf, root: str) -> Leaf:
    spec = _decode_spec(message.spec)
    if spec.name.partition("/")[0] != root:
        raise ProtocolError(f"the leaf {spec.name!r} should be named {root!r} or '{root}/...'")
    if message.kind not in map(int, LeafKind):
        raise ProtocolError(f"{spec.name} has no known kind")
    if not spec.size:
        raise ProtocolError(f"{spec.name} has no elements")
    if not {len(message.low), len(message.high)} <= {1, spec.size}:
        raise ProtocolError(f"{spec.name} needs 1 or {spec.size} low and high bounds")
    kind = LeafKind(message.kind)
    low, high = np.array(message.low), np.array(message.high)
    if not (low <= high).all() or (
        kind is not LeafKind.BOX and not np.isfinite([*low, *high]).all()
    ):
        raise ProtocolError(f"{spec.name} has impossible bounds")
    return Leaf(spec.name, spec.dtype, spec.shape, kind, compact(low), compact(high), message.stack)
