"""Whether the episodes that have ended so far are a fair sample of all that were begun."""

# Of the steps since counting began, this share must be in episodes that have ended. Since some may
# never end, this many for each env will do as well.
_ENDED_SHARE = 0.75
_SURE_EPISODES = 20


class Coverage:
    """The first episodes to end are the shortest, and in a large fleet they can fill a window."""

    def __init__(self, steps: int = 0) -> None:
        """Counts from this step of the run."""
        self._steps_before = steps
        self._episodes = self._steps = 0

    def count(self, episodes: int, steps: int) -> None:
        self._episodes += episodes
        self._steps += steps

    def is_fair(self, steps: int, envs: int) -> bool:
        mostly_ended = self._steps >= _ENDED_SHARE * (steps - self._steps_before)
        return self._episodes >= envs * (1 if mostly_ended else _SURE_EPISODES)
