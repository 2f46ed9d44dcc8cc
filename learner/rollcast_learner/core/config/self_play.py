"""The `self_play` section of the config."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from rollcast_common.data.games import RANDOM
from rollcast_common.data.limits import MAX_OPPONENTS, MAX_SEATS
from rollcast_learner.core.config.section import Count, PathOrUrl, Section, Text

_MOST_FIXED = 32
MAX_POOL = MAX_OPPONENTS - _MOST_FIXED - 1
MOST_CURRENT = 0.95


def is_script(player: str) -> bool:
    """True for `module:function`, and False for a run, whose path or URL may have a colon too."""
    return bool(re.fullmatch(r".+:[^\W\d][\w.]*", player))


class SelfPlayConfig(Section):
    """A player is `random`, a run, a checkpoint, or a `module:function` that picks actions."""

    anchor: PathOrUrl = RANDOM
    """The player whose rating is 0. Evaluations play it, and `stop_at` counts wins against it."""
    opponents: list[PathOrUrl] = Field(default_factory=list, max_length=_MOST_FIXED)
    """More players that stay in the pool: `random`, a run, a checkpoint or `module:function`."""
    pool: Annotated[int, Field(ge=0, le=MAX_POOL)] = 20
    """How many snapshots of the policy are kept, spread evenly over the run."""
    current: Annotated[float, Field(ge=0, le=MOST_CURRENT)] = 0.3
    """The share of games in which the current policy plays both sides."""
    snapshot_steps: Count | None = None
    """The fewest steps between snapshots. Default: 3% of the steps so far, and never under 1%."""
    teams: dict[Text, list[Text]] = Field(default_factory=dict, max_length=MAX_SEATS)
    """Each team's agents, as names or patterns. Default: by their names, or by Unity's team ids."""

    @property
    def fixed_players(self) -> list[str]:
        return list(dict.fromkeys([self.anchor, *self.opponents]))

    @field_validator("opponents", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [value]

    @field_validator("teams", mode="before")
    @classmethod
    def _as_lists(cls, teams: Any) -> Any:
        if not isinstance(teams, dict):
            return teams
        lists = {k: v if isinstance(v, list | tuple) else [v] for k, v in teams.items()}
        return {k: [str(a) if type(a) is int else a for a in v] for k, v in lists.items()}

    @model_validator(mode="after")
    def _check_teams(self) -> Self:
        if len(self.teams) == 1:
            raise ValueError("teams should name at least two")
        return self
