"""What Rollcast has once for a run: the env, the budget, checkpoints, the seed and the device."""

import re
from typing import Any

from rollcast.mlagents.behaviours import NO_WEIGHTS
from rollcast.mlagents.reader import Section, items
from rollcast.mlagents.report import Ledger, Verdict
from rollcast.mlagents.trainer_file import Cast
from rollcast_common.data.limits import MAX_SLOTS

_MAX_STEPS = 500_000
_KEEP = 5
# Each with its least value.
_ENGINE = {
    "width": 1,
    "height": 1,
    "quality_level": 0,
    "target_frame_rate": -1,
    "capture_frame_rate": 0,
}


def players(top: Section, build: str | None) -> dict[str, Any]:
    ledger, given, engine = top.ledger, top.section("env_settings"), top.section("engine_settings")
    if build:
        given.note(Verdict.IDLE, "--env takes its place.", "env_path")
    build = build.removeprefix("unity:") if build else given.text("env_path")
    count = given.whole("num_envs", 1, high=MAX_SLOTS)

    kwargs: dict[str, Any] = {}
    if not build:
        reason = "No build is named, so the run waits for the Editor. To name one, give --env PATH."
        ledger.note(Verdict.CHECK, reason)
        reason = "It is for builds. There is one Editor, on a port of its own."
        given.note(Verdict.IDLE, reason, "num_envs", "base_port", "env_args")
    else:
        if given.find("base_port"):
            kwargs["base_port"] = given.whole("base_port", 0, high=65535)
        if arguments := items(ledger, given.find("env_args")):
            kwargs["args"] = [argument.value for argument in arguments]
        for argument in arguments:
            ledger.read(argument)
            if not isinstance(argument.value, str):
                ledger.refuse(argument, "each of env_args should be one word. Put it in quotes.")
    if given.find("num_areas"):
        kwargs["num_areas"] = given.whole("num_areas", 0)
    if given.find("timeout_wait"):
        kwargs["timeout_seconds"] = given.whole("timeout_wait", 0)
    if engine.find("no_graphics"):
        kwargs["no_graphics"] = engine.flag("no_graphics")
    if engine.find("time_scale"):
        kwargs["time_scale"] = engine.number("time_scale", 0)
    kwargs |= {key: engine.whole(key, 0, low) for key, low in _ENGINE.items() if engine.find(key)}
    engine.drop_switch("no_graphics_monitor", "env.kwargs.no_graphics holds for all players.")

    env = {"id": f"unity:{build}"} | ({"kwargs": kwargs} if kwargs else {})
    # Left to itself, `rollcast train` would start an actor, and so players, for each spare core.
    return {"env": env, "actors": 1, "envs": count if build else 1}


def budget(ledger: Ledger, cast: Cast, chosen: bool) -> dict[str, Any]:
    """ML-Agents has these for each behaviour."""
    everyone = [each.source for each in (cast.common, *cast.behaviours.values()) if each]
    # The old files serve many scenes at once, and only a curriculum tells which is meant.
    narrowed = cast.old and cast.taught and not chosen
    names = cast.taught if narrowed else list(cast.behaviours)
    counted = [cast.behaviours[name].source for name in names] or everyone

    limits = [own.whole("max_steps", _MAX_STEPS) for own in counted]
    entries = [entry for own in counted for entry in own.all("max_steps")]
    if len(counted) > 1:
        which = " and ".join(names) if len(names) < 4 else f"all {len(names)} behaviours"
        reason = f"`steps` is the sum for {which}. They train, and their schedules run, to its end."
        hint = "" if chosen else " If the scene has other ones or fewer, name each with --behavior."
        ledger.note(Verdict.CHANGED if chosen else Verdict.CHECK, reason + hint, *entries)
    if cast.old:
        reason = (
            "Up to ML-Agents 0.13, it counted steps of the whole scene. If the file is that old, "
            "multiply `steps` by the number of agents in the scene."
        )
        ledger.note(Verdict.CHECK, reason, *entries)

    keys = ("max_steps", "keep_checkpoints", "checkpoint_interval", "even_checkpoints")
    used = {entry for own in counted for entry in own.all(*keys)}
    if unused := [entry for own in everyone for entry in own.all(*keys) if entry not in used]:
        reason = "Each behaviour has its own."
        if narrowed:
            reason = "Only what holds for the behaviours with a curriculum counts for the run."
        ledger.note(Verdict.IDLE, reason, *unused)
    checkpoint = _checkpoints(counted, limits)
    return {"steps": sum(limits)} | ({"checkpoint": checkpoint} if checkpoint else {})


