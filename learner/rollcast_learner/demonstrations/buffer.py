"""The buffer of an algorithm that learns from demonstrations alone."""

from collections.abc import Callable, Iterator

from rollcast_common.data.unrolls import Unroll
from rollcast_learner.buffers.base import Buffer, BufferSetup
from rollcast_learner.core import collectives
from rollcast_learner.core.batch import Batch
from rollcast_learner.demonstrations.pool import DemonstrationPool


class DemonstrationBuffer(Buffer):
    """Yields one batch of demonstrations for each update, whatever any actor has sent."""

    def __init__(
        self,
        setup: BufferSetup,
        pool: DemonstrationPool,
        batch_size: int,
        held_out_metrics: Callable[[], dict[str, float]],
    ) -> None:
        super().__init__(setup)
        self._pool, self._batch_size, self._held_out_metrics = pool, batch_size, held_out_metrics
        self.steps_drawn = 0
        """The number of steps in the latest batch."""

    def add(self, unrolls: list[Unroll], version: int) -> None:
        pass

    def sample(self) -> Iterator[Batch]:
        batch = self._pool.draw(self._batch_size)
        self.steps_drawn = int(batch.valid.sum())
        collectives.set_rank_weight(self.steps_drawn)
        yield batch

    def diagnostics(self) -> dict[str, float]:
        return self._held_out_metrics()
