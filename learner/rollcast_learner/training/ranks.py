"""The learners of one run, and how they exchange data. Nothing is pickled."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import safetensors.numpy
import torch
import torch.distributed as dist
from torch import nn

from rollcast_common.data.spaces import Arrays, Spaces
from rollcast_common.errors import RollcastError
from rollcast_learner.core import collectives
from rollcast_learner.core.component import join_segments, split_segments
from rollcast_learner.storage.format import Checkpoint, PolicyState

# Most messages fit into one collective of this size, with their length.
_USUAL_BYTES = 2048
_LENGTH_BYTES = 8


@dataclass(frozen=True)
class RankGroup:
    """This learner's place among all. Every rank must make the same calls in the same order."""

    rank: int = 0
    size: int = 1

    @property
    def is_leader(self) -> bool:
        """True on rank 0, which keeps the run directory and decides for all."""
        return self.rank == 0

    def all_gather(self, value: Any) -> list[Any]:
        """Returns each rank's value. Values travel as JSON."""
        if self.size == 1:
            return [value]
        return [json.loads(text) for text in self._all_gather_bytes(json.dumps(value).encode())]

    def broadcast(self, value: Any) -> Any:
        """Returns the leader's value."""
        return self.all_gather(value)[0]

    def broadcast_module(self, module: nn.Module) -> None:
        """Overwrites the module's state with the leader's."""
        with collectives.detect_lost_rank():
            for tensor in module.state_dict().values() if self.size > 1 else ():
                dist.broadcast(copy := tensor.to("cpu", copy=True).contiguous(), 0)
                tensor.copy_(copy)

    def broadcast_checkpoint(self, checkpoint: Checkpoint | None) -> Checkpoint | None:
        """Returns the leader's checkpoint. The others pass None, as they have no run directory."""
        if self.size == 1:
            return checkpoint
        own = checkpoint.policies if checkpoint else {}
        listed = {name: (s.spaces.to_json(), s.updates, len(s.data)) for name, s in own.items()}
        outline = self.broadcast(checkpoint and (checkpoint.config, checkpoint.run, listed))
        if outline is None:
            return None
        config, run, listed = outline
        policies = {}
        for name, (spaces, updates, shards) in listed.items():
            if checkpoint:
                self._send_state(own[name])
            else:
                tensors, *data = (self.receive_arrays(0) for _ in range(1 + shards))
                policies[name] = PolicyState(Spaces.from_json(spaces), updates, tensors, data)
        return checkpoint or Checkpoint(config, run, policies)

    def send_arrays(self, arrays: Arrays, target: int) -> None:
        """Sends a segment at a time, since a message takes three times its size in memory."""
        rest, segments = split_segments(arrays)
        with collectives.detect_lost_rank():
            for part in (rest, *(join_segments({name: each}) for name, each in segments.items())):
                content = safetensors.numpy.save(part)
                dist.send(torch.tensor(len(content)), target)
                dist.send(_as_tensor(content), target)
            dist.send(torch.tensor(0), target)

    def receive_arrays(self, source: int) -> Arrays:
        arrays: Arrays = {}
        with collectives.detect_lost_rank():
            dist.recv(size := torch.tensor(0), source)
            while size:
                dist.recv(received := torch.empty(int(size), dtype=torch.uint8), source)
                arrays |= safetensors.numpy.load(received.numpy().tobytes())
                dist.recv(size, source)
        return arrays

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """Raises on all ranks if the block raises on any."""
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

    def _send_state(self, state: PolicyState) -> None:
        """With as many ranks as before, each needs only the segments that it saved itself."""
        for target in range(1, self.size):
            self.send_arrays(state.tensors, target)
            for rank, shard in enumerate(state.data):
                needed = rank == target or len(state.data) != self.size
                self.send_arrays(shard if needed else split_segments(shard)[0], target)

    def _all_gather_bytes(self, content: bytes) -> list[bytes]:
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


def _as_tensor(content: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
