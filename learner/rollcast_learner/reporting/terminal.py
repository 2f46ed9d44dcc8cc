"""The run's log, on the screen and in `log.txt`, and the live view beneath it."""

import logging
import sys
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from rollcast_common.errors import redaction
from rollcast_common.logs import log
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.appender import Appender
from rollcast_learner.reporting.notebook import NotebookView, in_notebook

# Drawing holds the GIL, which training needs too.
_FRAMES_PER_SECOND = 2
_MAX_POLICIES = 4
_MAX_BYTES = 16 << 20
_GAP = b"\n[The log grew too long, and its middle was dropped here.]\n"


class Terminal(logging.Handler):
    """Takes over the `rollcast` logger until it is closed."""

    def __init__(
        self, stats: RunStats, debug: bool, secrets: Iterable[str | None], silent: bool = False
    ) -> None:
        """All ranks but 0 are `silent`, since rank 0 shows their logs."""
        super().__init__(logging.CRITICAL if silent else logging.NOTSET)
        self._stats = stats
        self._screen = sys.stdout
        self._live = None
        self._logged_advice: tuple[str, int | None] = ("none", None)
        self._logged_causes: set[tuple[str, str]] = set()
        self._notebook = NotebookView() if in_notebook() and not silent else None
        console = Console(file=self._screen, highlight=False)
        if console.is_terminal and not (console.is_dumb_terminal or silent or self._notebook):
            self._live = Live(
                console=console,
                get_renderable=self._view,
                transient=True,
                refresh_per_second=_FRAMES_PER_SECOND,
            )
            self._live.start()
        self.log_file = LogFile(secrets)
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
        self._logger_settings = log.level, log.propagate
        log.setLevel(logging.DEBUG if debug else logging.INFO)
        log.propagate = False
        log.addHandler(self)

    def show(self, line: str, style: str = "", on_screen: bool = True) -> None:
        """Prints a line as it is, and writes it to `log.txt`."""
        assert self.lock
        line = redaction.hide(line)
        # A closed pipe must not end the run.
        with self.lock, suppress(OSError, ValueError):
            self.log_file.add(line + "\n")
            if on_screen and self._live:
                self._live.console.print(Text(line, style), soft_wrap=True)
            elif on_screen:
                print(line, file=self._screen, flush=True)

    def report_progress(self) -> None:
        """Logs the figures. Where the live view shows them, they go to the file alone."""
        line = "  ".join(f"{name} {value}" for name, value in self._figures().items())
        verdict = self._stats.fleet.verdict
        hidden = {"file_only": bool(self._live or self._notebook)}
        log.info("%3.0f%%  %s", 100 * self._stats.training.progress, line, extra=hidden)
        advice = verdict.limit, verdict.wanted_actors
        if verdict.training_share is not None and advice != self._logged_advice:
            self._logged_advice = advice
            log.info("%s", verdict.sentence, extra=hidden)
        policies = self._stats.training.policies.items()
        causes = [(name, own.diagnosis.cause) for name, own in policies if own.diagnosis]
        for cause, sentence in zip(causes, self._stats.training.diagnoses, strict=True):
            if cause not in self._logged_causes:
                self._logged_causes.add(cause)
                log.warning("%s", sentence)

    def refresh(self, updated: bool) -> None:
        """Keeps a notebook's view current. A terminal's has a thread for that."""
        training, earned = self._stats.training, self._stats.episodes
        if self._notebook and updated and earned.mean_return is not None:
            self._notebook.add_point(training.steps, earned.mean_return)
        if self._notebook and training.updates and self._notebook.is_due:
            self._draw_in_notebook()

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else ""
        self.show(self.format(record), style, not getattr(record, "file_only", False))

    def close(self) -> None:
        if self in log.handlers:
            log.removeHandler(self)
            if self._stats.training.updates:
                self._draw_in_notebook()
            level, log.propagate = self._logger_settings
            log.setLevel(level)
            self.log_file.close()
        if self._live:
            with suppress(OSError):  # The terminal may have closed.
                self._live.stop()
        super().close()

    def _draw_in_notebook(self) -> None:
        if self._notebook:
            notes = [self._stats.fleet.verdict.sentence, *self._stats.training.diagnoses]
            self._notebook.draw(self._stats.training.progress, self._figures(), notes)

    def _figures(self) -> dict[str, str]:
        stats, training = self._stats, self._stats.training
        figures = {
            "steps": f"{training.steps:,}",
            "steps/s": f"{training.steps_per_second:,.0f}",
            "return": _number(stats.episodes.mean_return, ",.5g"),
        }
        if (games := stats.games).rating is not None:
            figures["rating"] = f"{games.rating:,.0f}+/-{games.rating_error:.0f}"
            figures["wins/anchor"] = _number(games.anchor_win_rate, ".0%")
        if stats.evaluation.mean_return is not None:
            figures["eval"] = f"{stats.evaluation.mean_return:,.5g}"
        for name, policy in list(training.named_policies.items())[:_MAX_POLICIES]:
            if policy.episodes.mean_return is not None:
                figures[f"return/{name}"] = f"{policy.episodes.mean_return:,.4g}"
        if training.lessons:
            figures["lesson"] = "/".join(map(str, training.lessons.values()))
        return figures | {
            "episodes": f"{stats.episodes.count:,}",
            "actors": str(stats.fleet.actors + training.other_ranks.get("actors", 0)),
            "lag": _number(training.lag, ".1f"),
            "elapsed": _duration(training.seconds),
            "left": _duration(training.seconds_left),
        }

    def _view(self) -> RenderableType:
        progress, figures = self._stats.training.progress, self._figures()
        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(1, progress, width=64), f"{progress:.0%}")
        columns = (Column(Text(title)) for title in figures)
        table = Table(*columns, box=None, header_style="dim", pad_edge=False)
        table.add_row(*figures.values(), style="bold")
        diagnoses = (Text(sentence, "yellow") for sentence in self._stats.training.diagnoses)
        return Group("", bar, table, Text(self._stats.fleet.verdict.sentence, "cyan"), *diagnoses)