def _checkpoints(behaviours: list[Section], limits: list[int]) -> dict[str, Any]:
    keeps, intervals, spaced = [], [], False
    for own, limit in zip(behaviours, limits, strict=True):
        keep = own.whole("keep_checkpoints", _KEEP, low=-1)
        if keep < 1:
            reason = "Rollcast cannot keep them all. Set checkpoint.keep high enough."
            own.note(Verdict.DROPPED, reason, "keep_checkpoints")
        keeps.append(keep if keep > 0 else _KEEP)
        if own.flag("even_checkpoints"):
            own.note(Verdict.IDLE, "even_checkpoints takes its place.", "checkpoint_interval")
            intervals.append(max(1, limit // keeps[-1]))
        else:
            intervals.append(own.whole("checkpoint_interval", _MAX_STEPS))
        spaced = spaced or own.flag("even_checkpoints") or bool(own.find("checkpoint_interval"))
        if len(behaviours) > 1:
            reason = "A checkpoint holds all policies: intervals are added, and the most are kept."
            own.note(Verdict.CHANGED, reason, "keep_checkpoints", "checkpoint_interval")
    kept = {"keep": max(keeps)} if any(own.find("keep_checkpoints") for own in behaviours) else {}
    # Checkpoints by the clock would push out those that were asked for.
    return kept | ({"every_steps": sum(intervals), "every_seconds": None} if spaced else {})


def housekeeping(top: Section) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    env, saving = top.section("env_settings"), top.section("checkpoint_settings")
    if (seed := env.whole("seed", -1, low=-1, high=1 << 62)) >= 0:
        settings["seed"] = seed

    restarts = env.whole("max_lifetime_restarts", -1, low=-1)
    if restarts >= 0:
        settings["supervision"] = {"restarts": restarts}
    env.note(
        Verdict.CHANGED if restarts >= 0 else Verdict.DROPPED,
        "supervision.restarts limits the restarts in a row, not those of the whole run.",
        "max_lifetime_restarts",
    )
    reason = "Restarts are limited in number, not in rate."
    env.note(Verdict.DROPPED, reason, "restarts_rate_limit_n", "restarts_rate_limit_period_s")

    # Not under `results_dir`, where the run of ML-Agents with that id still lies.
    if run_id := saving.text("run_id"):
        settings["run_dir"] = f"runs/{run_id}"
    saving.note(Verdict.DROPPED, "Runs go under runs/, unless you change run_dir.", "results_dir")
    saving.note(Verdict.CHECK, NO_WEIGHTS, "initialize_from")
    for key in ("resume", "load_model"):
        saving.drop_switch(key, "`rollcast train --resume` goes on with a run of Rollcast's own.")
    saving.drop_switch("force", "Give --force to `rollcast train`.")
    saving.drop_switch("inference", "`rollcast eval` plays without training.")
    saving.note(Verdict.IDLE, "`rollcast train` always trains.", "train_model")

    torch = top.section("torch_settings")
    if re.fullmatch(r"cpu|cuda(:\d+)?", device := torch.text("device").lower()):
        settings["device"] = device
    else:
        torch.note(Verdict.DROPPED, "Rollcast trains on cpu or cuda.", "device")
    if top.flag("debug"):
        settings["debug"] = True
    return settings
