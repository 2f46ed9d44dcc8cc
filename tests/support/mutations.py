"""Broken variants of sound messages, and a learner's side of a stream to feed them to.

The stream is real in all but its transport, so that a failure is known to belong to its seed.
"""

import asyncio
import math
import random

import grpc
import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Field

from rollcast_common.data.spaces import Spaces
from rollcast_common.data.steps import FIRST, MID, Step
from rollcast_common.data.unrolls import Unroll
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.wire import codec, handshake_codec
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.stats import RunStats
from rollcast_learner.serving.actors.fleet import Fleet
from rollcast_learner.serving.messages import Channel, PublishWeights
from rollcast_learner.serving.rpc.connection import Connection
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.loop import train_on
from rollcast_learner.training.outliers import OutlierFilter
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.publisher import Publisher
from rollcast_proto.v1 import rollcast_pb2 as pb
from support.strategies import box_leaf, choice_leaf

SPACES = Spaces(
    (box_leaf("observation/a", (3,), stack=2), choice_leaf("observation/b/[0]", 4)),
    (choice_leaf("action/pick", 3), box_leaf("action/push", (2,))),
    masked=True,
)
LENGTH, SLOTS = 2, 2
WHOLE = [0, 1, 2, 3, 5, 255, 256, 65535, 65536, 2**31 - 1, 2**31, 2**32 - 1, 2**63, 2**64 - 1]
REAL = [0, -1, 0.5, 1e9, 1e30, 1e300, -1e300, math.inf, -math.inf, math.nan]
TEXT = ["", "/", "action", "observation/[x]", "observation/a/b", "\x1b[2J\n", "é" * 3000, "/a" * 40]


class Aborted(Exception):
    pass


class Script:
    """What gRPC gives a handler, for a stream with these messages."""

    def __init__(self, messages):
        self._messages = iter(messages)

    async def read(self):
        for _ in range(4):  # Time for the last step to be answered.
            await asyncio.sleep(0)
        return next(self._messages, grpc.aio.EOF)

    async def write(self, message):
        pb.ConnectResponse.FromString(message)

    async def send_initial_metadata(self, metadata):
        pass

    async def abort(self, code, details):
        raise Aborted(code.name, details)

    def peer(self):
        return "a script"


class Target:
    """A real fleet, policy and trainer. Whatever gets through is trained on."""

    def __init__(self):
        algo = {"unroll_length": LENGTH, "batch_size": 2 * LENGTH * SLOTS, "epochs": 1}
        model = {"hidden": [4], "recurrent": "gru", "recurrent_size": 2}
        config = Config(
            policies={"default": {"agents": "*"}},
            env="Fuzz-v0",
            algo=algo,
            model=model,
            inference="local",
            device="cpu",
            seed=0,
            steps=1,
        )
        starts, self.stats, self._channel = SeedAllocator(0), RunStats(), Channel()
        policies = Policies(config, self.stats, starts, local_actors=False)
        self.trainer = policies.trainer_for("default", SPACES)
        self._fleet = Fleet(config, self._channel, self.stats, starts)
        outliers = OutlierFilter(config, self.stats)
        publisher = Publisher(policies, outliers, self._fleet.handle, self.stats.training)
        publisher.add_policy("default", EnvSpec("Fuzz-v0"))

    def conversation(self, local):
        """Messages that break no rule."""
        contract, joining = self.trainer.algorithm.policy.contract, pb.ConnectRequest()
        joining.hello.CopyFrom(pb.Hello(protocol_version=1, name="fuzz", envs=SLOTS))
        handshake_codec.encode_spaces(joining.declarations.add(can_run_onnx=local), SPACES)
        joining.groups.add(slots=SLOTS)
        messages = [joining]
        for kind in [FIRST] if local else [FIRST, MID, MID, MID]:
            messages.append(message := pb.ConnectRequest())
            message.episodes.add(returns=[1], lengths=[1])
            if local:
                unroll = Unroll.zeros(contract, LENGTH, SLOTS)
                unroll.kind[:], unroll.version[:], unroll.mask[:] = MID, self.trainer.version, True
                codec.encode_unroll(message.unrolls.add(), unroll)
            else:
                observation = {leaf.name: leaf.zeros(SLOTS) for leaf in SPACES.observation}
                rows = np.zeros(SLOTS, "f4"), np.full(SLOTS, kind, "u1"), ~SPACES.mask.zeros(SLOTS)
                slots = np.arange(SLOTS, dtype="i4") if kind == FIRST else None
                codec.encode_step(message.steps.add(), Step(observation, *rows, slots))
        return messages

    async def feed(self, messages):
        """The status with which the stream ends, and its details."""
        try:
            await Connection(self._fleet, Script(messages)).serve()
            outcome = "OK", ""
        except Aborted as aborted:
            outcome = aborted.args
        self._channel.take_episodes()
        while batch := self._channel.receive(timeout=0):
            train_on(self.trainer, batch.unrolls, 0)
            self._fleet.handle(PublishWeights("default", self.trainer.snapshot(), 0))
        return outcome

    async def try_seed(self, seed):
        chance = random.Random(seed)
        messages = self.conversation(local=chance.random() < 0.5)
        for _ in range(chance.randint(0, 3)):
            mutate(chance.choice(messages), chance)
        raw = [message.SerializeToString() for message in messages]
        if chance.random() < 0.3:
            index = chance.randrange(len(raw))
            raw[index] = corrupt(raw[index], chance)
        if chance.random() < 0.05:
            raw.insert(chance.randrange(len(raw) + 1), chance.choice(raw))
        return await self.feed(raw)


def mutate(message, chance):
    """Change one field, at any depth, to a value that is likely to hurt."""
    present = [field for field, _ in message.ListFields()]
    field = chance.choice(
        present if present and chance.random() < 0.8 else message.DESCRIPTOR.fields
    )
    repeated = hasattr(value := getattr(message, field.name), "extend")
    if chance.random() < 0.08:
        message.ClearField(field.name)
    elif field.type == Field.TYPE_MESSAGE:
        if repeated and value and chance.random() < 0.1:
            value.extend([value[0]] * chance.choice([1, 2, 300]))
        else:
            mutate((chance.choice(value) if value else value.add()) if repeated else value, chance)
    elif not repeated:
        setattr(message, field.name, _scalar(field, value, chance))
    elif value and chance.random() < 0.6:
        value[chance.randrange(len(value))] = _scalar(field, value[0], chance)
    else:
        value.extend([_scalar(field, 0, chance)] * chance.choice([1, 2, 100]))


def corrupt(raw, chance):
    data = bytearray(raw)
    for _ in range(chance.randint(1, 4)):
        at, size = chance.randrange(len(data) + 1), chance.choice([1, 1, 4, 8])
        data[at : at + size] = chance.choice([chance.randbytes(size), b"\xff" * size, b""])
    return bytes(data)


def _scalar(field, old, chance):
    if field.type == Field.TYPE_BYTES:
        return chance.choice([chance.randbytes(len(old)), corrupt(old, chance)])
    choices = {
        Field.TYPE_STRING: TEXT,
        Field.TYPE_DOUBLE: REAL,
        Field.TYPE_BOOL: [not old],
        Field.TYPE_ENUM: range(-1, 15),
        Field.TYPE_UINT32: [number for number in WHOLE if number < 2**32],
    }
    return chance.choice(choices.get(field.type, WHOLE))
