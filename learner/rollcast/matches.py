"""Plays matches between runs, checkpoints, the user's functions and random play."""

import dataclasses
import itertools
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

from rollcast.user_objects import reference_to
from rollcast_actor.envs.multi_agent.games import Player
from rollcast_actor.rollout.matchmaking import FixedMatchmaker
from rollcast_actor.rollout.players import PlayerPolicy, PolicyPlayer, RandomPlayer, ScriptedPlayer
from rollcast_common.data.games import RANDOM
from rollcast_common.errors import UsageError
from rollcast_common.user_code import references
from rollcast_learner.app.trained import Trained, load_trained
from rollcast_learner.core.config.self_play import is_script
from rollcast_learner.core.ratings import Z_95, Tally, fit_ratings, share_interval
from rollcast_learner.models.acting import TorchPolicy

PlayerSource: TypeAlias = str | os.PathLike[str] | Callable[..., Any]


class Entrant(NamedTuple):
    """A player that is ready for any number of matches."""

    name: str
    build: Callable[[Sequence[int]], Player]
    """Returns it as a player whose random choices have this seed."""


def name_of(source: PlayerSource) -> str:
    return reference_to(source) if callable(source) else os.fspath(source)


def is_run(source: PlayerSource) -> bool:
    """False for random play, and for the user's function."""
    name = name_of(source)
    return not callable(source) and (os.path.isdir(name) or not (name == RANDOM or is_script(name)))  # noqa: PTH112


def load_entrant(source: PlayerSource, stochastic: bool) -> Entrant:
    name = name_of(source)
    if name == RANDOM:
        return Entrant(name, RandomPlayer)
    if not is_run(source):
        player = ScriptedPlayer(name, references.resolve(name))
        return Entrant(name, lambda _: player)
    with references.scope():
        return run_as_entrant(name, load_trained(name, None), stochastic)


def run_as_entrant(name: str, trained: Mapping[str, Trained], stochastic: bool) -> Entrant:
    policies = {
        policy: PlayerPolicy(
            each.module.contract,
            each.module.training_exploration * (stochastic or each.config.is_frozen(policy)),
            cache(partial(TorchPolicy, each.module)),
        )
        for policy, each in trained.items()
    }
    return Entrant(name, partial(PolicyPlayer, name, policies))


@dataclass(frozen=True, kw_only=True)
class Score:
    """One player's games. Each interval is a 95% one, for the share of all games."""

    wins: int
    draws: int
    losses: int
    win_interval: tuple[float, float]
    loss_interval: tuple[float, float]

    @classmethod
    def of(cls, outcomes: Sequence[int]) -> "Score":
        wins, draws, losses = map(outcomes.count, (1, 0, -1))
        return cls(
            wins=wins,
            draws=draws,
            losses=losses,
            win_interval=share_interval(wins, len(outcomes)),
            loss_interval=share_interval(losses, len(outcomes)),
        )

    def describe(self) -> str:
        games, (low, high) = max(1, self.wins + self.draws + self.losses), self.win_interval
        return (
            f"{self.wins:,} won, {self.draws:,} drawn and {self.losses:,} lost. That is "
            f"{self.wins / games:.1%} won ({low:.1%} to {high:.1%})."
        )


def score_games(
    matchmaker: FixedMatchmaker, games: int, seats: Iterable[str]
) -> tuple[Score, dict[str, Score]]:
    """Returns the score in all, and from each seat. A game that was cut off is a draw."""
    outcomes: dict[str, list[int]] = {seat: [] for seat in seats}
    for number in range(games):
        game = matchmaker.games[matchmaker.first_seed + number]
        outcome = game.outcome if game in matchmaker.ended else 0
        outcomes.setdefault(game.seat, []).extend([] if outcome is None else [outcome])
    by_seat = {seat: Score.of(own) for seat, own in outcomes.items()}
    return Score.of([*itertools.chain(*outcomes.values())]), by_seat


@dataclass(frozen=True, kw_only=True)
class Pairing(Score):
    """The games between two players, as the first sees them."""

    player: str
    opponent: str
    seats: dict[str, Score]


@dataclass(frozen=True, kw_only=True)
class CrossTable:
    """The result of `round_robin`."""

    players: list[str]
    pairings: list[Pairing]
    """Each two players are here once."""
    ratings: dict[str, float]
    """Elo ratings. That of `random` is 0 if it took part, and otherwise that of the first."""
    rating_errors: dict[str, float]

    @classmethod
    def of(cls, players: list[str], pairings: list[Pairing]) -> "CrossTable":
        tallies = [
            Tally(each.player, each.opponent, seat, own.wins, own.draws, own.losses)
            for each in pairings
            for seat, own in each.seats.items()
        ]
        fitted = fit_ratings(tallies, RANDOM if RANDOM in players else players[0])
        return cls(
            players=players,
            pairings=pairings,
            ratings={name: fitted.of(name) for name in players},
            rating_errors={name: fitted.error(name) for name in players},
        )

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    def __str__(self) -> str:
        cells: dict[tuple[str, str], str] = {}
        for each in self.pairings:
            cells[each.player, each.opponent] = f"{each.wins}-{each.draws}-{each.losses}"
            cells[each.opponent, each.player] = f"{each.losses}-{each.draws}-{each.wins}"
        ranked = sorted(self.players, key=self.ratings.__getitem__, reverse=True)
        rows = [["", "player", "rating", *(str(place + 1) for place in range(len(ranked)))]]
        for place, name in enumerate(ranked, 1):
            rating = f"{self.ratings[name]:.0f} +/- {Z_95 * self.rating_errors[name]:.0f}"
            rows.append([str(place), name, rating, *(cells.get((name, o), "") for o in ranked)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        note = "A cell has the row's wins, draws and losses. A rating has its 95% interval."
        return "\n".join([*lines, "", note])


def check_distinct(entrants: Sequence[Entrant]) -> list[str]:
    """Returns the players' names, or raises if one is there twice."""
    names = [entrant.name for entrant in entrants]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"{twice} is among the players twice.")
    return names
