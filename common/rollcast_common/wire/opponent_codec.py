"""Converts self-play's opponents and results to protobuf messages and back."""

import math

from rollcast_common.data.games import Opponent, OpponentPolicy, Results
from rollcast_common.data.limits import MAX_METRIC_NAME
from rollcast_common.errors import ProtocolError, printable
from rollcast_common.wire import codec, handshake_codec
from rollcast_common.wire.handshake import Assignment
from rollcast_proto.v1 import rollcast_pb2 as pb


def encode_opponent(opponent: Opponent) -> bytes:
    """Returns a whole ConnectResponse, which is sent to every actor and saved as it is."""
    response = pb.ConnectResponse()
    message = response.opponents.add(name=opponent.name, past_self=opponent.past_self)
    for name, policy in opponent.policies.items():
        own, graph = message.policies.add(), policy.graph
        assignment = Assignment(name, "local", 1, policy.contract, graph, policy.exploration)
        handshake_codec.encode_spaces(own.declaration, policy.contract.spaces)
        handshake_codec.encode_assignment(own.assignment, assignment)
        codec.encode_tensors(own.weights, [policy.weights[spec.name] for spec in graph.weights])
    return response.SerializeToString()


def decode_opponent(message: pb.Opponent) -> Opponent:
    policies = {}
    for own in message.policies:
        spaces = handshake_codec.decode_spaces(own.declaration)
        assignment = handshake_codec.decode_assignment(own.assignment, spaces)
        if not (graph := assignment.graph):
            raise ProtocolError("an opponent's policy needs a graph")
        weights = codec.decode_tensors(own.weights, graph.weights)
        policies[assignment.policy] = OpponentPolicy(
            assignment.contract, graph, weights, assignment.exploration
        )
    return Opponent(message.name, policies, message.past_self)


def decode_results(message: pb.Results) -> Results:
    seat = printable(message.seat, MAX_METRIC_NAME)
    if not math.isfinite(message.leads + message.squared_leads):
        raise ProtocolError("the leads of results should be finite")
    counts = message.wins, message.draws, message.losses
    return Results(message.opponent, seat, *counts, message.leads, message.squared_leads)
