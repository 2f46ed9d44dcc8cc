"""Plays episodes with a trained policy, in this process."""

import dataclasses
import json
import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rollcast.providing import provide, providing
from rollcast_actor.envs.build import EnvPool
from rollcast_actor.envs.group import Steps
from rollcast_actor.episodes import acting_for, acting_with, play_episodes
from rollcast_actor.screens import Screen, Video, Window, frames_per_second, picture_of
from rollcast_common.errors import RollcastError, UsageError, blamed_on
from rollcast_common.spaces import Arrays, check_same
from rollcast_learner.checkpoints.trained import load_trained
from rollcast_learner.networks.acting import TorchPolicy
from rollcast_learner.shipping import as_shipped

_MOST_ENVS = 16


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The env's own returns, whatever wrappers made of its rewards."""

    mean_return: float
    std_return: float
    episodes: int
    returns: list[float]
    lengths: list[int]
    steps: int
    """How many steps the policy was trained on."""

    def to_json(self) -> str:
        # JSON has no NaN or infinity, which an env may pay.
        plain = json.loads(json.dumps(dataclasses.asdict(self)), parse_constant=lambda _: None)
        return json.dumps(plain)

    def __str__(self) -> str:
        return (
            f"Mean return {self.mean_return:.5g} (deviation {self.std_return:.3g}, from "
            f"{min(self.returns):.5g} to {max(self.returns):.5g}) over {self.episodes} episodes of "
            f"{np.mean(self.lengths):,.0f} steps, with the policy of step {self.steps:,}."
        )


def evaluate(
    run: str | os.PathLike[str],
    episodes: int = 10,
    *,
    best: bool = False,
    stochastic: bool = False,
    seed: int = 0,
    env: str | Callable[..., Any] | None = None,
    model: Callable[..., Any] | None = None,
    video: str | os.PathLike[str] | None = None,
    render: bool = False,
) -> Evaluation:
    """Play episodes, as `rollcast eval` does. It imports the code that the run's config names.

    Args:
        run: A run directory, local or `s3://`, or the folder of one checkpoint in it.
        best: Take the checkpoint that did best in evaluation, not the newest.
        stochastic: Sample actions, as in training, instead of taking the likeliest.
        seed: Of the envs, and of any sampling.
        env: Another env with the same spaces. It gets the run's kwargs and wrappers.
        model: Your encoder's or model's class, if the run cannot import it by name.
        video: An `.mp4` or `.gif` file to record to.
        render: Play in a window, at real speed.
    """
    if episodes < 1:
        raise UsageError("episodes should be at least 1.")
    with providing(), ExitStack() as stack:
        trained = load_trained(run, best, provide(model) if model else None)
        config, contract = trained.config, trained.module.contract
        video = video and Path(video).absolute()
        spec = config.env.spec() if env else stack.enter_context(as_shipped(config, trained.home))
        assert spec
        if env:
            spec = dataclasses.replace(spec, id=provide(env) if callable(env) else env)
        watched = bool(video or render)
        pool = EnvPool(
            spec,
            1 if watched else min(episodes, _MOST_ENVS),
            spawn=False,
            render=watched,
            first_seed=seed,
        )
        (envs,) = stack.enter_context(closing(pool)).groups(1)
        screens: list[Screen] = []
        if video:
            screens.append(stack.enter_context(Video(Path(video), frames_per_second(envs, spec))))
        if render:
            screens.append(
                stack.enter_context(closing(Window(spec.id, frames_per_second(envs, spec))))
            )
        policy = TorchPolicy(trained.module, torch.device("cpu"))
        choose = acting_for(
            envs,
            lambda *_: acting_with(
                policy, contract, envs.slots, [seed], trained.module.sampling * stochastic
            ),
        )

        def act(step: Steps) -> dict[int, Arrays]:
            if screens:
                picture = picture_of(envs)
                for screen in screens:
                    screen.show(picture)
            return choose(step)

        with blamed_on(f"{spec.id} failed", RollcastError):
            envs.reset(seed)
            check_same(contract.spaces, envs.spaces)
            played = play_episodes(envs, act, episodes, seed, config.eval.max_episode_steps)
    return Evaluation(
        mean_return=float(np.mean(played.returns)),
        std_return=float(np.std(played.returns)),
        episodes=episodes,
        returns=played.returns,
        lengths=played.lengths,
        steps=trained.steps,
    )
