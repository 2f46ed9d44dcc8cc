"""Converts what Rollcast has once for a run: the env, steps, checkpoints, seed and device."""

import re
from typing import Any

from rollcast.mlagents.behaviours import NO_WEIGHTS
from rollcast.mlagents.reader import Category, Reader, items
from rollcast.mlagents.trainer_file import TrainerFile
from rollcast_common.data.limits import MAX_SLOTS
from rollcast_learner.core.config.self_play import MAX_POOL, MOST_CURRENT

_MAX_STEPS = 500_000
_KEEP = 5
_ENGINE_MINIMUMS = {
    "width": 1,
    "height": 1,
    "quality_level": 0,
    "target_frame_rate": -1,
    "capture_frame_rate": 0,
}


def env_settings(top: Reader, build: str | None) -> dict[str, Any]:
    report, given, engine = top.report, top.section("env_settings"), top.section("engine_settings")
    if build:
        given.note(Category.UNUSED, "--env takes its place.", "env_path")
    build = build.removeprefix("unity:") if build else given.text("env_path")
    count = given.integer("num_envs", 1, high=MAX_SLOTS)

    kwargs: dict[str, Any] = {}
    if not build:
        reason = "No build is named, so the run waits for the Editor. To name one, give --env PATH."
        report.note(Category.CHECK, reason)
        reason = "It is for builds. There is one Editor, on a port of its own."
        given.note(Category.UNUSED, reason, "num_envs", "base_port", "env_args")
    else:
        if given.find("base_port"):
            kwargs["base_port"] = given.integer("base_port", 0, high=65535)
        if arguments := items(report, given.find("env_args")):
            kwargs["args"] = [argument.value for argument in arguments]
        for argument in arguments:
            report.mark_read(argument)
            if not isinstance(argument.value, str):
                report.error(argument, "each of env_args should be one word. Put it in quotes.")
    if given.find("num_areas"):
        kwargs["num_areas"] = given.integer("num_areas", 0)
    if given.find("timeout_wait"):
        kwargs["timeout_seconds"] = given.integer("timeout_wait", 0)
    if engine.find("no_graphics"):
        kwargs["no_graphics"] = engine.flag("no_graphics")
    if engine.find("time_scale"):
        kwargs["time_scale"] = engine.number("time_scale", 0)
    kwargs |= {
        key: engine.integer(key, 0, low)
        for key, low in _ENGINE_MINIMUMS.items()
        if engine.find(key)
    }
    engine.drop_flag("no_graphics_monitor", "env.kwargs.no_graphics holds for all players.")

    env = {"id": f"unity:{build}"} | ({"kwargs": kwargs} if kwargs else {})
    # Left to itself, `rollcast train` would start an actor, and so players, for each spare core.
    return {"env": env, "actors": 1, "envs": count if build else 1}


def steps_and_checkpoints(trainer_file: TrainerFile, chosen: bool) -> dict[str, Any]:
    """Adds up the limits and intervals that ML-Agents has for each behaviour."""
    report, converted = trainer_file.top.report, trainer_file.behaviours
    behaviours = [each.source for each in (trainer_file.default, *converted.values()) if each]
    # A flat file serves many scenes at once, and only a curriculum tells which is meant.
    narrowed = trainer_file.flat and trainer_file.with_curriculum and not chosen
    names = trainer_file.with_curriculum if narrowed else list(converted)
    counted = [converted[name].source for name in names] or behaviours

    limits = [own.integer("max_steps", _MAX_STEPS) for own in counted]
    entries = [entry for own in counted for entry in own.find_all("max_steps")]
    if trainer_file.flat and len(counted) > 1 and not (chosen or narrowed):
        reason = (
            "The file may serve many scenes, so `steps` is the highest of these. For the limits of "
            "your scene, name each of its behaviours with --behavior."
        )
        report.note(Category.CHECK, reason, *entries)
        counted, limits = [counted[limits.index(max(limits))]], [max(limits)]
    elif len(counted) > 1:
        which = " and ".join(names) if len(names) < 4 else f"all {len(names)} behaviours"
        reason = f"`steps` is the sum for {which}. They train, and their schedules run, to its end."
        hint = "" if chosen else " If the scene has other ones or fewer, name each with --behavior."
        report.note(Category.CHANGED if chosen else Category.CHECK, reason + hint, *entries)
    if trainer_file.flat:
        reason = (
            "Up to ML-Agents 0.13, it counted steps of the whole scene. If the file is that old, "
            "multiply `steps` by the number of agents in the scene."
        )
        report.note(Category.CHECK, reason, *entries)

    keys = ("max_steps", "keep_checkpoints", "checkpoint_interval", "even_checkpoints")
    used = {entry for own in counted for entry in own.find_all(*keys)}
    used |= set(entries)
    if unused := [
        entry for own in behaviours for entry in own.find_all(*keys) if entry not in used
    ]:
        reason = "Each behaviour has its own."
        if trainer_file.flat and not chosen:
            reason = "Only what holds for the behaviour with the most steps counts for the run."
        if narrowed:
            reason = "Only what holds for the behaviours with a curriculum counts for the run."
        report.note(Category.UNUSED, reason, *unused)
    checkpoint = _checkpoints(counted, limits)
    return {"steps": sum(limits)} | ({"checkpoint": checkpoint} if checkpoint else {})


