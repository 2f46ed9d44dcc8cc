"""Converts a behaviour's reward signals and behavioural cloning."""

from typing import Any

from rollcast.mlagents.reader import Category, Reader

_TINY = 1e-9
_NORMALISED = (
    "Rollcast normalises a bonus, and ML-Agents does not. If the env's rewards are far from 1 in "
    "size, or the bonus counts for too little, change its weight."
)


def discount(own: Reader) -> float:
    return own.section("reward_signals").section("extrinsic").number("gamma", 0.99, high=1)


def learning_signals(own: Reader, only_clones: bool = False) -> dict[str, Any]:
    """Returns the keys `reward_weight`, `curiosity` and `demonstrations`, where they are needed."""
    signals, settings = own.section("reward_signals"), dict[str, Any]()
    extrinsic = signals.section("extrinsic")
    is_paid = not signals.names or "extrinsic" in signals.names
    if (strength := extrinsic.number("strength", 1) * is_paid) != 1:
        settings["reward_weight"] = strength
    else:
        extrinsic.note(Category.UNUSED, "At 1, it changes nothing.", "strength")
    reason = "The extrinsic reward has no network."
    extrinsic.note(Category.UNUSED, reason, "network_settings", "encoding_size")

    if icm := signals.section("curiosity"):
        settings["curiosity"] = {"method": "icm", **_bonus(icm, 3e-4)}
        signals.note(Category.CHECK, "A policy has one kind of curiosity, and this has ICM.", "rnd")
    elif rnd := signals.section("rnd"):
        settings["curiosity"] = {"method": "rnd", **_bonus(rnd, 1e-4)}
    if demonstrations := _demonstrations(own, signals.section("gail"), only_clones):
        settings["demonstrations"] = demonstrations
    if not (strength or only_clones or "curiosity" in settings or "gail" in demonstrations):
        reason = (
            f"The reward_signals at line {signals.layers[-1].line} leave no reward to learn from."
        )
        own.report.note(Category.CHECK, reason, *extrinsic.find_all("strength"))
    return settings


def _bonus(signal: Reader, lr: float) -> dict[str, Any]:
    network = signal.section("network_settings")
    width = network.integer("hidden_units", signal.integer("encoding_size", 128))
    layers = max(1, network.integer("num_layers", 2, low=0, high=100))
    reason = (
        "A bonus always normalises its inputs, reads images as the policy does, and has no memory."
    )
    keys = "normalize", "vis_encode_type", "memory", "goal_conditioning_type", "deterministic"
    network.note(Category.DROPPED, reason, *keys)
    signal.note(Category.CHANGED, _NORMALISED, "strength")
    return {
        "weight": signal.number("strength", 1),
        "gamma": signal.number("gamma", 0.99, high=1),
        "lr": signal.number("learning_rate", lr, low=_TINY),
        "hidden": [width] * layers,
    }


def _demonstrations(own: Reader, gail: Reader, only_clones: bool) -> dict[str, Any]:
    cloning = own.section("behavioral_cloning") or own.section("pretraining")
    sources = [own.section("hyperparameters")] if only_clones else [*filter(None, (gail, cloning))]
    found = [
        (entry, each.text("demo_path")) for each in sources if (entry := each.require("demo_path"))
    ]
    if not found:
        return {}
    paths = [*dict.fromkeys(path for _, path in found)]
    reason = "Check that the path leads to the recording from the folder in which you train."
    reason += " Cloning and GAIL both use all of these." * (len(paths) > 1)
    own.report.note(Category.CHECK, reason, *(entry for entry, _ in found))
    settings: dict[str, Any] = {"path": paths[0] if len(paths) == 1 else paths}
    if only_clones:
        return settings
    settings |= {"cloning": _cloning(own, cloning) if cloning else False, "replay": False}
    if gail:
        settings["gail"] = _bonus(gail, 3e-4) | {"actions": gail.flag("use_actions")}
        gail.drop_flag("use_vail", "The discriminator has a gradient penalty, and no bottleneck.")
    return settings


def _cloning(own: Reader, cloning: Reader) -> dict[str, Any]:
    reason = "It weighs a term of the policy's loss, where ML-Agents scales an update of its own."
    cloning.note(Category.CHANGED, reason, "strength")
    reason = "Each gradient step of the policy also clones one batch."
    cloning.note(Category.DROPPED, reason, "num_epoch", "samples_per_update")
    # With no steps, it stays on for the whole run.
    steps = cloning.integer("steps", 0, low=0) or 1000 * own.integer("max_steps", 500_000)
    settings = {"pretrain_steps": 0, "weight": cloning.number("strength", 1), "fade_steps": steps}
    return settings | (
        {"batch_size": cloning.integer("batch_size", 1)} if cloning.find("batch_size") else {}
    )
