"""The run's history on disk: `metrics.jsonl`, `episodes.csv` and TensorBoard."""

import json
from pathlib import Path
from typing import BinaryIO

from tensorboardX import SummaryWriter

from rollcast_common.steps import Episodes
from rollcast_learner.checkpoints.directory import EPISODES_FILE, METRICS_FILE, TENSORBOARD
from rollcast_learner.reporting.metrics import read_metrics
from rollcast_learner.reporting.stats import Stats

_EPISODES_HEADER = b"episode,steps,seconds,return,length,actor,policy\n"


class Records:
    """Opens the files as they were at a checkpoint, so that a resumed run counts nothing twice."""

    def __init__(self, run_dir: Path, stats: Stats, sizes: dict[str, int]) -> None:
        self._stats = stats
        self._metrics = _open_at(run_dir / METRICS_FILE, sizes.get(METRICS_FILE, 0))
        self._episodes = _open_at(run_dir / EPISODES_FILE, sizes.get(EPISODES_FILE, 0))
        if not self._episodes.tell():
            self._episodes.write(_EPISODES_HEADER)
        # An absolute path, since the writer takes anything before a colon for a URL's scheme.
        self._tensorboard = SummaryWriter(
            str(run_dir.resolve() / TENSORBOARD), purge_step=stats.steps + 1, flush_secs=10
        )

    def write_episodes(self, episodes: Episodes, actor: int, policy: str) -> None:
        """Call it before the episodes are added to the stats."""
        stats = self._stats
        when, who = f"{stats.steps},{stats.seconds:.2f}", f"{actor},{policy}"
        rows = enumerate(zip(episodes.returns, episodes.lengths, strict=True), stats.episodes + 1)
        lines = [
            f"{number},{when},{earned!r},{length},{who}\n" for number, (earned, length) in rows
        ]
        self._episodes.write("".join(lines).encode())

    def write_metrics(self) -> None:
        values = {metric.name: value for metric, value in read_metrics(self._stats)}
        self._metrics.write(json.dumps(values).encode() + b"\n")
        for name, value in values.items():
            if value is not None:
                self._tensorboard.add_scalar(name, value, self._stats.steps)
        self.flush()

    def flush(self) -> dict[str, int]:
        """Returns the size of each file, for a checkpoint to keep."""
        self._metrics.flush()
        self._episodes.flush()
        return {METRICS_FILE: self._metrics.tell(), EPISODES_FILE: self._episodes.tell()}

    def close(self) -> None:
        self._metrics.close()
        self._episodes.close()
        self._tensorboard.close()


def _open_at(path: Path, size: int) -> BinaryIO:
    file = path.open("ab")
    file.seek(file.truncate(min(size, file.tell())))
    return file
