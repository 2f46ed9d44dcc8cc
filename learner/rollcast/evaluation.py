"""Plays episodes with a trained policy, in this process."""

import dataclasses
import inspect
import json
import math
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec as Registered

from rollcast.env_paths import enter_env_folder, with_full_paths
from rollcast.guest import restoring_process
from rollcast.user_objects import reference_and_kwargs, reference_to
from rollcast_actor.adapters.registry import find_env
from rollcast_actor.envs.batch import AgentGroup
from rollcast_actor.pool.env_pool import EnvPool
from rollcast_actor.rollout import evaluation
from rollcast_actor.rollout.video import frames_per_second, video_file, window
from rollcast_common.data.spaces import check_same_spaces
from rollcast_common.envs.spec import DEFAULT_POLICY, EnvSpec
from rollcast_common.envs.unity import REAL_SPEED, is_unity, with_env
from rollcast_common.errors import RollcastError, UsageError, wrap_user_errors
from rollcast_common.logs import log
from rollcast_common.user_code import references
from rollcast_learner.app.trained import Trained, load_trained
from rollcast_learner.core.screening import is_valid_number
from rollcast_learner.models.acting import TorchPolicy
from rollcast_learner.storage.finding import pick_policy
from rollcast_learner.training.scoring import describe_exceptions, score, were_cut

_MOST_ENVS = 16
_PROGRESS_SECONDS = 5.0


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The result of `evaluate`. Returns are the env's own, before any wrapper changed them."""

    mean_return: float
    std_return: float
    episodes: int
    returns: list[float]
    lengths: list[int]
    steps: int
    """How many steps the policy was trained on."""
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
            f"{np.mean(self.lengths):,.0f} steps, with the policy of step {self.steps:,}."
            f"{describe_exceptions(self.left_out, sum(self.cut), max(self.lengths))}"
        ) + "".join(f"\n  {name}: {mean:.5g}" for name, mean in self.policies.items())


def evaluate(
    run: str | os.PathLike[str],
    episodes: int = 10,
    *,
    best: bool | None = None,
    stochastic: bool = False,
    seed: int = 0,
    lesson: int | None = None,
    env: str | Callable[..., Any] | None = None,
    model: Callable[..., Any] | None = None,
    video: str | os.PathLike[str] | None = None,
    render: bool = False,
    max_episode_steps: int | None = None,
) -> Evaluation:
    """Plays episodes, as `rollcast eval` does. It imports the code that the run's config names.

    Args:
        run: A run directory, local or `s3://`, or the folder of one checkpoint in it.
        best: True takes the best checkpoint, and False the newest. Default: the newest, unless the
            best scored clearly more.
        stochastic: Sample actions, as in training, instead of taking the likeliest.
        seed: The seed of the envs, and of any sampling.
        lesson: The lesson of the run's curricula to play. Default: the last.
        env: Another env with the same spaces. It gets the run's wrappers, and those of its
            kwargs that it takes and that a `functools.partial` does not set.
        model: Your encoder's or model's class, if the run cannot import it by name.
        video: An `.mp4` or `.gif` file to record to.
        render: Play in a window, at real speed.
        max_episode_steps: Cut off longer episodes. Default: the run's `eval.max_episode_steps`.
    """
    if episodes < 1:
        raise UsageError("episodes should be at least 1.")
    if max_episode_steps is not None and max_episode_steps < 1:
        raise UsageError("max_episode_steps should be at least 1.")
    with restoring_process(), ExitStack() as stack:
        policies = load_trained(run, best, reference_to(model) if model else None)
        trained = next(iter(policies.values()))
        config = trained.config
        if lesson is not None and not config.curricula:
            raise UsageError(f"{run} has no curriculum, and so no lessons.")
        video = video and Path(video).absolute()
        spec = _other_env(trained, env) if env else stack.enter_context(enter_env_folder(trained))
        watched = bool(video or render)
        if render and is_unity(spec.id):  # The player has a window of its own.
            spec, render = dataclasses.replace(spec, kwargs=spec.kwargs | REAL_SPEED), False
        pool = EnvPool(
            spec,
            1 if watched else min(episodes, _MOST_ENVS, config.envs or _MOST_ENVS),
            spawn=False,
            render=watched,
            first_seed=seed,
            curriculum=config.fixed_curriculum(lesson),
        )
        (envs,) = stack.enter_context(closing(pool)).batches(1)
        viewers: list[evaluation.Viewer] = []
        if video:
            file = video_file(Path(video), frames_per_second(envs, spec))
            viewers.append(stack.enter_context(file))
        if render:
            viewers.append(stack.enter_context(window(spec.id, frames_per_second(envs, spec))))
        act = evaluation.make_batch_act_fn(envs, partial(_act_for, policies, stochastic, seed))

        limit = max_episode_steps or config.eval.max_episode_steps
        progress = _Progress(episodes, limit)
        with wrap_user_errors(f"{spec.id} failed", RollcastError):
            played = evaluation.play_episodes(
                envs, act, episodes, seed, limit, viewers=viewers, on_progress=progress
            )
    returns, by_policy = score(played, config)
    counted = [*filter(is_valid_number, returns)]
    return Evaluation(
        mean_return=float(np.mean(counted or math.nan)),
        std_return=float(np.std(counted or math.nan)),
        episodes=episodes,
        returns=returns,
        lengths=played.lengths,
        steps=trained.steps,
        policies={} if list(policies) == [DEFAULT_POLICY] else by_policy,
        left_out=episodes - len(counted),
        cut=were_cut(played),
    )


