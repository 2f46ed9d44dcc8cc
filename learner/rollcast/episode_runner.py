"""Builds a trained run's envs in this process, and plays episodes or matches in them."""

import dataclasses
import inspect
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec as Registered

from rollcast.env_paths import enter_env_folder, with_full_paths
from rollcast.matches import (
    Entrant,
    Pairing,
    score_games,
)
from rollcast.recording import EpisodeRecorder
from rollcast.user_objects import reference_and_kwargs
from rollcast_actor.adapters.registry import find_env
from rollcast_actor.pool.env_pool import EnvPool
from rollcast_actor.rollout import evaluation
from rollcast_actor.rollout.matchmaking import FixedMatchmaker
from rollcast_actor.rollout.video import frames_per_second, video_file, window
from rollcast_common.data.steps import Episodes
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.envs.unity import REAL_SPEED, is_unity, with_env
from rollcast_common.errors import RollcastError, UsageError, wrap_user_errors
from rollcast_common.logs import log
from rollcast_common.user_code import references
from rollcast_learner.app.trained import EnvSetup
from rollcast_learner.demonstrations.minari_dataset import check_destination

_MOST_ENVS = 16
_PROGRESS_SECONDS = 5.0


class EpisodeRunner:
    """Builds a run's envs, and plays the same episodes in them as often as asked."""

    def __init__(self, setup: EnvSetup, episodes: int, seed: int, max_steps: int | None) -> None:
        if episodes < 1:
            raise UsageError("episodes should be at least 1.")
        if max_steps is not None and max_steps < 1:
            raise UsageError("max_episode_steps should be at least 1.")
        self._setup = setup
        self._episodes, self._seed = episodes, seed
        self._max_steps = max_steps or self._setup.config.eval.max_episode_steps
        self._viewers: list[evaluation.Viewer] = []
        self._recorder: EpisodeRecorder | None = None

    def open(
        self,
        stack: ExitStack,
        run: str,
        lesson: int | None,
        env: str | Callable[..., Any] | None,
        video: str | os.PathLike[str] | None = None,
        render: bool = False,
        record: str | os.PathLike[str] | None = None,
    ) -> None:
        setup, config = self._setup, self._setup.config
        if lesson is not None and not config.curricula:
            raise UsageError(f"{run} has no curriculum, and so no lessons.")
        video = video and Path(video).absolute()
        if dataset := Path(record).expanduser().absolute() if record else None:
            check_destination(dataset)
        spec = _other_env(setup, env) if env else stack.enter_context(enter_env_folder(setup))
        watched = bool(video or render)
        if render and is_unity(spec.id):  # The player has a window of its own.
            spec, render = dataclasses.replace(spec, kwargs=spec.kwargs | REAL_SPEED), False
        pool = EnvPool(
            spec,
            1 if watched or record else min(self._episodes, _MOST_ENVS, config.envs or _MOST_ENVS),
            spawn=False,
            render=watched,
            first_seed=self._seed,
            curriculum=config.fixed_curriculum(lesson),
        )
        (self.envs,) = stack.enter_context(closing(pool)).batches(1)
        if dataset:
            self._recorder = EpisodeRecorder(dataset, self.envs, spec, stack)
        if video:
            file = video_file(Path(video), frames_per_second(self.envs, spec))
            self._viewers.append(stack.enter_context(file))
        if render:
            shown = window(spec.id, frames_per_second(self.envs, spec))
            self._viewers.append(stack.enter_context(shown))

    def play(self, act: evaluation.BatchActFn) -> Episodes:
        count, limit = self._episodes, self._max_steps
        shown: dict[str, Any] = {"viewers": self._viewers, "on_progress": _Progress(count, limit)}
        with wrap_user_errors(f"{self.envs.name} failed", RollcastError):
            return evaluation.play_episodes(
                self.envs, act, count, self._seed, limit, recorder=self._recorder, **shown
            )

    def match(self, own: Entrant, rival: Entrant) -> tuple[Episodes, Pairing]:
        players = own.build([self._seed, 0]), rival.build([self._seed, 1])
        self.envs.set_matchmaker(matchmaker := FixedMatchmaker(*players, self._seed))
        with wrap_user_errors(f"{self.envs.name} failed", RollcastError):
            self.envs.reset_groups(self._seed)
            while len(seats := self.envs.seats()) < 2:
                self.envs.step_groups({})
        played = self.play(lambda _: {})
        in_all, by_seat = score_games(matchmaker, self._episodes, seats)
        return played, Pairing(**vars(in_all), player=own.name, opponent=rival.name, seats=by_seat)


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


def _other_env(setup: EnvSetup, env: str | Callable[..., Any]) -> EnvSpec:
    """Returns the caller's env, with the run's kwargs wherever the caller has bound none."""
    reference, kwargs = reference_and_kwargs(env) if callable(env) else (env, {})
    named = setup.config.env.model_copy(update={"id": setup.config.env.id or reference})
    spec = setup.config.model_copy(update={"env": named}).env_spec()
    assert spec
    spec = with_env(with_full_paths(spec, setup.home, Path.cwd()), reference)
    inherited = spec.kwargs
    if reference != setup.config.env.id and (unwanted := _not_taken(reference, inherited)):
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
