"""The returns of training in successive windows, to tell a real rise or fall from noise."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Self

MIN_EPISODES = 20
# A run compares hundreds of scores, so a difference has to be this many standard errors.
SURE_ERRORS = 3


@dataclass
class ReturnWindow:
    """The mean return of successive episodes, with its spread (Welford, 1962)."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0
    """The sum of the squared deviations from the mean."""

    def add(self, earned: float) -> None:
        self.count += 1
        gap = earned - self.mean
        self.mean += gap / self.count
        self.squares += gap * (earned - self.mean)

    @property
    def standard_error(self) -> float:
        return math.sqrt(self.squares / max(1, self.count * (self.count - 1)))

    def beats(self, other: Self, margin: float = 0.0) -> bool:
        """True if this mean is above the other by more than chance, and more than `margin`."""
        noise = SURE_ERRORS * math.hypot(self.standard_error, other.standard_error)
        return self.mean - other.mean > max(noise, margin)


class ReturnTrend:
    """Keeps the first window, the last two that are complete, and the one that is filling."""

    def __init__(self, steps: int, state: dict[str, Any] | None = None) -> None:
        state = state or {}
        self.start: int = state.get("start", steps)
        """The step of the run at which the first window began."""
        self.first = ReturnWindow(**state["first"]) if state.get("first") else None
        self.latest = ReturnWindow(**state["latest"]) if state.get("latest") else None
        self.previous: ReturnWindow | None = None
        self.filling = ReturnWindow()
        self.has_varied: bool = state.get("has_varied", False)
        """True once two episodes have earned different returns."""

    def add(self, earned: float) -> None:
        if not self.has_varied and (other := self.filling if self.filling.count else self.latest):
            self.has_varied = not math.isclose(earned, other.mean)
        self.filling.add(earned)

    def complete_window(self) -> None:
        self.previous, self.latest, self.filling = self.latest, self.filling, ReturnWindow()
        self.first = self.first or self.latest

    def recent(self, envs: int) -> ReturnWindow | None:
        """Returns the newest window that has enough episodes, complete or not."""
        # After a start or a resume, the episodes that end first are the shortest.
        is_fair = self.previous and self.filling.count >= max(MIN_EPISODES, envs)
        return self.filling if is_fair else self.latest

    def get_state(self) -> dict[str, Any]:
        windows = {"first": self.first, "latest": self.latest}
        known = {name: asdict(window) for name, window in windows.items() if window}
        return known | {"has_varied": self.has_varied, "start": self.start}
