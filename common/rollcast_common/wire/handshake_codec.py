"""Converts envs, welcomes, lessons, spaces and assignments to protobuf messages and back."""

import dataclasses
import itertools
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from rollcast_common.data import limits
from rollcast_common.data.contract import Contract, Inference, OnnxGraph
from rollcast_common.data.spaces import CRITIC, Array, Leaf, LeafKind, Spaces, Spec, compact_bounds
from rollcast_common.envs.code import EnvCode
from rollcast_common.envs.lessons import Lesson, check_parameter
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import ProtocolError
from rollcast_common.wire.codec import DTYPE_CODES, DTYPES
from rollcast_common.wire.handshake import Assignment, Shipment, Welcome
from rollcast_proto.v1 import rollcast_pb2 as pb

_INFERENCE: dict[int, Inference] = {pb.INFERENCE_CENTRAL: "central", pb.INFERENCE_LOCAL: "local"}
_INFERENCE_CODES: dict[Inference | None, Any] = {mode: code for code, mode in _INFERENCE.items()}
# These fields of a welcome have the same name and type on the wire.
_PLAIN_WELCOME_FIELDS = (
    *("actor_id", "incarnation", "run_id", "envs", "most_envs", "first_seed"),
    *("renders", "group_size", "compress", "free_running", "first_env_index", "env_index_step"),
)


def encode_env(env: EnvSpec) -> pb.Env:
    """Leaves defaults out, so that an older actor fails only on a key that is really used."""
    defaults = dataclasses.asdict(EnvSpec(env.id))
    options = {
        key: value for key, value in dataclasses.asdict(env).items() if value != defaults[key]
    }
    # An actor that does not know this field already acts as it asks, and must not refuse it.
    legacy = options.pop("legacy", False)
    return pb.Env(id=env.id, options_json=json.dumps(options), legacy=legacy)


def decode_env(message: pb.Env) -> EnvSpec:
    try:
        options = json.loads(message.options_json or "{}")
        return EnvSpec(message.id, legacy=message.legacy, **options)
    except (ValueError, TypeError, RecursionError) as error:
        raise ProtocolError(
            f"the options of env {message.id!r} are not understood: {error}"
        ) from None


def encode_welcome(welcome: Welcome) -> pb.Welcome:
    return pb.Welcome(
        **{name: getattr(welcome, name) for name in _PLAIN_WELCOME_FIELDS},
        role=pb.ROLE_EVALUATE if welcome.evaluates else pb.ROLE_TRAIN,
        env=encode_env(welcome.env),
        likely_inference=_INFERENCE_CODES.get(welcome.likely_inference),
        secrets=welcome.secrets,
        shipment=dataclasses.asdict(welcome.shipment) if welcome.shipment else None,
    )


def decode_welcome(message: pb.Welcome) -> Welcome:
    shipped = message.HasField("shipment")
    return Welcome(
        **{name: getattr(message, name) for name in _PLAIN_WELCOME_FIELDS},
        evaluates=message.role == pb.ROLE_EVALUATE,
        env=decode_env(message.env),
        likely_inference=_INFERENCE.get(message.likely_inference),
        secrets=tuple(message.secrets),
        shipment=Shipment(message.shipment.sha256, message.shipment.size) if shipped else None,
    )


def encode_code(message: pb.EnvCode, code: EnvCode) -> None:
    message.main = code.main
    message.files.extend(pb.CodeFile(name=name, checksum=digest) for name, digest in code.files)


def decode_code(message: pb.EnvCode) -> EnvCode:
    files = frozenset((file.name, file.checksum) for file in message.files)
    longest = max(map(len, itertools.chain([message.main], *files)))
    if len(files) > limits.MAX_CODE_FILES or longest > limits.MAX_NAME:
        raise ProtocolError(
            f"an env's code has at most {limits.MAX_CODE_FILES} files, whose names and checksums "
            f"have at most {limits.MAX_NAME} characters"
        )
    return EnvCode(message.main, files)


def encode_lesson(message: pb.Lesson, lesson: Lesson) -> None:
    message.revision, message.parameters_json = lesson.revision, json.dumps(lesson.parameters)