def _checkpoints(behaviours: list[Reader], limits: list[int]) -> dict[str, Any]:
    keeps, intervals, spaced = [], [], False
    for own, limit in zip(behaviours, limits, strict=True):
        keep = own.integer("keep_checkpoints", _KEEP, low=-1)
        if keep < 1:
            reason = "Rollcast cannot keep them all. Set checkpoint.keep high enough."
            own.note(Category.DROPPED, reason, "keep_checkpoints")
        keeps.append(keep if keep > 0 else _KEEP)
        if own.flag("even_checkpoints"):
            own.note(Category.UNUSED, "even_checkpoints takes its place.", "checkpoint_interval")
            intervals.append(max(1, limit // keeps[-1]))
        else:
            intervals.append(own.integer("checkpoint_interval", _MAX_STEPS))
        spaced = spaced or own.flag("even_checkpoints") or bool(own.find("checkpoint_interval"))
        if len(behaviours) > 1:
            reason = "A checkpoint holds all policies: intervals are added, and the most are kept."
            own.note(Category.CHANGED, reason, "keep_checkpoints", "checkpoint_interval")
    kept = {"keep": max(keeps)} if any(own.find("keep_checkpoints") for own in behaviours) else {}
    # Checkpoints by the clock would push out those that were asked for.
    return kept | ({"every_steps": sum(intervals), "every_seconds": None} if spaced else {})


def self_play_settings(trainer_file: TrainerFile) -> dict[str, Any]:
    """Makes one `self_play` for the run, from the first behaviour that has it."""
    behaviours = [
        each.source for each in (*trainer_file.behaviours.values(), trainer_file.default) if each
    ]
    found = []
    for given in filter(None, (own.section("self_play") for own in behaviours)):
        latest = given.number("play_against_latest_model_ratio", 0.5, high=1)
        found.append(
            {
                "pool": given.integer("window", 10, high=MAX_POOL),
                "current": min(latest, MOST_CURRENT),
                "snapshot_steps": given.integer("save_steps", 20_000),
            }
        )
        reason = "The pool is spread over the whole run, and favours opponents that still win."
        given.note(Category.CHANGED, reason, "window")
        reason = "The opponent and the learning team are drawn anew for each episode."
        given.note(Category.DROPPED, reason, "swap_steps", "team_change")
        given.note(Category.DROPPED, "Random play has the rating 0.", "initial_elo")
        if found[-1] != found[0]:
            reason = "A run has one self_play, which is that of the first behaviour."
            keys = "window", "play_against_latest_model_ratio", "save_steps"
            given.note(Category.DROPPED, reason, *keys)
    return {"self_play": found[0]} if found else {}


def other_settings(top: Reader) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    env, saving = top.section("env_settings"), top.section("checkpoint_settings")
    if (seed := env.integer("seed", -1, low=-1, high=1 << 62)) >= 0:
        settings["seed"] = seed

    restarts = env.integer("max_lifetime_restarts", -1, low=-1)
    if restarts >= 0:
        settings["supervision"] = {"restarts": restarts}
    env.note(
        Category.CHANGED if restarts >= 0 else Category.DROPPED,
        "supervision.restarts limits the restarts in a row, not those of the whole run.",
        "max_lifetime_restarts",
    )
    reason = "Restarts are limited in number, not in rate."
    env.note(Category.DROPPED, reason, "restarts_rate_limit_n", "restarts_rate_limit_period_s")

    # It is not put under `results_dir`, where the run of ML-Agents with that id still lies.
    if run_id := saving.text("run_id"):
        settings["run_dir"] = f"runs/{run_id}"
    saving.note(Category.DROPPED, "Runs go under runs/, unless you change run_dir.", "results_dir")
    saving.note(Category.CHECK, NO_WEIGHTS, "initialize_from")
    for key in ("resume", "load_model"):
        saving.drop_flag(key, "`rollcast train --resume` goes on with a run of Rollcast's own.")
    saving.drop_flag("force", "Give --force to `rollcast train`.")
    saving.drop_flag("inference", "`rollcast eval` plays without training.")
    saving.note(Category.UNUSED, "`rollcast train` always trains.", "train_model")

    torch = top.section("torch_settings")
    if re.fullmatch(r"cpu|cuda(:\d+)?", device := torch.text("device").lower()):
        settings["device"] = device
    else:
        torch.note(Category.DROPPED, "Rollcast trains on cpu or cuda.", "device")
    if top.flag("debug"):
        settings["debug"] = True
    return settings
