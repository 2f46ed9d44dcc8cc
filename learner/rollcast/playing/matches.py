"""The scores of matches between two players, and the cross table of several."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rollcast_common.data.games import RANDOM
from rollcast_learner.core.ratings import Z_95, Tally, fit_ratings, share_interval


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


@dataclass(frozen=True, kw_only=True)
class Pairing(Score):
    """The games between two players, as the first sees them."""

    player: str
    opponent: str
    seats: dict[str, Score]

    @classmethod
    def between(
        cls, player: str, opponent: str, games: Iterable[tuple[str, int | None]], seats: list[str]
    ) -> "Pairing":
        """Each game is the first player's seat, and its outcome if it had one."""
        outcomes: dict[str, list[int]] = {seat: [] for seat in seats}
        for seat, outcome in games:
            outcomes.setdefault(seat, []).extend([] if outcome is None else [outcome])
        in_all = Score.of([outcome for own in outcomes.values() for outcome in own])
        by_seat = {seat: Score.of(own) for seat, own in outcomes.items()}
        return cls(**vars(in_all), player=player, opponent=opponent, seats=by_seat)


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
