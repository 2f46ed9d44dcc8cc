"""The run's history on disk: `metrics.jsonl`, the CSV files and TensorBoard."""

import json
from pathlib import Path
from typing import BinaryIO

from tensorboardX import SummaryWriter

from rollcast_common.steps import Episodes
from rollcast_learner.checkpoints.directory import (
    EPISODES_FILE,
    EVALUATIONS_FILE,
    METRICS_FILE,
    TENSORBOARD,
)
from rollcast_learner.reporting.metrics import read_metrics
from rollcast_learner.reporting.stats import Stats

_HEADERS = {
    METRICS_FILE: b"",
    EPISODES_FILE: b"episode,steps,seconds,return,length,actor,policy\n",
    EVALUATIONS_FILE: b"steps,seconds,mean_return,standard_error,episodes,policy\n",
}


class Records:
    """Opens the files as they were at a checkpoint, so that a resumed run counts nothing twice."""

    def __init__(self, run_dir: Path, stats: Stats, sizes: dict[str, int]) -> None:
        self._stats = stats
        self._files = {name: _open_at(run_dir / name, sizes.get(name, 0)) for name in _HEADERS}
        for name, file in self._files.items():
            if not file.tell():
                file.write(_HEADERS[name])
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
        self._files[EPISODES_FILE].write("".join(lines).encode())

    def write_evaluation(self, steps: int, seconds: float, episodes: int, policy: str) -> None:
        """The stats' latest, at the steps and time at which its policy was frozen."""
        mean, error = (
            "" if v is None else repr(v)
            for v in (self._stats.eval_return, self._stats.eval_standard_error)
        )
        self._files[EVALUATIONS_FILE].write(
            f"{steps},{seconds:.2f},{mean},{error},{episodes},{policy}\n".encode()
        )
        self.flush()

    def write_metrics(self) -> None:
        values = {metric.name: value for metric, value in read_metrics(self._stats)}
        self._files[METRICS_FILE].write(json.dumps(values).encode() + b"\n")
        for name, value in values.items():
            if value is not None:
                self._tensorboard.add_scalar(name, value, self._stats.steps)
        self.flush()

    def flush(self) -> dict[str, int]:
        """Returns the size of each file, for a checkpoint to keep."""
        for file in self._files.values():
            file.flush()
        return {name: file.tell() for name, file in self._files.items()}

    def close(self) -> None:
        for file in self._files.values():
            file.close()
        self._tensorboard.close()


def _open_at(path: Path, size: int) -> BinaryIO:
    file = path.open("ab")
    file.seek(file.truncate(min(size, file.tell())))
    return file
