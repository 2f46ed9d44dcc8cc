"""Shows how far a long evaluation has come."""

import sys
import time

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from rollcast_common.logs import log
from rollcast_learner.reporting.notebook import NotebookView, in_notebook

_BAR_SECONDS, _LOG_SECONDS = 1.0, 5.0


class EvaluationProgress:
    """Draws a bar in a terminal or a notebook. Elsewhere it logs, with pauses of up to a minute."""

    def __init__(self, episodes: int, max_steps: int) -> None:
        self._episodes, self._max_steps = episodes, max_steps
        self._view: NotebookView | Progress | None = None
        self._draws = in_notebook() or sys.stderr.isatty()
        self._pause = _BAR_SECONDS if self._draws else _LOG_SECONDS
        self._last = time.monotonic()

    def update(self, ended: int, longest: int) -> None:
        if (now := time.monotonic()) - self._last < self._pause:
            return
        self._last = now
        if self._draws:
            self._draw(ended, longest)
            return
        self._pause = min(2 * self._pause, 60)
        # As a warning, since Python shows nothing less unless logging has been set up.
        log.warning(
            f"{ended} of {self._episodes} episodes have ended. The longest is at step "
            f"{longest:,}, and is cut off at {self._max_steps:,} (--max-episode-steps)."
        )

    def close(self, ended: int) -> None:
        if isinstance(self._view, Progress):
            self._view.stop()
        elif self._view:
            self._view.draw(ended / self._episodes, {"episodes": f"{ended:,}"})

    def _draw(self, ended: int, longest: int) -> None:
        step = f"{longest:,} of at most {self._max_steps:,}"
        if not self._view:
            self._view = NotebookView() if in_notebook() else self._start_bar()
        if isinstance(self._view, NotebookView):
            self._view.draw(ended / self._episodes, {"episodes": f"{ended:,}", "step": step})
        else:
            (task,) = self._view.task_ids
            self._view.update(task, completed=ended, description=f"Step {step}", refresh=True)

    def _start_bar(self) -> Progress:
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        bar = Progress(
            *columns,
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task("", total=self._episodes)
        bar.start()
        return bar
