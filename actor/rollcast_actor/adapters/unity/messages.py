"""Converts the player's protobuf messages to plain values, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from rollcast_common.data.spaces import Array
from rollcast_common.envs.unity import CONTINUOUS, DISCRETE
from rollcast_common.errors import UsageError, printable
from rollcast_common.wire.unity_codec import ActionSizes, read_action_sizes, read_sensor
from rollcast_proto.unity import player_pb2 as pb

API_VERSION = "1.5.0"
# The release of ML-Agents' trainer that speaks this API. Players warn of one that they do not know.
_TRAINER_VERSION = "1.1.0"
# Late players of com.unity.ml-agents 1.0.x refuse any trainer but those of their own time.
_TRAINER_VERSION_FOR_1_0 = "0.16.1"
_OK, _CLOSED = 200, 400
_RESET, _QUIT = 1, 2
# The version of com.unity.ml-agents from which a sensor with three axes has its channels first.
_CHANNELS_FIRST_SINCE = 3

GOODBYE = pb.Envelope(
    header=pb.Header(status=_CLOSED), to_player=pb.ToPlayer(orders=pb.Orders(command=_QUIT))
).SerializeToString()


class EndedError(Exception):
    """The player has left the exchange. The text says how, as in "has quit"."""


@dataclass(slots=True)
class AgentInfo:
    """One agent as the player reports it. It wants a decision unless it is `done`."""

    behaviour: str
    id: int
    sensors: list[Array]
    reward: float
    done: bool
    interrupted: bool
    forbidden: bytes
    group: int = 0


@dataclass(frozen=True)
class PlayerOutput:
    behaviours: dict[str, ActionSizes]
    """The behaviours that are new in this message."""
    agents: list[AgentInfo]
    side_channels: bytes


class PlayerCodec:
    """Encodes and decodes for one player, whose version decides how some messages are read."""

    def __init__(self, introduction: bytes) -> None:
        player = _parse(introduction).introduction
        if _major(player.api_version) != _major(API_VERSION):
            raise UsageError(
                f"The player speaks version {printable(player.api_version, 20) or 'unknown'} of "
                f"ML-Agents' protocol, and Rollcast speaks {API_VERSION}. Build it with "
                "com.unity.ml-agents 1.0 or newer."
            )
        self._channels_last = 0 < _major(player.package_version) < _CHANNELS_FIRST_SINCE
        first_release = player.package_version.startswith("1.0.")
        self._trainer_version = _TRAINER_VERSION_FOR_1_0 if first_release else _TRAINER_VERSION

    def encode_setup(self, seed: int, areas: int) -> bytes:
        capabilities = dict.fromkeys(pb.Capabilities.DESCRIPTOR.fields_by_name, True)
        setup = pb.Setup(
            seed=seed % 2**31,
            api_version=API_VERSION,
            package_version=self._trainer_version,
            capabilities=pb.Capabilities(**capabilities),
            areas=areas,
        )
        envelope = pb.Envelope(header=pb.Header(status=_OK), to_player=pb.ToPlayer(setup=setup))
        return envelope.SerializeToString()

    def encode_reset(self, side_channels: bytes) -> bytes:
        envelope = _envelope(side_channels)
        envelope.to_player.orders.command = _RESET
        return envelope.SerializeToString()

    def encode_step(
        self, actions: Mapping[str, Sequence[Mapping[str, Any]]], side_channels: bytes
    ) -> bytes:
        envelope = _envelope(side_channels)
        for behaviour, own in actions.items():
            add = envelope.to_player.orders.actions[behaviour].actions.add
            for action in own:
                continuous = action[CONTINUOUS].tolist() if CONTINUOUS in action else []
                discrete = action[DISCRETE].tolist() if DISCRETE in action else []
                add(old_values=continuous + discrete, continuous=continuous, discrete=discrete)
        return envelope.SerializeToString()

    def decode(self, message: bytes) -> PlayerOutput:
        output = _parse(message)
        if output.introduction.api_version:
            raise EndedError("has started again from the beginning")
        agents = [
            AgentInfo(
                behaviour,
                agent.id,
                [read_sensor(each, self._channels_last) for each in agent.observations],
                agent.reward + agent.group_reward,
                agent.done,
                agent.interrupted,
                agent.forbidden,
                agent.group,
            )
            # A map's order differs from one process to the next.
            for behaviour in sorted(output.report.agents)
            for agent in output.report.agents[behaviour].agents
        ]
        behaviours = {each.name: read_action_sizes(each) for each in output.introduction.behaviours}
        return PlayerOutput(behaviours, agents, output.report.side_channels)


def _parse(message: bytes) -> pb.FromPlayer:
    try:
        envelope = pb.Envelope.FromString(message)
    except DecodeError:
        raise EndedError("has sent a message that cannot be read") from None
    if envelope.header.status != _OK:
        raise EndedError("has quit")
    return envelope.from_player


def _envelope(side_channels: bytes) -> pb.Envelope:
    orders = pb.Orders(side_channels=side_channels)
    return pb.Envelope(header=pb.Header(status=_OK), to_player=pb.ToPlayer(orders=orders))


def _major(version: str) -> int:
    """Returns the major version, or 0 if there is none."""
    major = version.partition(".")[0]
    return int(major) if major.isdecimal() else 0
