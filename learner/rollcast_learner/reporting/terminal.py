"""The run's log, on the screen and in `log.txt`, and the live view beneath it."""

import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from rollcast_common.errors import redaction
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.log_file import LogFile

log = logging.getLogger("rollcast")

# Drawing holds the GIL, which training needs too.
_FRAMES_PER_SECOND = 2
_MOST_POLICIES = 4


class Terminal(logging.Handler):
    """Takes over the `rollcast` logger until it is closed."""

    def __init__(
        self, stats: RunStats, debug: bool, secrets: Iterable[str | None], silent: bool = False
    ) -> None:
        """A follower among several learners is `silent`, since the leader shows its log."""
        super().__init__(logging.CRITICAL if silent else logging.NOTSET)
        self._stats = stats
        self._screen = sys.stdout
        self._live = None
        self._logged: tuple[str, int | None] = ("none", None)
        console = Console(file=self._screen, highlight=False)
        if console.is_terminal and not (console.is_dumb_terminal or silent):
            self._live = Live(
                console=console,
                get_renderable=self._view,
                transient=True,
                refresh_per_second=_FRAMES_PER_SECOND,
            )
            self._live.start()
        self.log_file = LogFile(secrets)
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
        self._before = log.level, log.propagate
        log.setLevel(logging.DEBUG if debug else logging.INFO)
        log.propagate = False
        log.addHandler(self)

    def show(self, line: str, style: str = "", on_screen: bool = True) -> None:
        """Print a line as it is, and keep it in the transcript."""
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
        """Log the figures. Where the live view shows them, they go to the file alone."""
        line = "  ".join(f"{name} {value}" for name, value in self._figures().items())
        verdict, hidden = self._stats.fleet.verdict, {"file_only": bool(self._live)}
        log.info("%3.0f%%  %s", 100 * self._stats.training.progress, line, extra=hidden)
        advice = verdict.limit, verdict.wanted_actors
        if verdict.training_share is not None and advice != self._logged:
            self._logged = advice
            log.info("%s", verdict.sentence, extra=hidden)

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else ""
        self.show(self.format(record), style, not getattr(record, "file_only", False))

    def close(self) -> None:
        if self in log.handlers:
            log.removeHandler(self)
            level, log.propagate = self._before
            log.setLevel(level)
            self.log_file.close()
        if self._live:
            with suppress(OSError):  # The terminal may have closed.
                self._live.stop()
        super().close()

    def _figures(self) -> dict[str, str]:
        stats = self._stats
        return {
            "steps": f"{stats.training.steps:,}",
            "steps/s": f"{stats.training.steps_per_second:,.0f}",
            "return": "none"
            if stats.episodes.mean_return is None
            else f"{stats.episodes.mean_return:,.5g}",
            **(
                {}
                if stats.evaluation.mean_return is None
                else {"eval": f"{stats.evaluation.mean_return:,.5g}"}
            ),
            **{
                f"return/{name}": f"{score.episodes.mean_return:,.4g}"
                for name, score in list(stats.training.named_policies.items())[:_MOST_POLICIES]
                if score.episodes.mean_return is not None
            },
            **(
                {"lesson": "/".join(map(str, stats.training.lessons.values()))}
                if stats.training.lessons
                else {}
            ),
            "episodes": f"{stats.episodes.count:,}",
            "actors": str(stats.fleet.actors + stats.training.other_ranks.get("actors", 0)),
            "lag": "none" if stats.training.lag is None else f"{stats.training.lag:.1f}",
            "elapsed": _duration(stats.training.seconds),
            "left": "unknown"
            if stats.training.seconds_left is None
            else _duration(stats.training.seconds_left),
        }

    def _view(self) -> RenderableType:
        bar = Table.grid(padding=(0, 1))
        bar.add_row(
            ProgressBar(1, self._stats.training.progress, width=64),
            f"{self._stats.training.progress:.0%}",
        )
        figures = self._figures()
        table = Table(
            *(Column(Text(title)) for title in figures),
            box=None,
            header_style="dim",
            pad_edge=False,
        )
        table.add_row(*figures.values(), style="bold")
        return Group("", bar, table, Text(self._stats.fleet.verdict.sentence, "cyan"))


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e9))))
