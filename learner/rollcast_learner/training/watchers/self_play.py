"""Runs self-play: takes snapshots for the pool, rates the run, and keeps its best weights."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollcast_common.data.games import RANDOM, Opponent, OpponentPolicy
from rollcast_common.data.spaces import Arrays
from rollcast_common.errors import UsageError
from rollcast_common.wire.opponent_codec import encode_opponent
from rollcast_learner.core.component import join_segments, split_segments
from rollcast_learner.core.config.self_play import SelfPlayConfig, is_script
from rollcast_learner.core.ratings import Ratings
from rollcast_learner.core.return_trend import SURE_ERRORS
from rollcast_learner.core.stats import RunStats
from rollcast_learner.serving.messages import Channel, SetOpponents
from rollcast_learner.storage.format import Checkpoint
from rollcast_learner.training.league import League, snapshot_name
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.ranks import RankGroup
from rollcast_learner.training.run_writer import RunWriter
from rollcast_learner.training.watcher import TurnPlan, Watcher

KEY = "self_play"
_RESULTS, _MESSAGE = f"{KEY}/results", "opponent"
_SNAPSHOT_SHARE = 0.03
# The time that a fit takes grows with the cube of the number of snapshots.
_LEAST_SNAPSHOT_SHARE = 0.01
_PERIOD_GAMES = 100
_FAIR_GAMES = 200
# The best snapshot is handed on in place of the last weights only if it leads by this much.
_NOTABLE_LEAD = 30


@dataclass
class OpponentPublisher(Watcher):
    """Has every rank serve the pool that the leader's plan names."""

    ranks: RankGroup
    channel: Channel
    encoded: dict[str, bytes] = field(default_factory=dict)
    """Each opponent as actors get it. The leader adds to it, and the followers take from there."""
    _published: set[str] = field(default_factory=set)

    def before_turn(self, plan: TurnPlan) -> None:
        if not (shares := plan.opponents):
            return
        for name in [name for name in shares if name not in self._published]:
            if not self.ranks.is_leader:
                self.encoded[name] = self.ranks.receive_arrays(0)[_MESSAGE].tobytes()
                continue
            for rank in range(1, self.ranks.size):
                self.ranks.send_arrays(_as_arrays(self.encoded[name]), rank)
        self.encoded, self._published = {name: self.encoded[name] for name in shares}, set(shares)
        self.channel.send(SetOpponents(shares, self.encoded.copy()))


