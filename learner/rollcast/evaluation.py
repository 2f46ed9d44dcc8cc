"""Plays episodes with a trained policy: `evaluate` and `round_robin`."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any, TypeAlias

from rollcast.guest import restoring_process
from rollcast.playing.matches import CrossTable, Pairing
from rollcast.playing.players import FoundPlayer, PlayerSource
from rollcast.playing.results import Comparison, Evaluation, Match, join_episodes
from rollcast.playing.runner import EpisodeRunner, Plan, Watching
from rollcast.playing.spreading import Helpers
from rollcast.user_objects import as_settings, refuse_built_env
from rollcast_common.data.games import RANDOM
from rollcast_common.errors import UsageError
from rollcast_learner.app.config.layers import ConfigLayer, check_nesting, from_assignment
from rollcast_learner.app.trained import Trained
from rollcast_learner.core.config.env import EnvConfig

EnvSource: TypeAlias = str | Callable[..., Any] | Mapping[str, Any] | EnvConfig

_EPISODES, _GAMES = 10, 100


def evaluate(
    run: PlayerSource,
    episodes: int | None = None,
    *,
    baseline: PlayerSource | None = None,
    opponent: PlayerSource | None = None,
    best: bool | None = None,
    stochastic: bool = False,
    seed: int = 0,
    lesson: int | None = None,
    env: EnvSource | None = None,
    settings: Sequence[str] = (),
    model: Callable[..., Any] | None = None,
    video: str | os.PathLike[str] | None = None,
    render: bool = False,
    record: str | os.PathLike[str] | None = None,
    max_episode_steps: int | None = None,
    processes: int | None = None,
    trust: bool = False,
) -> Evaluation:
    """Plays episodes, as `rollcast eval` does. It imports the code that the run's config names.

    Args:
        run: What `train` returned, a run directory, the folder of one checkpoint in it, or a shared
            policy's folder or Hub id. It may also be `"random"` or a function from an observation
            to an action, with an `env`.
        episodes: How many to play. Default: 10, or 100 against an opponent.
        baseline: Any such player, who plays the same seeds. The result's `baseline` compares them.
        opponent: Any such player. The run plays it from each seat in turn, and the result is a
            `Match`. Default: none, or `"random"` after self-play.
        best: True takes the best checkpoint, and False the newest. Default: the newest, unless the
            best scored clearly more.
        stochastic: Sample actions, as in training, instead of taking the likeliest.
        seed: The seed of the envs, and of any sampling.
        lesson: The lesson of the run's curricula to play. Default: the last.
        env: Anything that `train` takes as its `env`, which is laid over the run's key by key, as
            in `{"kwargs": {"prices": held_out}}`. Another env gets those of the run's kwargs that
            it takes. Without a run, it may also be a config file or a preset.
        settings: Conditions as `--set` takes them, such as `"env.kwargs.g=3.7"`.
        model: Your encoder's or model's class, if the run cannot import it by name.
        video: An `.mp4` or `.gif` file to record to.
        render: Play in a window, at real speed.
        record: A new folder, in which the episodes are saved as a Minari dataset.
        max_episode_steps: Cut off longer episodes. Default: the run's `eval.max_episode_steps`.
        processes: The most that a long evaluation uses, each with copies of your env and
            functions. Default: one for each core. The result does not depend on it.
        trust: Let a shared policy run the code that it names.
    """
    with restoring_process():
        own = FoundPlayer.find(run, best, model, trust)
        if opponent is None and not record and is_from_self_play(own):
            opponent = RANDOM
        watching = Watching(video, render, record)
        if opponent and record:
            raise UsageError(
                "--record saves what one player does in all seats, so give no --opponent."
            )
        if baseline and any(watching):
            raise UsageError("--baseline goes with none of --video, --render and --record.")
        others = [FoundPlayer.find(each, trust=trust) for each in (baseline, opponent) if each]
        count = episodes if episodes is not None else _GAMES if opponent else _EPISODES
        changes = _changes(env, settings)
        plan = Plan([own, *others], changes, count, seed, stochastic, lesson, max_episode_steps)
        rival = len(others) if opponent else None
        pairs = [(0, rival), (1, rival)] if baseline else [(0, rival)]
        result, *theirs = play(plan, pairs, watching, processes)
    compared = Comparison.of(others[0].name, result, theirs[0]) if theirs else None
    return dataclasses.replace(result, baseline=compared)


def round_robin(
    run: str | os.PathLike[str],
    opponents: Sequence[PlayerSource],
    episodes: int | None = None,
    *,
    best: bool | None = None,
    stochastic: bool = False,
    seed: int = 0,
    lesson: int | None = None,
    env: EnvSource | None = None,
    settings: Sequence[str] = (),
    max_episode_steps: int | None = None,
    processes: int | None = None,
    trust: bool = False,
) -> CrossTable:
    """Has each two of the run and its opponents play `episodes` games, by default 100, in its env.

    The other arguments are those of `evaluate`.
    """
    with restoring_process():
        players = [FoundPlayer.find(run, best, trust=trust)]
        players += [FoundPlayer.find(each, trust=trust) for each in opponents]
        names, count = [each.name for each in players], _GAMES if episodes is None else episodes
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise UsageError(f"{twice} is among the players twice.")
        changes = _changes(env, settings)
        plan = Plan(players, changes, count, seed, stochastic, lesson, max_episode_steps)
        pairs = list(itertools.combinations(range(len(players)), 2))
        matches = play(plan, pairs, Watching(), processes)
    keys = [field.name for field in dataclasses.fields(Pairing) if field.name != "player"]
    pairings = [
        Pairing(player=names[own], **{key: getattr(match, key) for key in keys})
        for (own, _), match in zip(pairs, matches, strict=True)
    ]
    return CrossTable.of(names, pairings)


def is_from_self_play(player: FoundPlayer) -> bool:
    return bool(player.checkpoint and player.checkpoint.config.get("self_play"))


def play(
    plan: Plan, pairs: Sequence[tuple[int, int | None]], watching: Watching, processes: int | None
) -> list[Evaluation]:
    """Returns the result of each pair of a player and its opponent, if it has one."""
    with ExitStack() as stack:
        helpers = stack.enter_context(closing(Helpers(plan, processes)))
        runner = EpisodeRunner(plan, stack, watching)
        shares = [runner.shares(*pair) for pair in pairs]
        played = iter(helpers.play(runner, [share for own in shares for share in own]))
    results, setup = [], runner.setup
    for (player, opponent), own in zip(pairs, shares, strict=True):
        parts = list(itertools.islice(played, len(own)))
        steps = setup.steps if isinstance(setup, Trained) and not player else 0
        result = Evaluation.from_episodes(
            join_episodes([p.episodes for p in parts]), setup.config, steps
        )
        if opponent is not None:
            games = [game for part in parts for game in part.games]
            scores = Pairing.between("", plan.players[opponent].name, games, runner.seats)
            result = Match(
                **vars(result), **{k: v for k, v in vars(scores).items() if k != "player"}
            )
        results.append(result)
    return results


def _changes(env: EnvSource | None, settings: Sequence[str]) -> list[ConfigLayer]:
    layers = [from_assignment(setting, "--set") for setting in settings]
    if env is None:
        return layers
    refuse_built_env(env)
    check_nesting(env, "env")
    given = as_settings({"env": os.fspath(env) if isinstance(env, os.PathLike) else env})
    return [*layers, ConfigLayer(given, {("env",): "env"})]
