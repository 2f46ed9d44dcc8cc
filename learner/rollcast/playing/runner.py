"""Builds an evaluation's envs in this process, and plays shares of its episodes in them."""

import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rollcast.checking import config_for
from rollcast.playing.env_choice import open_env
from rollcast.playing.players import FoundPlayer, LoadedPlayer
from rollcast.playing.recording import EpisodeRecorder
from rollcast_actor.pool.env_pool import EnvPool
from rollcast_actor.rollout import evaluation
from rollcast_actor.rollout.evaluation_metrics import EvaluationMetrics
from rollcast_actor.rollout.matchmaking import FixedMatchmaker
from rollcast_actor.rollout.players import RandomPlayer
from rollcast_actor.rollout.video import frames_per_second, video_file, window
from rollcast_common.data.limits import MAX_SLOTS
from rollcast_common.data.steps import Episodes
from rollcast_common.envs.unity import REAL_SPEED, is_unity
from rollcast_common.errors import RollcastError, UsageError, wrap_user_errors
from rollcast_common.logs import log
from rollcast_common.process.machine import usable_cores
from rollcast_common.user_code import references
from rollcast_common.user_code.callbacks import ACTOR_HOOKS, CallbackRunner, actor_callbacks
from rollcast_learner.app.config.layers import ConfigLayer, merge
from rollcast_learner.app.trained import EnvSetup
from rollcast_learner.core.config.arguments import read_variables
from rollcast_learner.demonstrations.minari_dataset import check_destination

MOST_ENVS = 16
# Plain envs play in this many shares if there are enough episodes, each of which a core can take.
_SHARES = 8


@dataclass(frozen=True)
class Plan:
    """Says what is played. The env is that of the first player, with the `changes`."""

    players: list[FoundPlayer]
    changes: list[ConfigLayer]
    episodes: int
    seed: int = 0
    stochastic: bool = False
    lesson: int | None = None
    max_steps: int | None = None

    def __post_init__(self) -> None:
        if self.episodes < 1:
            raise UsageError("episodes should be at least 1.")
        if self.max_steps is not None and self.max_steps < 1:
            raise UsageError("max_episode_steps should be at least 1.")


class Watching(NamedTuple):
    """What is made of the episodes besides their scores. It takes one env in one process."""

    video: str | os.PathLike[str] | None = None
    render: bool = False
    record: str | os.PathLike[str] | None = None


class EpisodeShare(NamedTuple):
    """Episodes that are played at once. The players are given by their places in the plan."""

    player: int
    opponent: int | None
    episodes: range


class Played(NamedTuple):
    episodes: Episodes
    games: list[tuple[str, int | None]]
    """Against an opponent, the player's seat and outcome in each episode."""