@dataclass
class SelfPlay(Watcher):
    """Runs on the leader. Call `start` before anything is written, and then set `capture`."""

    config: SelfPlayConfig
    policies: Policies
    publisher: OpponentPublisher
    writer: RunWriter
    stats: RunStats
    capture: Callable[[], Checkpoint] = field(init=False)

    def __post_init__(self) -> None:
        self._league = League(self.config)
        self._segments: dict[str, str] = {}
        """The name under which each opponent is saved."""
        self._newest: Checkpoint | None = None
        """The run's state at the newest snapshot, which may yet turn out to be the best."""
        self._unsaved_best: Checkpoint | None = None
        self._snapshot_updates = self.stats.training.updates
        self._pool_changed = True

    def start(self, resumed: Checkpoint | None, load_run: Callable[[str], Opponent]) -> None:
        """Restores the pool. Another run is read only once, since it may change or go away."""
        if resumed and KEY in resumed.run:
            self._restore(resumed)
        for name in self.config.fixed_players:
            if name == RANDOM or is_script(name):
                self._add_opponent(Opponent(name))
            elif name not in self._segments:
                self._add_opponent(load_run(name))
        if self._league.by_seat.counts:
            self._show_rating(self._league.rate())
        self._show_results()

    def propose(self, plan: TurnPlan) -> None:
        if self._pool_changed:
            plan.opponents, self._pool_changed = self._league.shares(), False

    def before_turn(self, plan: TurnPlan) -> None:
        if plan.stop_reason and self._league.period_games:
            self._end_period()
        if plan.save or plan.stop_reason:
            self._save_best()

    def after_turn(self) -> None:
        league, trainers = self._league, self.policies.trainers.values()
        if not (trainers and self.writer.is_writing):
            return
        if league.steps and (results := self.publisher.channel.take_results()):
            league.add(results)
            self._show_results()
        if self._snapshot_is_due() and not any(each.may_be_diverging for each in trainers):
            if league.steps:
                self._end_period()
            self._take_snapshot()

    def get_state(self, with_data: bool) -> tuple[dict[str, Any], Arrays]:
        """Returns its entry for a checkpoint's manifest, and the results and the pool as data."""
        state, table = self._league.get_state()
        if not with_data:
            return {KEY: {"rating": self.stats.games.rating}}, {}
        saved = {n: self._segments[n] for n in self._league.opponents if n in self._segments}
        pool = {segment: _as_arrays(self.publisher.encoded[n]) for n, segment in saved.items()}
        state |= {"rating": self.stats.games.rating, "segments": saved}
        return {KEY: state}, {_RESULTS: table} | join_segments(pool)

    def _snapshot_is_due(self) -> bool:
        league, training = self._league, self.stats.training
        if not league.steps:
            return True
        least = self.config.snapshot_steps or _SNAPSHOT_SHARE * training.steps
        gap = max(least, _LEAST_SNAPSHOT_SHARE * training.steps)
        has_learned = training.updates > self._snapshot_updates
        enough = league.period_games >= _PERIOD_GAMES and training.steps - league.steps[-1] >= gap
        return has_learned and enough

    def _take_snapshot(self) -> None:
        policies = {}
        for name, trainer in self.policies.trainers.items():
            if not (graph := trainer.plan.graph):
                raise UsageError(
                    "Actors run the opponents of self_play, so it needs a model that exports to "
                    f"ONNX. The log says why that of the policy {name} does not."
                )
            module, weights = trainer.algorithm.policy, trainer.snapshot().weights
            exploration = module.training_exploration
            policies[name] = OpponentPolicy(module.contract, graph, weights, exploration)
        name = snapshot_name(len(self._league.steps))
        self._add_opponent(Opponent(name, policies, past_self=True))
        self._league.add_snapshot(self.stats.training.steps)
        kept = self._segments.keys() & self._league.opponents
        self._segments = {name: self._segments[name] for name in kept}
        self._snapshot_updates, self._pool_changed = self.stats.training.updates, True
        self._newest = self.capture()
        self._show_results()

    def _add_opponent(self, opponent: Opponent) -> None:
        message = self.publisher.encoded[opponent.name] = encode_opponent(opponent)
        if opponent.policies:
            digest = hashlib.sha256(message).hexdigest()[:16]
            self._segments[opponent.name] = f"{self.stats.training.steps:012d}-{digest}"

    def _end_period(self) -> None:
        """Rates all players again, and judges the snapshot with which the period began."""
        league, ratings = self._league, self._league.rate()
        self._show_rating(ratings)
        rating_of = {n: ratings.of(snapshot_name(n)) for n in range(len(league.steps))}
        newest = len(league.steps) - 1
        if self._newest and (league.best is None or rating_of[newest] >= rating_of[league.best]):
            league.best, self._unsaved_best = newest, self._newest
            self._newest.run[KEY] = {"rating": rating_of[newest]}
        if league.best is None:
            return
        best = snapshot_name(league.best)
        lead = ratings.of(best) - ratings.of(league.current)
        is_clear = lead > max(_NOTABLE_LEAD, SURE_ERRORS * ratings.error(best, league.current))
        # In a game with cycles, a snapshot may be rated higher and yet lose to the present policy.
        # Where stakes differ, it may also win more often and yet earn less.
        self.stats.best.is_preferred = is_clear and league.by_opponent.trails(best)
        if self.stats.best.is_preferred:
            self._save_best()

    def _save_best(self) -> None:
        if self._unsaved_best and self.writer.is_writing:
            self.writer.checkpoints.save(self._unsaved_best, best=True)
            self._unsaved_best = None

    def _show_rating(self, ratings: Ratings) -> None:
        games, current = self.stats.games, self._league.current
        if self.config.anchor in self._league.by_opponent.counts:
            games.rating, games.rating_error = ratings.of(current), ratings.error(current)

    def _show_results(self) -> None:
        """Labels a snapshot by its place from the newest, so that the metrics' names last."""
        league, games = self._league, self.stats.games
        labels = {name: name for name in self.config.fixed_players}
        labels |= {snapshot_name(n): f"past-{i}" for i, n in enumerate(league.pool[::-1], 1)}
        known = [name for name in labels if name in league.by_opponent.counts]
        recent = {labels[name]: league.by_opponent.shares(name) for name in known}
        games.count, games.opponents = league.games, len(labels)
        games.win_rates = {label: won for label, (won, _, _) in recent.items()}
        games.draw_rates = {label: drawn for label, (_, drawn, _) in recent.items()}
        games.seat_win_rates = {s: league.by_seat.shares(s)[0] for s in league.by_seat.counts}
        won, _, played = recent.get(self.config.anchor, (0, 0, 0))
        games.anchor_win_rate = won if played >= _FAIR_GAMES else None

    def _restore(self, checkpoint: Checkpoint) -> None:
        """An opponent whose file is damaged leaves the pool. A best checkpoint has no pool."""
        state, shards = checkpoint.run[KEY], next(iter(checkpoint.policies.values())).data
        if not shards:
            return
        data, segments = split_segments(shards[0])
        for name, segment in state["segments"].items():
            if segment in segments:
                self._segments[name] = segment
                self.publisher.encoded[name] = segments[segment][_MESSAGE].tobytes()
        league = self._league
        league.set_state(state, None if state.get("task_changed") else data[_RESULTS])
        league.pool = [n for n in league.pool if snapshot_name(n) in self._segments]


def _as_arrays(message: bytes) -> Arrays:
    return {_MESSAGE: np.frombuffer(message, np.uint8)}