def _number(value: float | None, form: str) -> str:
    return "none" if value is None else format(value, form)


def _duration(seconds: float | None) -> str:
    return "unknown" if seconds is None else str(timedelta(seconds=round(min(seconds, 1e9))))


class LogFile:
    """Writes the log to `log.txt`, with all that Python code prints, and hides any secrets."""

    def __init__(self, secrets: Iterable[str | None]) -> None:
        self._secrets = set(filter(None, secrets))
        self._lock = threading.RLock()
        self._file: Appender | None = None
        self._early_text: deque[str] = deque(maxlen=1000)
        self._streams = sys.stdout, sys.stderr
        sys.stdout, sys.stderr = (_Tee(stream, self) for stream in self._streams)

    def open(self, path: Path) -> None:
        """Appends to a file from now on, starting with what was printed before."""
        with self._lock:
            self._file = Appender(path)
            self.add("".join(self._early_text))
            self._early_text.clear()

    def add(self, text: str) -> None:
        text = redaction.hide(text)
        for secret in self._secrets:
            text = text.replace(secret, "<token>")
        with self._lock:
            if self._file:
                self._file.write(text.encode(errors="replace"))
                if self._file.size > _MAX_BYTES:
                    self._file.drop_middle(_MAX_BYTES // 4, _GAP)
                self._file.flush()
            else:
                self._early_text.append(text)

    def close(self) -> None:
        sys.stdout, sys.stderr = self._streams
        with self._lock:
            file, self._file = self._file, None
        if file:
            file.close()


class _Tee:
    def __init__(self, stream: TextIO, log_file: LogFile) -> None:
        self._stream = stream
        self._log_file = log_file

    def write(self, text: str) -> int:
        self._stream.write(redaction.hide(text))
        self._log_file.add(text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
