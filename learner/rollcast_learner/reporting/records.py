"""Writes the run's records: `metrics.jsonl`, the CSV files and TensorBoard's events."""

import json
import logging
import math
import struct
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c

from rollcast_common.data.steps import Episodes
from rollcast_common.envs.spec import DEFAULT_POLICY
from rollcast_common.logs import LogThrottle, log
from rollcast_learner.core.run_files import (
    COLUMNS,
    EPISODE_METRICS_FILE,
    EPISODES_FILE,
    EVALUATIONS_FILE,
    METRICS_FILE,
    ROWS_IN_FULL,
    TENSORBOARD,
)
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.appender import Appender
from rollcast_learner.reporting.metrics import flat_metrics

_HEADERS = {METRICS_FILE: b""} | {
    name: f"{','.join(titles)}\n".encode() for name, titles in COLUMNS.items()
}

# With `thin`, a long record gains a fixed amount each time that the run doubles in length.
_ROWS_PER_DOUBLING = 100_000
_REPORT_BYTES_IN_FULL = 32 << 20
_REPORTS_PER_DOUBLING = 2_000
_UPDATES_IN_FULL = 256
_GOLDEN_RATIO_64 = 0x9E3779B97F4A7C15


class RecordWriter:
    """Cuts the files back to their `sizes` at a checkpoint, so that a resume repeats no row."""

    def __init__(
        self, run_dir: Path, stats: RunStats, sizes: dict[str, int], start: int, thin: bool = True
    ) -> None:
        """With `thin`, a very long run records a sample of its episodes and reports."""
        self._thin = thin
        self._logged_thinning = False
        self._last_report_seconds = -math.inf
        self._metric_names: set[str] = set()
        self._stats = stats
        self._throttle = LogThrottle()
        self._files = {name: Appender(run_dir / name, sizes.get(name, 0)) for name in _HEADERS}
        for name, file in self._files.items():
            if not file.size:
                file.write(_HEADERS[name])
        self._tensorboard = _EventFile(run_dir / TENSORBOARD, start, stats.training.steps + 1)

    def write_episodes(self, episodes: Episodes, actor: int, policy: str) -> None:
        """Writes a row for each episode. Call it before they are added to the stats."""
        stats, training = self._stats, self._stats.training
        when, who = f"{training.steps},{training.seconds:.2f}", f"{actor},{_csv_cell(policy)}"
        ended = zip(episodes.returns, episodes.lengths, strict=True)
        rows = list(enumerate(ended, stats.episodes.count + 1))
        lines = [
            f"{number},{when},{earned!r},{length},{who}\n"
            for number, (earned, length) in rows
            if not self._thin or _is_sampled(number)
        ]
        if len(lines) < len(episodes.returns) and not self._logged_thinning:
            self._logged_thinning = True
            log.info(
                f"Past {ROWS_IN_FULL:,} episodes, {EPISODES_FILE} holds an even sample of them. "
                "The metrics count them all."
            )
        self._files[EPISODES_FILE].write("".join(lines).encode())
        for number, (earned, length) in rows if log.isEnabledFor(logging.DEBUG) else ():
            log.debug("Episode %d: return %g, length %d, actor %d.", number, earned, length, actor)

    def write_episode_metric(self, name: str, values: list[float]) -> None:
        """Writes one of the user's metrics. Call it before the episodes are added to the stats."""
        text, rows = _csv_cell(name), enumerate(values, self._stats.episodes.count + 1)
        self._metric_names.add(name)
        lines = [
            f"{number},{text},{value!r}\n"
            for number, value in rows
            if not math.isnan(value)
            and (not self._thin or _is_sampled(number, len(self._metric_names)))
        ]
        self._files[EPISODE_METRICS_FILE].write("".join(lines).encode())

    def write_evaluation(self, steps: int, seconds: float, episodes: int) -> None:
        """Writes the latest evaluation, under the step and time at which its weights were taken."""
        latest, policies = self._stats.evaluation, self._stats.training.named_policies
        mean, error = ("" if v is None else v for v in (latest.mean_return, latest.standard_error))
        when = f"{steps},{seconds:.2f}"
        lines = [f"{when},{mean},{error},{episodes},{'' if policies else DEFAULT_POLICY}\n"]
        lines += [
            f"{when},{policy.eval_return!r},,{episodes},{_csv_cell(name)}\n"
            for name, policy in policies.items()
            if policy.eval_return is not None
        ]
        self._files[EVALUATIONS_FILE].write("".join(lines).encode())
        self.flush()

    def write_metrics(self, scheduled: bool = False) -> None:
        """A `scheduled` report, unlike a run's last, is left out if the record is being thinned."""
        seconds = self._stats.training.seconds
        if (
            scheduled
            and self._thin
            and self._files[METRICS_FILE].size > _REPORT_BYTES_IN_FULL
            and seconds < self._last_report_seconds * 2 ** (1 / _REPORTS_PER_DOUBLING)
        ):
            self.flush()
            return
        self._last_report_seconds = seconds
        values = flat_metrics(self._stats)
        self._stats.traffic.inference_seconds.mark()
        self._stats.traffic.inference_batch_rows.mark()
        self._files[METRICS_FILE].write(json.dumps(values).encode() + b"\n")
        self._tensorboard.add_scalars(values, self._stats.training.steps)
        self.flush()

    def write_update(self) -> None:
        """Adds a line to `metrics.jsonl` alone, between two reports."""
        self._files[METRICS_FILE].write(json.dumps(flat_metrics(self._stats)).encode() + b"\n")

    def flush(self) -> dict[str, int]:
        """Returns the size of each file, for a checkpoint to keep."""
        for file in (*self._files.values(), self._tensorboard):
            file.flush()
            if error := file.error:
                self._throttle.warn(
                    error.errno,
                    f"Could not write {file.path}: {error.strerror}. Records wait in memory.",
                )
        return {name: file.size for name, file in self._files.items()}

    def close(self) -> None:
        for file in (*self._files.values(), self._tensorboard):
            file.close()


