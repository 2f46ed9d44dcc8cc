"""Chooses the seat and the opponent for each game: from the learner's pool, or for a match."""

import random
import zlib
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

from rollcast_actor.envs.multi_agent.games import Game, Player
from rollcast_actor.rollout.players import PlayerPolicy, PolicyPlayer, RandomPlayer, ScriptedPlayer
from rollcast_actor.transport.client import LearnerClient
from rollcast_common.data.games import RANDOM, Opponent
from rollcast_common.errors import ProtocolError
from rollcast_common.user_code import references

# The wheel of opponents goes round once while each env plays this many games against the pool.
_GAMES_PER_TURN = 16


def build_player(opponent: Opponent, scripts: Mapping[str, str], seed: Sequence[int]) -> Player:
    name, seed = opponent.name, [*seed, zlib.crc32(opponent.name.encode())]
    if opponent.policies:
        policies = {key: PlayerPolicy.from_onnx(each) for key, each in opponent.policies.items()}
        return PolicyPlayer(
            name, policies, seed, RandomPlayer(seed) if opponent.past_self else None
        )
    if name == RANDOM:
        return RandomPlayer(seed)
    if name not in scripts:
        raise ProtocolError(f"The learner names the opponent {name!r}, which the env does not.")
    return ScriptedPlayer(name, references.resolve(scripts[name]))


class PoolMatchmaker:
    """Draws from the opponents that have arrived on one stream, and reports the results there.

    In the share of games that no opponent has, the policy that is trained plays every team.

    Each opponent costs one call of its model in every step. So the opponents lie on a wheel, each
    with an arc as long as its share, which turns a little for each game: every game has the right
    odds, and the games that run at once have few opponents between them.
    """

    own: Player | None = None

    def __init__(self, client: LearnerClient, scripts: Mapping[str, str], envs: int) -> None:
        self._client = client
        self._scripts = scripts
        self._random = random.Random(client.welcome.first_seed)
        self._players: dict[str, Player] = {}
        self._angle, self._mean_turn = self._random.random(), 1 / (_GAMES_PER_TURN * envs)

    def new_game(self, seats: list[str], seed: int | None) -> Game:
        seat, name = self._random.choice(seats), self._draw_opponent()
        # Against one other team, equal players score a half, however many teams there are.
        others = [team for team in seats if team != seat]
        rival = self._random.choice(others) if others else None
        if name is None or name not in self._client.opponents:
            return Game(seat, None, None)
        return Game(seat, None, self._player(name), rival, partial(self._report, name))

    def _draw_opponent(self) -> str | None:
        # The user's own opponents come first. One that cannot play then fails before any progress
        # is made, which ends the run instead of having the actor restarted again and again.
        for name, opponent in self._client.opponents.items():
            if not (opponent.past_self or name == RANDOM or name in self._players):
                return name
        shares = self._client.opponent_shares
        ends = list(accumulate(shares.values()))
        if not ends or self._random.random() >= ends[-1]:
            return None
        self._angle = (self._angle + self._random.uniform(0, 2 * self._mean_turn)) % 1
        return list(shares)[bisect_left(ends, self._angle * ends[-1])]

    def _player(self, name: str) -> Player:
        if name not in self._players:
            pool = self._client.opponents
            # A game that is under way holds on to its opponent until it ends.
            self._players = {key: each for key, each in self._players.items() if key in pool}
            self._players[name] = build_player(
                pool[name], self._scripts, [self._client.welcome.first_seed]
            )
        return self._players[name]

    def _report(self, name: str, game: Game) -> None:
        if (lead := game.lead) is not None:
            self._client.add_result(name, game.seat, lead)


@dataclass
class FixedMatchmaker:
    """Has two players meet in every game, and takes the seats in turn, by the envs' seeds."""

    own: Player | None
    opponent: Player
    first_seed: int
    games: dict[int, Game] = field(default_factory=dict)
    """The games by their seeds. One that an env begins by itself, without a seed, is not kept."""
    ended: set[Game] = field(default_factory=set)

    def new_game(self, seats: list[str], seed: int | None) -> Game:
        if seed is None:
            return Game(seats[0], self.own, self.opponent)
        turn, place = divmod(seed - self.first_seed, len(seats))
        others = seats[:place] + seats[place + 1 :]
        rival = others[turn % len(others)] if others else None
        self.games[seed] = Game(seats[place], self.own, self.opponent, rival, self.ended.add)
        return self.games[seed]
