"""Many lightweight actors in one process, each with a connection of its own. For scale.py.

    python crowd.py ADDRESS ACTORS central|local SECONDS [socket]

They speak the real protocol, and answer at once with CartPole-sized data that is made beforehand.
With `socket` they offer the Unix socket that actors on the learner's machine use, and without it
they stay on gRPC, as those on other machines do.
It prints `idle` when all are connected, and goes on when a line arrives on stdin.
"""

import asyncio
import gc
import json
import sys
import time
from typing import Any

import grpc
import numpy as np

from rollcast_common.data.spaces import Leaf, LeafKind, Spaces
from rollcast_common.data.steps import MID, Step
from rollcast_common.data.unrolls import Unroll
from rollcast_common.process.machine import allow_open_files
from rollcast_common.wire import channel, codec, handshake_codec, local_socket
from rollcast_common.wire.handshake import Assignment
from rollcast_learner.serving.rpc.local_link import LocalLink
from rollcast_proto.v1 import rollcast_pb2 as pb

ENVS = 16
WARM_UP_SECONDS = 5
SPACES = Spaces(
    (Leaf("observation", np.dtype("f4"), (4,), LeafKind.BOX, (-9.0,), (9.0,)),),
    (Leaf("action", np.dtype("i8"), (), LeafKind.DISCRETE, (0.0,), (1.0,)),),
)


class LightActor:
    def __init__(self, address: str, local: bool, offers_socket: bool) -> None:
        self._channel = grpc.aio.insecure_channel(address, channel.CLIENT_OPTIONS)
        port = channel.split_address(address)[1]
        self._listening = local_socket.listen(port) if offers_socket else None
        offer = [(local_socket.METADATA_KEY, self._listening[1])] if self._listening else []
        method = self._channel.stream_stream(f"/{channel.SERVICE}/{channel.METHOD}")
        self._call = self._grpc_call = method(metadata=offer)
        self._local = local
        self.answers: list[tuple[float, float]] = []
        """When each answer came, and how long after the last message."""
        self.steps_each = ENVS

    async def join(self) -> Assignment:
        request = pb.ConnectRequest(hello=pb.Hello(protocol_version=1, envs=ENVS, env="Load-v0"))
        handshake_codec.encode_spaces(request.declarations.add(can_run_onnx=self._local), SPACES)
        if not self._local:
            request.groups.add(slots=ENVS)
        await self._call.write(request.SerializeToString())
        if self._listening:
            await self._call.read()
            connection = local_socket.accept(self._listening[0])
            assert connection
            self._call = LocalLink(*await asyncio.open_connection(sock=connection))
        while not (response := await self._read()).assignments:
            pass
        return handshake_codec.decode_assignment(response.assignments[0], SPACES)

    async def send_steps(self, message: bytes) -> None:
        while True:
            began = time.monotonic()
            await self._call.write(message)
            await self._call.read()
            self.answers.append((now := time.monotonic(), now - began))

    async def send_unrolls(self, assignment: Assignment, unroll: Unroll) -> None:
        self.steps_each, request = ENVS * assignment.unroll_length, pb.ConnectRequest()
        codec.encode_unroll(request.unrolls.add(), unroll)
        await self._call.write(pb.ConnectRequest(groups=[{"slots": ENVS}]).SerializeToString())
        while True:
            began, response = time.monotonic(), await self._read()
            for weights in response.weights:
                versions = np.full_like(unroll.version, weights.version)
                request.unrolls[0].version.data = versions.tobytes()
            for _ in response.credits:
                self.answers.append((now := time.monotonic(), now - began))
                await self._call.write(request.SerializeToString())

    async def _read(self) -> pb.ConnectResponse:
        return pb.ConnectResponse.FromString(await self._call.read())


async def main(address: str, count: int, local: bool, seconds: float, socket: bool) -> Any:
    actors, chance = [], np.random.default_rng(0)
    for first in range(0, count, 50):
        actors += [LightActor(address, local, socket) for _ in range(min(50, count - first))]
        assignment, *_ = await asyncio.gather(*(actor.join() for actor in actors[first:]))
    print("idle", flush=True)
    await asyncio.to_thread(sys.stdin.readline)

    unroll = Unroll.zeros(assignment.contract, assignment.unroll_length, ENVS)
    seen = unroll.observation["observation"]
    seen[:], unroll.kind[:], unroll.reward[:] = chance.standard_normal(seen.shape), MID, 1
    request = pb.ConnectRequest()
    step = Step({"observation": seen[0]}, unroll.reward[0], unroll.kind[0])
    codec.encode_step(request.steps.add(), step)
    message, start = request.SerializeToString(), time.monotonic() + WARM_UP_SECONDS
    tasks = [
        asyncio.create_task(a.send_unrolls(assignment, unroll) if local else a.send_steps(message))
        for a in actors
    ]
    timeout = WARM_UP_SECONDS + seconds
    failed, _ = await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_EXCEPTION)
    for task in failed:
        task.result()
    timed = [[wait for at, wait in a.answers if start <= at < start + seconds] for a in actors]
    counts, waits = np.array([*map(len, timed)]), np.concatenate(timed)
    return {
        "messages_per_second": counts.sum() / seconds,
        "steps_per_second": counts.sum() * actors[0].steps_each / seconds,
        "least_share": counts.min() / counts.mean(),
        "p50": np.percentile(waits, 50),
        "p99": np.percentile(waits, 99),
    }


if __name__ == "__main__":
    allow_open_files(8192)
    gc.disable()  # Its pauses would count as the learner's.
    address, count, mode, seconds, *socket = sys.argv[1:]
    result = asyncio.run(main(address, int(count), mode == "local", float(seconds), bool(socket)))
    print(json.dumps(result), flush=True)
