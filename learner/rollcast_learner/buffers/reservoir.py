"""A uniform sample of all the transitions that a run has collected (Vitter, 1985)."""

import numpy as np
import torch

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Arrays, Spec
from rollcast_learner.core.batch import Batch, Rows, Tensors

_MOST_ROWS, _MOST_BYTES = 1 << 15, 64 << 20
_SEEN = "seen"


class Reservoir:
    """Keeps observations before and after, and actions. Rewards and masks are left out."""

    def __init__(self, contract: Contract, device: torch.device) -> None:
        self._contract = contract
        spaces = contract.spaces
        shapes: dict[Spec, tuple[int, ...]] = {
            leaf: (2, *leaf.seen_shape) for leaf in spaces.observation
        }
        specs = {
            **shapes,
            **{spec: (1, *spec.shape) for spec in (*spaces.action, *contract.extras)},
        }
        row_bytes = sum(np.prod(shape) * spec.dtype.itemsize for spec, shape in specs.items())
        self._capacity = int(max(1, min(_MOST_ROWS, _MOST_BYTES // row_bytes)))
        self._rows: Tensors = {
            spec.name: torch.from_numpy(np.zeros((self._capacity, *shape), spec.dtype)).to(device)
            for spec, shape in specs.items()
        }
        self._device, self._seen = device, 0

    def add(self, batch: Batch) -> None:
        times, columns = batch.valid.nonzero().cpu().unbind(1)
        numbers = self._seen + torch.arange(len(times))
        drawn = (torch.rand(len(times), dtype=torch.float64) * (numbers + 1)).long()
        places, self._seen = numbers.where(numbers < self._capacity, drawn), self._seen + len(times)
        # Of two rows that draw one place, every tensor must keep the same.
        unique, first = map(torch.from_numpy, np.unique(places.numpy(), return_index=True))
        places, kept = unique[unique < self._capacity], first[unique < self._capacity]
        rows = batch.rows.observation | batch.rows.action | batch.rows.extras
        for name, stored in self._rows.items():
            when = times[kept, None] + torch.arange(stored.shape[1])
            stored[places] = rows[name][when, columns[kept, None]]

    def draw(self, count: int) -> Batch:
        """Returns single transitions, none of which is valid while it is empty."""
        places = torch.randint(max(1, min(self._seen, self._capacity)), (count,))
        tensors = {name: stored[places].transpose(0, 1) for name, stored in self._rows.items()}
        never = torch.zeros((2, count), dtype=torch.bool, device=self._device)
        rows = Rows.from_tensors(
            tensors | {"first": never, "reward": never.float()}, self._contract
        )
        return Batch(rows, rows.reward[1:], never[1:], never[1:] | (self._seen > 0), never)

    def get_data(self, prefix: str) -> Arrays:
        held = {name: rows[: self._seen].cpu().numpy().copy() for name, rows in self._rows.items()}
        return {
            prefix + name: rows for name, rows in (held | {_SEEN: np.array([self._seen])}).items()
        }

    def set_data(self, shard: Arrays, prefix: str) -> None:
        if prefix + _SEEN in shard:
            self._seen = int(shard[prefix + _SEEN][0])
            for name, stored in self._rows.items():
                stored[: self._seen] = torch.tensor(shard[prefix + name])