def is_recorded(update: int) -> bool:
    """True for each of a run's first updates, and then for half as many in each doubling."""
    return not update % (1 << ((update - 1) // _UPDATES_IN_FULL).bit_length())


def _is_sampled(episode: int, rows_each: int = 1) -> bool:
    """True if this episode is recorded, in a file that has `rows_each` rows for an episode.

    The choice depends on nothing but the number, so it is unbiased, and an episode that is
    chosen for a file with more rows is also in one with fewer.
    """
    if (rows := episode * rows_each) <= ROWS_IN_FULL:
        return True
    share = _ROWS_PER_DOUBLING / (rows * math.log(2))
    # Multiples of the golden ratio fill the unit interval evenly, and follow no short cycle.
    return episode * _GOLDEN_RATIO_64 % 2**64 < share * 2**64


def escape_formula(text: str) -> str:
    """Keeps a spreadsheet from reading a cell that begins with a sign as a formula."""
    return "'" * text.startswith(("=", "+", "-", "@")) + text


def unescape_formula(cell: str) -> str:
    return cell[1:] if escape_formula(cell[1:]) == cell != cell[1:] else cell


def _csv_cell(name: str) -> str:
    text = escape_formula(name).replace('"', '""')
    return text if name.isidentifier() else f'"{text}"'


class _EventFile(Appender):
    """Writes TensorBoard's scalars. On a full disk, tensorboardX's own writer would block."""

    def __init__(self, folder: Path, start: int, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        super().__init__(folder / f"events.out.tfevents.{int(time.time())}.start-{start:06d}")
        self._add(Event(file_version="brain.Event:2"))
        # This event hides what earlier starts wrote from this step on.
        self._add(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def add_scalars(self, values: Mapping[str, float | None], step: int) -> None:
        event = Event(step=step)
        for name, value in values.items():
            if value is not None:
                event.summary.value.add(tag=name, simple_value=value)
        self._add(event)

    def _add(self, event: Event) -> None:
        event.wall_time = time.time()
        data = event.SerializeToString()
        parts = (struct.pack("<Q", len(data)), data)
        self.write(b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts))
