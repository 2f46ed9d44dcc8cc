"""gRPC's standard services, so served that nothing of a stranger's is ever read."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from rollcast_common.wire import channel

_SERVING = health_pb2.HealthCheckResponse(status="SERVING").SerializeToString()


def add_health(server: grpc.aio.Server) -> None:
    """It needs no token. The library's own servicer would read a request of any size.

    `Watch` is left out, since it would let a stranger keep a connection for good.
    """

    async def check(*_: object) -> bytes:
        return bytes(_SERVING)

    handlers: Any = {"Check": grpc.stream_unary_rpc_method_handler(check)}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(health.SERVICE_NAME, handlers)]
    )


def add_reflection(server: grpc.aio.Server, let_in: Callable[[Any], Awaitable[object]]) -> None:
    names = (channel.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME)
    servicer = reflection.aio.ReflectionServicer(names)

    class Guarded:
        async def ServerReflectionInfo(self, requests: Any, context: Any) -> AsyncIterator[Any]:
            await let_in(context)
            async for response in servicer.ServerReflectionInfo(requests, context):
                yield response

    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(Guarded(), server)
