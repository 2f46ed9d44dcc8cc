"""An actor learns why its stream ended, although it was still sending."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest

from rollcast_actor.runtime.options import ActorOptions
from rollcast_actor.transport.endpoint import Endpoint
from rollcast_actor.transport.stream import Disconnected, GrpcStream
from rollcast_common.errors import FinalError, UsageError
from rollcast_common.wire import channel


@pytest.mark.parametrize("replies", [[], [b"first", b"last"]], ids=["silent", "replying"])
@pytest.mark.parametrize(
    ("code", "error", "words"),
    [
        (grpc.StatusCode.UNAUTHENTICATED, UsageError, "refused this actor. The reason."),
        (grpc.StatusCode.INVALID_ARGUMENT, FinalError, "rejected a message: The reason."),
        (grpc.StatusCode.UNIMPLEMENTED, UsageError, "is not a Rollcast learner"),
        (grpc.StatusCode.OK, Disconnected, "the learner ended the stream"),
    ],
)
def test_a_write_that_meets_the_end_hides_no_message_and_no_status(replies, code, error, words):
    ended = threading.Semaphore(0)

    def end_early(_, context):
        context.add_callback(ended.release)
        context.set_code(code)
        context.set_details("The reason.")
        yield from replies

    def send_and_receive(stream, received):
        while not ended.acquire(timeout=0.002):
            stream.send(b"a step")
        for _ in range(3):
            stream.send(b"a step")
        while True:
            received += stream.receive(None)

    methods = {channel.METHOD: grpc.stream_stream_rpc_method_handler(end_early)}
    handler = grpc.method_handlers_generic_handler(channel.SERVICE, methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        for _ in range(50):  # The write and the status race.
            received = []
            stream = GrpcStream(Endpoint(address, ActorOptions(address)))
            with closing(stream), pytest.raises(error, match=words):
                send_and_receive(stream, received)
            assert received == replies
    finally:
        server.stop(None).wait()
