"""An actor written from the .proto alone, with none of Rollcast's own client code."""

import json
import queue

import grpc
import numpy as np

from rollcast_proto.v1 import rollcast_pb2 as pb

CODES = {
    "float32": pb.D_TYPE_FLOAT32,
    "uint8": pb.D_TYPE_UINT8,
    "int32": pb.D_TYPE_INT32,
    "bool": pb.D_TYPE_BOOL,
}


def tensor(values, dtype):
    array = np.asarray(values, dtype)
    return pb.Tensor(dtype=CODES[dtype], shape=array.shape, data=array.tobytes())


def declaration(size=1, **more):
    observation = pb.TensorSpec(name="observation", dtype=pb.D_TYPE_FLOAT32, shape=[size])
    action = pb.TensorSpec(name="action", dtype=pb.D_TYPE_INT32)
    return pb.Declaration(
        observation=[pb.Leaf(spec=observation, kind=pb.LEAF_KIND_BOX, low=[-1], high=[1])],
        action=[pb.Leaf(spec=action, kind=pb.LEAF_KIND_DISCRETE, low=[1], high=[3])],
        **more,
    )


def step(kinds, observation=None, reward=None, group=0, **more):
    rows = len(kinds)
    return pb.Step(
        group=group,
        observation=[
            tensor(np.zeros((rows, 1)) if observation is None else observation, "float32")
        ],
        reward=tensor(np.zeros(rows) if reward is None else reward, "float32"),
        kind=tensor(kinds, "uint8"),
        **more,
    )


def open_channel(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


def authorization(token):
    return [("authorization", f"Bearer {token}")] if token else None


def status_of(address, token=None):
    """Returns the status of the learner, or of the rank, at this address."""
    with open_channel(address) as channel:
        call = channel.unary_unary("/rollcast.v1.LearnerService/Status")
        reply = call(b"", metadata=authorization(token), timeout=60, wait_for_ready=True)
    return json.loads(pb.StatusResponse.FromString(reply).json)


class WireActor:
    def __init__(self, address, token=None):
        self._channel = open_channel(address)
        self._requests = queue.SimpleQueue()
        connect = self._channel.stream_stream(
            "/rollcast.v1.LearnerService/Connect",
            response_deserializer=pb.ConnectResponse.FromString,
        )
        metadata = authorization(token)
        self._responses = connect(iter(self._requests.get, None), metadata=metadata, timeout=120)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._requests.put(None)
        self._channel.close()

    def send(self, raw=None, **parts):
        self._requests.put(pb.ConnectRequest(**parts).SerializeToString() if raw is None else raw)

    def receive(self, part):
        """Returns the next response that has this part."""
        return next(
            r for r in self._responses if part in {field.name for field, _ in r.ListFields()}
        )

    def join(self, slots=2, **declared):
        hello = pb.Hello(protocol_version=1, name="wire", envs=slots)
        self.send(
            hello=hello, declarations=[declaration(**declared)], groups=[pb.Group(slots=slots)]
        )

    def act(self, message):
        self.send(steps=[message])
        return np.frombuffer(self.receive("actions").actions[0].action[0].data, "<i4")

    def error(self):
        """Returns the status with which the learner ends the stream."""
        try:
            for _ in self._responses:
                pass
        except grpc.RpcError as error:
            return error.code().name, error.details()
        raise AssertionError("the stream ended well")