def decode_lesson(message: pb.Lesson) -> Lesson:
    try:
        parameters = json.loads(message.parameters_json)
        for value in parameters.values():
            check_parameter(value)
    except (ValueError, AttributeError, RecursionError) as error:
        raise ProtocolError(f"a lesson is not understood: {error}") from None
    return Lesson(message.revision, parameters)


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
    if all(leaf.for_critic for leaf in spaces.observation):
        raise ProtocolError("the observation needs a leaf that is not only for the critic")
    if any(leaf.stack for leaf in spaces.action):
        raise ProtocolError("an action cannot be stacked")
    if spaces.masked and all(leaf.kind is LeafKind.BOX for leaf in spaces.action):
        raise ProtocolError("an action mask needs a discrete action")
    if excess := spaces.excess():
        raise ProtocolError(excess)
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
    message.slow_noise = contract.slow_noise
    message.evaluation_exploration = assignment.exploration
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
        message.slow_noise,
    )
    if not 0 <= message.slow_noise <= 1:
        raise ProtocolError("an assignment's slow noise must be from 0 to 1")
    graph = None
    if message.HasField("graph"):
        weights = tuple(map(_decode_spec, message.graph.weights))
        graph = OnnxGraph(message.graph.onnx, weights, message.graph.constant_weights)
    inference = _INFERENCE.get(message.inference)
    if inference is None or (inference == "local") != bool(graph) or not message.unroll_length:
        raise ProtocolError("an assignment needs an unroll length, and a graph if it is local")
    return Assignment(
        message.policy,
        inference,
        message.unroll_length,
        contract,
        graph,
        message.evaluation_exploration,
    )


def _encode_spec(spec: Spec) -> pb.TensorSpec:
    return pb.TensorSpec(name=spec.name, dtype=DTYPE_CODES[spec.dtype], shape=spec.shape)


def _decode_spec(message: pb.TensorSpec) -> Spec:
    if message.dtype not in DTYPES:
        raise ProtocolError(f"{message.name} has no known dtype")
    if len(message.name) > limits.MAX_NAME or len(message.shape) > limits.MAX_AXES:
        raise ProtocolError(
            f"{message.name[:80]} should have at most {limits.MAX_AXES} axes, and a name of at "
            f"most {limits.MAX_NAME} characters"
        )
    return Spec(message.name, DTYPES[message.dtype], tuple(message.shape))


def _encode_leaf(leaf: Leaf) -> pb.Leaf:
    kind = f"LEAF_KIND_{leaf.kind.name}"
    return pb.Leaf(
        spec=_encode_spec(leaf), kind=kind, low=leaf.low, high=leaf.high, stack=leaf.stack
    )


def _decode_leaves(messages: Sequence[pb.Leaf], root: str) -> tuple[Leaf, ...]:
    if not 0 < len(messages) <= limits.MAX_LEAVES:
        raise ProtocolError(f"the {root} needs at least one leaf, and at most {limits.MAX_LEAVES}")
    leaves = tuple(_decode_leaf(message, root) for message in messages)
    names = sorted(f"{leaf.name}/" for leaf in leaves)
    if any(later.startswith(name) for name, later in itertools.pairwise(names)):
        raise ProtocolError(f"the leaves of the {root} need distinct names, none inside another")
    return leaves


def _decode_leaf(message: pb.Leaf, root: str) -> Leaf:
    spec = _decode_spec(message.spec)
    roots = f"({root}|{CRITIC}(?=/))" if root == "observation" else root
    if not re.fullmatch(rf"{roots}(/(\[\d{{1,9}}\]|[^/\[]*))*", spec.name, re.ASCII):
        raise ProtocolError(f"the leaf {spec.name!r} should be named {root!r} or '{root}/...'")
    if message.kind not in map(int, LeafKind):
        raise ProtocolError(f"{spec.name} has no known kind")
    if not spec.size:
        raise ProtocolError(f"{spec.name} has no elements")
    if not {len(message.low), len(message.high)} <= {1, spec.size}:
        raise ProtocolError(f"{spec.name} needs 1 or {spec.size} low and high bounds")
    kind = LeafKind(message.kind)
    low, high = np.array(message.low), np.array(message.high)
    if not (low <= high).all() or (kind is not LeafKind.BOX and not _holds(spec, low, high)):
        raise ProtocolError(f"{spec.name} has impossible bounds")
    bounds = compact_bounds(low), compact_bounds(high)
    return Leaf(spec.name, spec.dtype, spec.shape, kind, *bounds, message.stack)


def _holds(spec: Spec, low: Array, high: Array) -> bool:
    """True if the bounds are whole numbers that the spec's dtype holds exactly."""
    ends = np.concatenate([low, high])
    with np.errstate(invalid="ignore", over="ignore"):
        exact = (ends.astype(spec.dtype) == ends) & (ends.round() == ends)
    return bool((exact & (np.abs(ends) < 2**53)).all())
