"""This learner's place among those that torchrun started, and how they exchange plain data."""

import dataclasses
import json
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import safetensors.numpy
import torch
import torch.distributed as dist
from torch import nn

from rollcast_common.data.spaces import Arrays
from rollcast_common.errors import RollcastError, UsageError
from rollcast_common.wire import channel
from rollcast_learner.app.config.launch import Launch
from rollcast_learner.app.config.root import Config
from rollcast_learner.core import collectives
from rollcast_learner.training import hardware

# Most messages fit into one collective of this size, with their length.
_USUAL_BYTES = 2048
_LENGTH_BYTES = 8
_SILENCE_SECONDS = 600
# Settings that describe a machine. All others are the leader's.
_OWN_SETTINGS = ("host", "port", "advertise", "device", "threads", "tls", "ship")


@dataclass(frozen=True)
class RankGroup:
    """Every rank must make the same calls in the same order. Nothing is pickled."""

    rank: int = 0
    size: int = 1

    @property
    def is_leader(self) -> bool:
        """Rank 0 keeps the run directory, and decides for all."""
        return self.rank == 0

    def all_gather(self, value: Any) -> list[Any]:
        """Each rank's value, by way of JSON."""
        if self.size == 1:
            return [value]
        return [json.loads(text) for text in self._gather(json.dumps(value).encode())]

    def broadcast(self, value: Any) -> Any:
        """The leader's value."""
        return self.all_gather(value if self.is_leader else None)[0]

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """If the block raises on any rank, it does on all."""
        try:
            yield
        except collectives.LostRankError:
            raise
        except Exception as error:
            self.all_gather(str(error) or repr(error))
            raise
        for rank, failure in enumerate(self.all_gather(None)):
            if failure:
                raise RollcastError(f"On rank {rank}: {failure}")

    def send_arrays(self, arrays: Arrays, source: int, target: int) -> Arrays:
        """What `source` gives, on `target`. Only those two call it."""
        content = safetensors.numpy.save(arrays) if self.rank == source else b""
        size = torch.tensor(len(content))
        with collectives.detect_lost_rank():
            if self.rank == source:
                dist.send(size, target)
                dist.send(_as_tensor(content), target)
                return arrays
            dist.recv(size, source)
            dist.recv(received := torch.empty(int(size), dtype=torch.uint8), source)
        return safetensors.numpy.load(received.numpy().tobytes())

    def broadcast_module(self, module: nn.Module) -> None:
        with collectives.detect_lost_rank():
            for tensor in module.state_dict().values() if self.size > 1 else ():
                dist.broadcast(copy := tensor.to("cpu", copy=True).contiguous(), 0)
                tensor.copy_(copy)

    def _gather(self, content: bytes) -> list[bytes]:
        def gather(part: bytes, size: int) -> list[bytes]:
            parts = [torch.empty(size, dtype=torch.uint8) for _ in range(self.size)]
            with collectives.detect_lost_rank():
                dist.all_gather(parts, _as_tensor(part.ljust(size)))
            return [part.numpy().tobytes() for part in parts]

        framed = (len(content) + _LENGTH_BYTES).to_bytes(_LENGTH_BYTES) + content
        heads = gather(framed[:_USUAL_BYTES], _USUAL_BYTES)
        ends = [int.from_bytes(head[:_LENGTH_BYTES]) for head in heads]
        wholes = gather(framed, max(ends)) if max(ends) > _USUAL_BYTES else heads
        return [whole[_LENGTH_BYTES:end] for whole, end in zip(wholes, ends, strict=True)]


SINGLE_RANK = RankGroup()


def started_among_others() -> bool:
    return _variable("WORLD_SIZE", 1) > 1


@contextmanager
def joining(launch: Launch) -> Iterator[tuple[RankGroup, Launch]]:
    """Join the others, if there are any. The launch that comes back has the leader's config."""
    if not started_among_others():
        yield SINGLE_RANK, launch
        return
    ranks = RankGroup(_variable("RANK"), _variable("WORLD_SIZE"))
    config = _for_this_process(launch)
    device = hardware.choose_device(config.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # At the start, the leader may be waiting for another learner's lease to run out.
    patience = timedelta(seconds=_SILENCE_SECONDS + 2 * config.storage.lease_seconds)
    _open_group(ranks, "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", patience)
    try:
        if len(set(kinds := ranks.all_gather(device.type))) > 1:
            raise UsageError(f"All ranks need the same kind of --device, and they have {kinds}.")
        given = ranks.broadcast(config.model_dump(mode="json", exclude_unset=True))
        own = {key: getattr(config, key) for key in _OWN_SETTINGS}
        config = config if ranks.is_leader else Config.model_validate(given).model_copy(update=own)
        with collectives.distributed(device):
            yield ranks, dataclasses.replace(launch, config=config)
    finally:
        dist.destroy_process_group()


def _for_this_process(launch: Launch) -> Config:
    """The ranks on one machine have one command line, so each takes the next port and GPU."""
    config, place = launch.config, _variable("LOCAL_RANK", 0)
    if config.sync:
        raise UsageError("--sync takes one learner. Start it without torchrun.")
    if not (launch.token or channel.is_loopback(config.host)):
        raise UsageError("Off loopback, several learners need the same --token or ROLLCAST_TOKEN.")
    if ":" in config.device and _variable("LOCAL_WORLD_SIZE", 1) > 1:
        raise UsageError("Each rank needs a GPU of its own, so give --device cuda, with no number.")
    port = channel.DEFAULT_PORT if config.port is None else config.port
    own: dict[str, Any] = {"port": port and port + place}
    if config.advertise and port:
        host, first = channel.split_address(channel.parse_address(config.advertise, port))
        own["advertise"] = channel.join_address(host, first + place)
    if ":" not in config.device and hardware.choose_device(config.device).type == "cuda":
        own["device"] = f"cuda:{place}"
    return config.model_copy(update=own)


def _open_group(ranks: RankGroup, backend: str, timeout: timedelta) -> None:
    """torch listens on every interface, unless it is told not to."""
    host, port, store = os.environ.get("MASTER_ADDR"), _variable("MASTER_PORT"), None
    if not host:
        raise UsageError("WORLD_SIZE is set, but not MASTER_ADDR. Start the ranks with torchrun.")
    if channel.is_loopback(host):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
            store = _loopback_store(ranks, host, port)
    with collectives.detect_lost_rank():
        dist.init_process_group(
            backend, store=store, rank=ranks.rank, world_size=ranks.size, timeout=timeout
        )


def _loopback_store(ranks: RankGroup, host: str, port: int) -> Any:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        bound = (
            socket.create_server((host, port), family=family).detach() if ranks.is_leader else None
        )
    except OSError as error:
        raise UsageError(f"Cannot listen on MASTER_PORT {port}: {error.strerror}.") from None
    with collectives.detect_lost_rank():
        return dist.TCPStore(  # type: ignore[attr-defined]
            host, port, ranks.size, ranks.is_leader, master_listen_fd=bound
        )


def _variable(name: str, default: int | None = None) -> int:
    text = os.environ.get(name, "")
    if text.isdecimal():
        return int(text)
    if text or default is None:
        raise UsageError(f"{name} should be a whole number. Start the ranks with torchrun.")
    return default


def _as_tensor(content: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
