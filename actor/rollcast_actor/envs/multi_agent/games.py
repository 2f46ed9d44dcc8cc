"""Divides an env's agents into teams, and says who plays each team in one game."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Any, Protocol

from rollcast_actor.envs.multi_agent.env import Agent, MultiAgentEnv
from rollcast_common.data.steps import Step
from rollcast_common.envs.spec import match_policy
from rollcast_common.errors import UsageError

if TYPE_CHECKING:
    from rollcast_actor.envs.multi_agent.group import MultiAgentGroup

_MAX_RETURN = 1e15


class Teams:
    """Finds an agent's team: by the config's patterns, by the env's word, or else by its name.

    Agents whose names differ only in a last number are a team, unless that would leave only one.
    """

    def __init__(self, patterns: Mapping[str, Sequence[str]]) -> None:
        self._patterns = patterns
        self._by_prefix: bool | None = None
        self.seen = dict.fromkeys(patterns)
        """The teams so far, in order. An env need not have them all at its reset."""

    def of(self, env: MultiAgentEnv, agent: Agent) -> str:
        self.seen.setdefault(team := self._find(env, agent))
        return team

    def seats(self, env: MultiAgentEnv) -> list[str]:
        for agent in env.possible_agents():
            self.of(env, agent)
        return list(self.seen)

    def _find(self, env: MultiAgentEnv, agent: Agent) -> str:
        name = str(agent)
        if self._patterns:
            if (team := match_policy(self._patterns, name)) is None:
                raise UsageError(f"{name} is in no team. Add it to self_play.teams.")
            return team
        if team := env.default_team(agent):
            return team
        if self._by_prefix is None:
            self._by_prefix = len({_prefix(str(each)) for each in env.possible_agents()}) > 1
        return _prefix(name) if self._by_prefix else name


def side_in_name(agent: Agent) -> str:
    """Returns `red` for `red_0`, and nothing for a name without a last number."""
    return prefix if (prefix := _prefix(str(agent))) != str(agent) else ""


def _prefix(name: str) -> str:
    return re.sub(r"[-_ ]?[0-9]+$", "", name) or "agent"


class Player(Protocol):
    """Acts for agents whose steps the learner never sees."""

    def act(self, group: "MultiAgentGroup", step: Step) -> Sequence[Any]:
        """Returns an action, in the env's own form, for each row. The step names its slots."""


@dataclass(eq=False)
class Game:
    """One side plays the team `seat`, and its opponent plays every other team."""

    seat: str
    own: Player | None
    """None stands for the caller of the env batch, which gets those agents' steps."""
    opponent: Player | None
    rival: str | None = None
    """The team against which the outcome counts. Default: the first other team that joins."""
    on_end: Callable[["Game"], None] = lambda _: None
    playing: int = 0
    """How many agents are in the middle of their episodes."""
    returns: dict[str, dict[Agent, float]] = field(default_factory=dict)
    """What each agent has earned in its finished episodes, by its team."""

    def player(self, team: str) -> Player | None:
        return self.own if team == self.seat else self.opponent

    def join(self, team: str, agent: Agent) -> None:
        self.playing += 1
        self.returns.setdefault(team, {}).setdefault(agent, 0.0)

    def leave(self, team: str, agent: Agent, total: float) -> None:
        self.playing -= 1
        self.returns[team][agent] += total

    def is_scored(self, team: str) -> bool:
        """True if the team's returns count as those of the policy that is trained or evaluated."""
        return team == self.seat or self.opponent is None

    @property
    def has_both_sides(self) -> bool:
        return self.seat in self.returns and len(self.returns) > 1

    @property
    def lead(self) -> float | None:
        """The seat's mean return less the rival's. It is None without one, or if not finite."""
        if (rival := self.rival or next((t for t in self.returns if t != self.seat), None)) is None:
            return None
        own, other = (fmean(self.returns.get(t, {}).values() or [0]) for t in (self.seat, rival))
        if not abs(own) + abs(other) < _MAX_RETURN:
            return None
        return 0.0 if math.isclose(own, other, abs_tol=1e-9) else own - other

    @property
    def outcome(self) -> int | None:
        """1 for a win, 0 for a draw and -1 for a loss."""
        return None if (lead := self.lead) is None else (lead > 0) - (lead < 0)


class Matchmaker(Protocol):
    own: Player | None
    """The `own` player of all its games."""

    def new_game(self, seats: list[str], seed: int | None) -> Game:
        """Sets up a game between these teams. `seed` is that of the env's reset, if it got one."""