class _Progress:
    """Logs how far a long evaluation has come: soon at first, and then once a minute."""

    def __init__(self, episodes: int, max_steps: int) -> None:
        self._episodes = episodes
        self._max_steps = max_steps
        self._pause = _PROGRESS_SECONDS
        self._last = time.monotonic()

    def __call__(self, ended: int, longest: int) -> None:
        if (now := time.monotonic()) - self._last >= self._pause:
            self._last, self._pause = now, min(2 * self._pause, 60)
            # As a warning, since Python shows nothing less unless logging has been set up.
            log.warning(
                f"{ended} of {self._episodes} episodes have ended. The longest is at step "
                f"{longest:,}, and is cut off at {self._max_steps:,} (--max-episode-steps)."
            )


def _other_env(trained: Trained, env: str | Callable[..., Any]) -> EnvSpec:
    """Returns the caller's env, with the run's kwargs wherever the caller has bound none."""
    reference, kwargs = reference_and_kwargs(env) if callable(env) else (env, {})
    spec = trained.config.env_spec()
    assert spec
    spec = with_env(with_full_paths(spec, trained.home, Path.cwd()), reference)
    inherited = spec.kwargs
    if reference != trained.config.env.id and (unwanted := _not_taken(reference, inherited)):
        log.warning("%s does not take the run's %s.", reference, ", ".join(unwanted))
        inherited = {name: value for name, value in inherited.items() if name not in unwanted}
    return dataclasses.replace(spec, kwargs=inherited | kwargs)


def _not_taken(reference: str, kwargs: dict[str, Any]) -> list[str]:
    """Returns the names among `kwargs` for which an env's class or factory has no parameter."""
    factory: Any = find_env(reference)
    if isinstance(factory, Registered):
        entry = factory.entry_point
        factory = references.resolve(entry) if isinstance(entry, str) else entry
    with suppress(ValueError, TypeError):  # Extension types may have no signature.
        parameters = inspect.signature(factory).parameters
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
            return [name for name in kwargs if name not in parameters]
    return []


def _act_for(
    policies: dict[str, Trained], stochastic: bool, seed: int, index: int, group: AgentGroup
) -> evaluation.ActFn:
    """Returns how a group acts. A frozen policy is part of the task, so it acts as in training."""
    config = next(iter(policies.values())).config
    name = pick_policy(policies, config.policy_name(group.agent_type), "The run")
    module = policies[name].module
    try:
        check_same_spaces(module.contract.spaces, group.spaces)
    except UsageError as error:
        hint = "If the run's actors had an --env of their own, give that here too."
        raise UsageError(f"{error}\n{hint}") from None
    exploration = module.training_exploration * (stochastic or config.is_frozen(name))
    runner = TorchPolicy(module)
    return evaluation.make_act_fn(
        runner, module.contract, group.slots, [seed + (index << 32)], exploration
    )
