"""The default buffer, which trains on fresh unrolls once and keeps nothing."""

from collections.abc import Iterator

from rollcast_common.data.unrolls import Unroll
from rollcast_learner.buffers.base import Buffer
from rollcast_learner.core.batch import Batch


class OnPolicyBuffer(Buffer):
    _unrolls: list[Unroll]

    def add(self, unrolls: list[Unroll], version: int) -> None:
        self._unrolls = unrolls

    def sample(self) -> Iterator[Batch]:
        unrolls, self._unrolls = self._unrolls, []
        yield self.to_batch(unrolls)
