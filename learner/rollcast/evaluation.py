"""Plays episodes with a trained policy, in this process."""

import dataclasses
import itertools
import json
import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rollcast.checking import config_for
from rollcast.episode_runner import EpisodeRunner
from rollcast.guest import restoring_process
from rollcast.matches import (
    CrossTable,
    PlayerSource,
    Score,
    check_distinct,
    is_run,
    load_entrant,
    name_of,
    run_as_entrant,
)
from rollcast.user_objects import reference_and_kwargs, reference_to
from rollcast_actor.envs.batch import AgentGroup
from rollcast_actor.rollout import evaluation
from rollcast_actor.rollout.players import RandomPlayer
from rollcast_actor.rollout.scripted import ScriptedActFn
from rollcast_common.data.games import RANDOM
from rollcast_common.data.spaces import check_same_spaces
from rollcast_common.data.steps import Episodes
from rollcast_common.envs.spec import DEFAULT_POLICY
from rollcast_common.errors import UsageError
from rollcast_common.user_code import references
from rollcast_learner.app.trained import EnvSetup, Trained, fitted_to_env, load_trained
from rollcast_learner.core.screening import is_valid_number
from rollcast_learner.models.acting import TorchPolicy
from rollcast_learner.storage.finding import pick_policy
from rollcast_learner.training.scoring import describe_exceptions, score, were_cut

_EPISODES, _GAMES = 10, 100


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The result of `evaluate`. Returns are the env's own, before any wrapper changed them."""

    mean_return: float
    std_return: float
    episodes: int
    returns: list[float]
    lengths: list[int]
    steps: int
    """How many steps the policy was trained on, or 0 for a function."""
    policies: dict[str, float] = dataclasses.field(default_factory=dict)
    """If the run has several policies, this holds the mean return of each one's agents."""
    left_out: int = 0
    """How many of the `returns` are NaN, infinite or huge, and so count towards no mean."""
    cut: list[bool] = dataclasses.field(default_factory=list)
    """Whether each episode was cut off at the limit of steps, before it had ended."""

    def to_json(self) -> str:
        # JSON has no NaN or infinity, which an env may pay.
        plain = json.loads(json.dumps(dataclasses.asdict(self)), parse_constant=lambda _: None)
        return json.dumps(plain)

    def __str__(self) -> str:
        counted = [*filter(is_valid_number, self.returns)]
        low, high = min(counted, default=math.nan), max(counted, default=math.nan)
        return (
            f"Mean return {self.mean_return:.5g} (deviation {self.std_return:.3g}, from "
            f"{low:.5g} to {high:.5g}) over {len(counted)} episodes of "
            f"{np.mean(self.lengths):,.0f} steps"
            f"{f', with the policy of step {self.steps:,}' if self.steps else ''}."
            f"{describe_exceptions(self.left_out, sum(self.cut), max(self.lengths))}"
        ) + "".join(f"\n  {name}: {mean:.5g}" for name, mean in self.policies.items())


@dataclass(frozen=True, kw_only=True)
class Match(Evaluation, Score):
    """The result of `evaluate` against an opponent. The returns are those of the run's side."""

    opponent: str
    seats: dict[str, Score]
    """The run's score with each team."""

    def __str__(self) -> str:
        seats = (f"  As {seat}: {own.describe()}" for seat, own in self.seats.items())
        heading = f"Against {self.opponent}: {self.describe()}"
        return "\n".join([heading, *seats, Evaluation.__str__(self)])


def evaluate(
    run: PlayerSource,
    episodes: int | None = None,
    *,
    opponent: PlayerSource | None = None,
    best: bool | None = None,
    stochastic: bool = False,
    seed: int = 0,
    lesson: int | None = None,
    env: str | Callable[..., Any] | None = None,
    model: Callable[..., Any] | None = None,
    video: str | os.PathLike[str] | None = None,
    render: bool = False,
    record: str | os.PathLike[str] | None = None,
    max_episode_steps: int | None = None,
) -> Evaluation:
    """Plays episodes, as `rollcast eval` does. It imports the code that the run's config names.

    Args:
        run: A run directory, local or `s3://`, or the folder of one checkpoint in it. It may also
            be `"random"` or a function from an observation to an action, with an `env`.
        episodes: How many to play. Default: 10, or 100 against an opponent.
        opponent: `"random"`, a run, a checkpoint, or a function from an observation to an action.
            The run plays it from each seat in turn, and the result is a `Match`. Default: none, or
            `"random"` after self-play.
        best: True takes the best checkpoint, and False the newest. Default: the newest, unless the
            best scored clearly more.
        stochastic: Sample actions, as in training, instead of taking the likeliest.
        seed: The seed of the envs, and of any sampling.
        lesson: The lesson of the run's curricula to play. Default: the last.
        env: Another env with the same spaces. It gets the run's wrappers, and those of its
            kwargs that it takes and that a `functools.partial` does not set. Without a run, it may
            also be a config file or a preset.
        model: Your encoder's or model's class, if the run cannot import it by name.
        video: An `.mp4` or `.gif` file to record to.
        render: Play in a window, at real speed.
        record: A new folder, in which the episodes are saved as a Minari dataset.
        max_episode_steps: Cut off longer episodes. Default: the run's `eval.max_episode_steps`.
    """
    with restoring_process(), ExitStack() as stack:
        # An opponent's path starts from here, and the env may take the process elsewhere.
        rival = None if opponent is None else load_entrant(opponent, stochastic)
        setup: EnvSetup
        name = name_of(run)
        if is_run(run):
            policies = load_trained(name, best, reference_to(model) if model else None)
            setup, own = next(iter(policies.values())), run_as_entrant(name, policies, stochastic)
            act_for: Callable[..., evaluation.ActFn] = partial(_act_for, policies, stochastic, seed)
        else:
            own, act_for = load_entrant(run, stochastic), _script_act_for(name, seed)
            setup, env = _setup_without_run(name, env), None
        if not (rival or record) and setup.config.self_play:
            rival = load_entrant(RANDOM, stochastic)
        if rival and record:
            raise UsageError(
                "--record saves what one player does in all seats, so give no --opponent."
            )
        count = episodes if episodes is not None else _GAMES if rival else _EPISODES
        runner = EpisodeRunner(setup, count, seed, max_episode_steps)
        runner.open(stack, name, lesson, env, video, render, record)
        if not rival:
            return _summarize(
                runner.play(evaluation.make_batch_act_fn(runner.envs, act_for)), setup
            )
        played, pairing = runner.match(own, rival)
    scores = {key: value for key, value in vars(pairing).items() if key != "player"}
    return Match(**vars(_summarize(played, setup)), **scores)


