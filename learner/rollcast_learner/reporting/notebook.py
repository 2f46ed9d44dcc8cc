"""Shows progress in a notebook, in one output that is redrawn in place."""

import sys
import time
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

_REDRAW_SECONDS = 1.0
_MOST_POINTS = 400
_WIDTH, _HEIGHT, _MARGIN = 560, 160, 64


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return bool(ipython and getattr(ipython.get_ipython(), "kernel", None))


class NotebookView:
    """Has a progress bar, a row of figures, and a curve if it is given points."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._drawn_at = -_REDRAW_SECONDS
        self._points: list[tuple[int, float]] = []

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._drawn_at + _REDRAW_SECONDS

    def add_point(self, steps: int, value: float) -> None:
        """Keeps points that are spread over the whole run, and always the newest."""
        points = self._points
        if len(points) > 1 and points[-1][0] - points[-2][0] <= steps / _MOST_POINTS:
            points.pop()
        points.append((steps, value))
        if len(points) > _MOST_POINTS:
            del points[1:-1:2]

    def draw(self, progress: float, figures: Mapping[str, str], notes: Sequence[str] = ()) -> None:
        titles, cells = (
            "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
            for tag, texts in (("th", figures), ("td", figures.values()))
        )
        html = (
            f'<progress value="{progress:.4f}" style="width:{_WIDTH}px"></progress> {progress:.0%}'
            f"<table><tr>{titles}</tr><tr>{cells}</tr></table>{self._curve()}"
            + "".join(f"<div>{escape(note)}</div>" for note in notes if note)
        )
        plain = "  ".join([f"{progress:.0%}", *(f"{k} {v}" for k, v in figures.items())])
        bundle, self._drawn_at = {"text/html": html, "text/plain": plain}, time.monotonic()
        if self._handle:
            self._handle.update(bundle, raw=True)
        else:
            display = sys.modules["IPython"].display.display
            self._handle = display(bundle, raw=True, display_id=True)

    def _curve(self) -> str:
        if len(self._points) < 2:
            return ""
        steps, values = zip(*self._points, strict=True)
        low, high, left, bottom = min(values), max(values), _MARGIN, _HEIGHT - 20
        across = (_WIDTH - left) / (steps[-1] - steps[0] or 1)
        up = (bottom - 8) / (high - low or 1)
        line = " ".join(
            f"{left + (x - steps[0]) * across:.1f},{bottom - (y - low) * up:.1f}"
            for x, y in self._points
        )
        labels = (left - 6, 12, f"{high:,.4g}"), (left - 6, bottom, f"{low:,.4g}")
        caption = _WIDTH, _HEIGHT - 4, f"return from step {steps[0]:,} to {steps[-1]:,}"
        return (
            f'<svg width="{_WIDTH}" height="{_HEIGHT}" font-size="11" text-anchor="end">'
            f'<polyline points="{line}" fill="none" stroke="#1f77b4" stroke-width="2"/>'
            + "".join(
                f'<text x="{x}" y="{y}" fill="currentColor">{text}</text>'
                for x, y, text in (*labels, caption)
            )
            + "</svg>"
        )