class EpisodeRunner:
    """A share gives the same episodes in any runner, unless the env `keeps_state`."""

    def __init__(self, plan: Plan, stack: ExitStack, watching: Watching, number: int = 0) -> None:
        """`number` sets apart the env indices of runners that are open at the same time."""
        self.plan, self.players, self.seats = plan, _load_players(plan), list[str]()
        video = watching.video and Path(watching.video).absolute()
        if dataset := Path(watching.record).expanduser().absolute() if watching.record else None:
            check_destination(dataset)
        trained = next(iter(self.players[0].policies.values()), None)
        setup, changes = (trained, plan.changes) if trained else _setup_without_run(plan)
        self.setup, spec = open_env(setup, changes, stack)
        config, render = self.setup.config, watching.render
        if plan.lesson is not None and not config.curricula:
            raise UsageError(f"{self.players[0].name} has no curriculum, and so no lessons.")
        self.max_steps = plan.max_steps or config.eval.max_episode_steps
        if render and is_unity(spec.id):  # The player has a window of its own.
            spec, render = dataclasses.replace(spec, kwargs=spec.kwargs | REAL_SPEED), False
        pool = EnvPool(
            spec,
            1 if any(watching) else min(plan.episodes, MOST_ENVS, config.envs or MOST_ENVS),
            1 if number else usable_cores(),
            spawn=False,
            render=bool(video or watching.render),
            first_seed=plan.seed,
            indices=range(number * MOST_ENVS, number * MOST_ENVS + MAX_SLOTS),
            curriculum=config.fixed_curriculum(plan.lesson),
        )
        if not pool.has_vector_form():
            pool.resize(min(pool.count, math.ceil(plan.episodes / _SHARES)), 0)
        self._pool = stack.enter_context(closing(pool))
        (self.envs,) = pool.batches(1)
        self._last_players: tuple[int, int | None] | None = None
        self.may_have_copies = not (any(watching) or is_unity(spec.id))
        self._metric_keys, self._callbacks = spec.metrics, _episode_callbacks(self.setup)
        self._recorder = EpisodeRecorder(dataset, self.envs, spec, stack) if dataset else None
        self._viewers: list[evaluation.Viewer] = []
        if video:
            file = video_file(Path(video), frames_per_second(self.envs, spec))
            self._viewers.append(stack.enter_context(file))
        if render:
            shown = window(spec.id, frames_per_second(self.envs, spec))
            self._viewers.append(stack.enter_context(shown))

    def shares(self, player: int, opponent: int | None) -> list[EpisodeShare]:
        """Divides the episodes. That depends on nothing but their number and the env."""
        numbers, size = range(self.plan.episodes), self.envs.count
        return [EpisodeShare(player, opponent, numbers[at : at + size]) for at in numbers[::size]]

    def play(
        self, share: EpisodeShare, on_progress: Callable[[int, int], None] | None = None
    ) -> Played:
        if (players := (share.player, share.opponent)) != self._last_players:
            # An env may keep state between episodes, and each player must find it alike.
            if self._last_players and self.may_have_copies:
                self._rebuild()
            self._last_players = players
        envs, own, seed = self.envs, self.players[share.player], self.plan.seed + share.episodes[0]
        play = partial(
            evaluation.play_episodes,
            count=len(share.episodes),
            first_seed=seed,
            max_steps=self.max_steps,
            viewers=self._viewers,
            recorder=self._recorder,
            on_progress=on_progress,
        )
        with wrap_user_errors(f"{envs.name} failed", RollcastError):
            if share.opponent is None:
                act = evaluation.make_batch_act_fn(envs, partial(own.act_fn, seed))
                metrics = EvaluationMetrics(envs, self._metric_keys, self._callbacks)
                return Played(play(envs, act, metrics=metrics), [])
            self._find_seats()
            sides = own.as_side([seed, 0]), self.players[share.opponent].as_side([seed, 1])
            envs.set_matchmaker(matchmaker := FixedMatchmaker(*sides, self.plan.seed))
            episodes = play(envs, lambda _: {})
        games = (matchmaker.games[self.plan.seed + number] for number in share.episodes)
        # A game that was cut off is a draw.
        outcomes = [(game.seat, game.outcome if game in matchmaker.ended else 0) for game in games]
        return Played(episodes, outcomes)

    def keeps_state(self) -> bool:
        """True if an episode's start depends on those before, as when each takes the next day."""

        def begin() -> list[bytes]:
            steps = self.envs.reset_groups(self.plan.seed).values()
            return [rows.tobytes() for step in steps for rows in step.observation.values()]

        if (first := begin()) == begin():
            return False
        self._rebuild()
        return first == begin()  # Otherwise it only ignores its seeds.

    def _rebuild(self) -> None:
        self._pool.close()
        (self.envs,), self.seats = self._pool.batches(1), []

    def _find_seats(self) -> None:
        """An env need not have all its teams at its reset, so it is played until it has two."""
        if not self.seats:
            seed, anybody = self.plan.seed, RandomPlayer([self.plan.seed])
            self.envs.set_matchmaker(FixedMatchmaker(anybody, anybody, seed))
            self.envs.reset_groups(seed)
            while len(self.envs.seats()) < 2:
                self.envs.step_groups({})
            self.seats = self.envs.seats()


def _load_players(plan: Plan) -> Sequence[LoadedPlayer]:
    """The first is loaded last, so that code is then looked for where its run began."""
    others = []
    for found in plan.players[1:]:
        with references.scope():
            others.append(LoadedPlayer(found, plan.stochastic))
    return [LoadedPlayer(plan.players[0], plan.stochastic), *others]


def _setup_without_run(plan: Plan) -> tuple[EnvSetup, list[ConfigLayer]]:
    """Takes the env's id, which may be a config file or a preset, out of the changes."""
    given = merge(plan.changes)
    if not (isinstance(env := given.values.get("env"), dict) and env.get("id")):
        name = plan.players[0].name
        raise UsageError(f"{name} is not a run, so give --env: an env, or a run's config.yaml.")
    given.values["env"] = {key: value for key, value in env.items() if key != "id"}
    return EnvSetup(config_for(str(env["id"]), []), Path.cwd()), [given]


def _episode_callbacks(setup: EnvSetup) -> CallbackRunner:
    callbacks = CallbackRunner([], ACTOR_HOOKS)
    for entry in setup.config.callbacks:
        try:
            if actor_callbacks([entry]):
                callbacks.add(read_variables(entry))
        except UsageError as error:
            log.warning("A callback of the run adds no metrics here. %s", error)
    return callbacks