def round_robin(
    run: str | os.PathLike[str],
    opponents: Sequence[PlayerSource],
    episodes: int | None = None,
    *,
    best: bool | None = None,
    stochastic: bool = False,
    seed: int = 0,
    lesson: int | None = None,
    env: str | Callable[..., Any] | None = None,
    max_episode_steps: int | None = None,
) -> CrossTable:
    """Has each two of the run and its opponents play `episodes` games, by default 100, in its env.

    The other arguments are those of `evaluate`.
    """
    with restoring_process(), ExitStack() as stack:
        others = [load_entrant(each, stochastic) for each in opponents]
        policies = load_trained(run, best)
        entrants = [run_as_entrant(os.fspath(run), policies, stochastic), *others]
        names, trained = check_distinct(entrants), next(iter(policies.values()))
        runner = EpisodeRunner(
            trained, _GAMES if episodes is None else episodes, seed, max_episode_steps
        )
        runner.open(stack, names[0], lesson, env)
        pairings = [runner.match(*pair)[1] for pair in itertools.combinations(entrants, 2)]
    return CrossTable.of(names, pairings)


def _setup_without_run(name: str, env: str | Callable[..., Any] | None) -> EnvSetup:
    if not env:
        raise UsageError(f"{name} is not a run, so give --env: an env, or a run's config.yaml.")
    reference, kwargs = reference_and_kwargs(env) if callable(env) else (os.fspath(env), {})
    config = config_for(reference, [])
    own = config.env.model_copy(update={"kwargs": config.env.kwargs | kwargs})
    return EnvSetup(config.model_copy(update={"env": own}), Path.cwd())


def _script_act_for(name: str, seed: int) -> Callable[[int, AgentGroup], evaluation.ActFn]:
    if name == RANDOM:
        return lambda index, group: partial(RandomPlayer([seed, index]).draw, group.spaces)
    script = references.resolve(name)
    return lambda _, group: ScriptedActFn(name, script, group)


def _summarize(played: Episodes, setup: EnvSetup) -> Evaluation:
    returns, by_policy = score(played, setup.config)
    counted = [*filter(is_valid_number, returns)]
    return Evaluation(
        mean_return=float(np.mean(counted or math.nan)),
        std_return=float(np.std(counted or math.nan)),
        episodes=len(returns),
        returns=returns,
        lengths=played.lengths,
        steps=setup.steps if isinstance(setup, Trained) else 0,
        policies={} if by_policy.keys() <= {DEFAULT_POLICY} else by_policy,
        left_out=len(returns) - len(counted),
        cut=were_cut(played),
    )


def _act_for(
    policies: dict[str, Trained], stochastic: bool, seed: int, index: int, group: AgentGroup
) -> evaluation.ActFn:
    """Returns how a group acts. A frozen policy is part of the task, so it acts as in training."""
    config = next(iter(policies.values())).config
    name = config.policy_name(group.agent_type)
    # Without an env, a run cannot have known what its agents are called.
    name = pick_policy(policies, name if config.needs_actors else None, "The run", like=name)
    module = fitted_to_env(policies[name], name, group.spaces)
    try:
        check_same_spaces(module.contract.spaces, group.spaces)
    except UsageError as error:
        hint = "\nIf the run's actors had an --env of their own, give that here too."
        raise UsageError(f"{error}{hint * config.needs_actors}") from None
    exploration = module.training_exploration * (stochastic or config.is_frozen(name))
    runner = TorchPolicy(module)
    return evaluation.make_act_fn(
        runner, module.contract, group.slots, [seed + (index << 32)], exploration
    )
