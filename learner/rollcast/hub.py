"""Writes a policy as a folder in the layout of the Hugging Face Hub. It uploads nothing."""

import dataclasses
import importlib.util
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rollcast.evaluation import is_from_self_play, play
from rollcast.exporting import write_onnx
from rollcast.guest import restoring_process
from rollcast.playing.players import FoundPlayer
from rollcast.playing.results import Evaluation
from rollcast.playing.runner import Plan, Watching
from rollcast_common.data.games import RANDOM
from rollcast_common.errors import RollcastError, UsageError, missing_extra
from rollcast_common.logs import log
from rollcast_common.storage.locations import wrap_os_errors
from rollcast_common.user_code.values import names_not_stored
from rollcast_learner.core.config import yaml_text
from rollcast_learner.core.config.env import EnvConfig
from rollcast_learner.storage.format import Checkpoint, write_checkpoint
from rollcast_learner.storage.sharing import ENV_KEYS, MODEL_KEYS, for_sharing, named_code

_CARD, _SCORES, _VIDEO = "README.md", "results.json", "replay.mp4"
_VIDEO_STEPS = 3000


def export_to_hub(
    run: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    episodes: int = 100,
    *,
    best: bool | None = None,
    stochastic: bool = False,
    model: Callable[..., Any] | None = None,
    force: bool = False,
    trust: bool = False,
) -> Path:
    """Writes a run's policies, a model card, their scores and a video, and returns the folder.

    The folder has the env's arguments, without any secret, and none of your code.

    Args:
        episodes: How many to play for the scores.
        force: Replace files of the same names in the folder. Others always stay.

    The other arguments are those of `evaluate`.
    """
    if not importlib.util.find_spec("huggingface_hub"):
        raise missing_extra("A folder for the Hub", "huggingface_hub", "hub")
    target = Path(folder).expanduser().absolute()
    if not force and any(target.glob("*")):
        _refuse_replacing(target, [_CARD, _SCORES, _VIDEO, "checkpoint.json"])
    with restoring_process(), tempfile.TemporaryDirectory() as scratch:
        found, made = FoundPlayer.find(run, best, model, trust), Path(scratch)
        policies = found.load()
        assert found.checkpoint
        write_checkpoint(made, shared := for_sharing(found.checkpoint))
        env = {"env": EnvConfig.model_validate(shared.config["env"])}
        for number, trained in enumerate(policies.values()):
            file = made / f"policy{f'-{number}' * (len(policies) > 1)}.onnx"
            own = dataclasses.replace(trained, config=trained.config.model_copy(update=env))
            _attempt("ONNX file", write_onnx, own, file, stochastic, False)
        rivals = [FoundPlayer(RANDOM)] * is_from_self_play(found)
        plan = Plan([found, *rivals], [], episodes, stochastic=stochastic)
        pairs = [(0, len(rivals) or None)]
        scores = None
        if results := _attempt("scores", play, plan, pairs, Watching(), None):
            (made / _SCORES).write_text((scores := results[0]).to_json())
            plan = dataclasses.replace(plan, episodes=1, max_steps=_VIDEO_STEPS)
            _attempt("video", play, plan, pairs, Watching(video=made / _VIDEO), 1)
        _model_card(shared, scores, stochastic, made).save(made / _CARD)
        if not force:
            _refuse_replacing(target, [file.name for file in made.iterdir()])
        with wrap_os_errors(f"Cannot write to {target}"):
            target.mkdir(parents=True, exist_ok=True)
            for file in made.iterdir():
                shutil.copyfile(file, target / file.name)
    return Path(folder)


def _refuse_replacing(folder: Path, names: list[str]) -> None:
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise UsageError(f"{folder / taken[0]} is already there. Give --force, or another folder.")


def _attempt(part: str, make: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return make(*arguments)
    except RollcastError as error:
        log.warning("The folder has no %s. %s", part, error)
        return None


def _model_card(shared: Checkpoint, scores: Evaluation | None, sampled: bool, folder: Path) -> Any:
    from huggingface_hub import EvalResult, ModelCard, ModelCardData

    config, steps = shared.config, shared.run["stats"]["steps"]
    env, algo = (
        re.sub(r"[^\w./-]+", "-", str(name).rpartition(":")[2] or "unity")
        for name in (config["env"]["id"] or "demonstrations", config["algo"]["name"])
    )
    task = "reinforcement-learning"
    data = ModelCardData(
        library_name="rollcast",
        pipeline_tag=task,
        tags=[env, algo, task, "deep-reinforcement-learning"],
        model_name=f"{algo}-{env}",
    )
    parts = [
        f"# `{algo}` on `{env}`",
        f"This policy was trained with Rollcast for {steps:,} steps.",
    ]
    if scores:
        mean = f"{scores.mean_return:.2f} +/- {scores.std_return:.2f}"
        data.eval_results = [EvalResult(task, env, env, "mean_reward", mean, task, verified=False)]
        how = "sampled" if sampled else "its likeliest"
        parts += ["## Scores", f"It took {how} actions, on the seeds from 0 up.", _fenced(scores)]
    if (folder / _VIDEO).exists():
        parts.append(f"[`{_VIDEO}`]({_VIDEO}) shows the first episode.")
    code = named_code(config, MODEL_KEYS + ENV_KEYS)
    commands = [f"rollcast eval USER/NAME{' --trust' * bool(code)}"]
    commands += [f"rollcast train --init-from USER/NAME{' --trust' * bool(code)}"]
    parts += [
        "## Use",
        "`USER/NAME` is this model's id, or its folder.",
        _fenced("\n".join(commands)),
    ]
    if needed := code + names_not_stored(config):
        parts += ["It needs these, which are not in this folder:", _fenced("\n".join(needed))]
    settings = {key: config[key] for key in ("env", "algo", "model", "policies") if config[key]}
    parts += ["## Settings", _fenced(yaml_text.write(settings).strip(), "yaml")]
    return ModelCard(f"---\n{data.to_yaml()}\n---\n\n" + "\n\n".join(parts) + "\n")


def _fenced(text: object, language: str = "") -> str:
    """Returns a code block that no backticks in the text can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", str(text)))])
    return f"{fence}{language}\n{text}\n{fence}"
