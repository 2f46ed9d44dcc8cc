"""Converts one behaviour's settings to a policy's `algo` and `model`.

Every key is written out, ML-Agents' defaults too, because Rollcast's own are different.
"""

import math
from dataclasses import dataclass
from typing import Any

from rollcast.mlagents.reader import Category, Reader
from rollcast.mlagents.reward_signals import discount, learning_signals

PPO_KEYS = (
    *("batch_size", "buffer_size", "learning_rate", "beta", "epsilon", "lambd", "num_epoch"),
    *("learning_rate_schedule", "beta_schedule", "epsilon_schedule", "shared_critic"),
)
_SAC_KEYS = ("buffer_init_steps", "tau", "steps_per_update", "save_replay_buffer", "init_entcoef")
_SAC_PACES = ("reward_signal_steps_per_update", "num_update", "train_interval")
_IMITATION_KEYS = ("batches_per_epoch", "brain_to_imitate", "demo_path")
OTHER_TRAINERS_KEYS = (*_SAC_KEYS, *_SAC_PACES, *_IMITATION_KEYS)
NO_WEIGHTS = "Rollcast cannot load ML-Agents' weights, and starts anew."

_IMITATION = ("offline_bc", "online_bc", "imitation")
_TRAINERS = ("ppo", "poca", "sac", "a2c", "dqn", *_IMITATION)
_TINY = 1e-9
_SCHEDULES = ("linear", "constant")
_CNNS = {
    "simple": "auto",
    "nature_cnn": "nature",
    "resnet": "resnet",
    "match3": "small",
    "fully_connected": "auto",
}
# ML-Agents starts at a deviation of 1, and divides each action by 3 on its way to the env.
_INITIAL_LOG_STD = round(math.log(1 / 3), 1)


@dataclass(frozen=True)
class BehaviourConfig:
    algo: dict[str, Any]
    model: dict[str, Any]
    signals: dict[str, Any]
    """Any `curiosity`, `demonstrations` and `reward_weight`."""
    source: Reader
    """The behaviour's own settings, some of which Rollcast has only for the whole run."""


def translate(own: Reader, defaults: Reader | None = None, flat: bool = False) -> BehaviourConfig:
    """Converts `own`, which must already include the `defaults` as its first layer."""
    hyper, network = _hyperparameters(own), own.section("network_settings")
    memory = network.section("memory")
    if only_clones := _trainer(own) == "offline_bc":
        algo, for_ppo = _offline_bc(own, hyper), dict[str, Any]()
    elif _trainer(own) == "sac":
        algo, for_ppo = _sac(own, hyper, memory), {}
    else:
        algo = _ppo(own, hyper, memory, defaults, flat)
        for_ppo = {
            "shared_trunk": hyper.flag("shared_critic"),
            "value_layer_norm": False,
            "initial_log_std": _INITIAL_LOG_STD,
            "slow_noise": 0,
        }
    _note_unsupported(own)
    signals = learning_signals(own, only_clones)
    return BehaviourConfig(algo, _model(network, memory, flat) | for_ppo, signals, own)


def _offline_bc(own: Reader, hyper: Reader) -> dict[str, Any]:
    batch = hyper.integer("batch_size", 64)
    algo = {"name": "bc", "batch_size": batch, "lr": hyper.number("learning_rate", 3e-4)}
    others = hyper.find_all(*hyper.names) + own.find_all("time_horizon")
    unused = [each for each in others if each.key != "demo_path" and not own.report.was_read(each)]
    own.report.note(
        Category.UNUSED, "bc takes one step on each batch, and needs no reward.", *unused
    )
    discount(own)
    return algo


def _sac(own: Reader, hyper: Reader, memory: Reader) -> dict[str, Any]:
    lr, capacity = hyper.number("learning_rate", 3e-4), hyper.integer("buffer_size", 50_000)
    linear = hyper.choice("learning_rate_schedule", _SCHEDULES, "constant") == "linear"
    replay = {
        "capacity": capacity,
        "batch_size": hyper.integer("batch_size", 128),
        "ratio": 1 / hyper.number("steps_per_update", 1, low=_TINY),
        "warmup": hyper.integer("buffer_init_steps", 0, low=0, high=capacity),
        "n_step": 1,
    }
    if memory:
        replay["sequence_length"] = memory.integer("sequence_length", 64)
    hyper.note(Category.UNUSED, "Rollcast always saves the replay.", "save_replay_buffer")
    own.note(Category.UNUSED, "SAC learns from single steps, or from sequences.", "time_horizon")
    reason = "Rollcast's SAC is paced by steps_per_update alone."
    hyper.note(Category.DROPPED, reason, *_SAC_PACES)
    # What was inherited from defaults for PPO may serve another behaviour.
    others = hyper.find_all(*PPO_KEYS, *_IMITATION_KEYS)
    if unused := [entry for entry in others if not own.report.was_read(entry)]:
        own.report.note(Category.UNUSED, "It is for another trainer.", *unused)
    return {
        "name": "sac",
        "lr": {"start": lr, "end": 0} if linear else lr,
        "gamma": discount(own),
        "tau": hyper.number("tau", 0.005, low=_TINY, high=1),
        "initial_temperature": hyper.number("init_entcoef", 1, low=_TINY),
        "replay": replay,
        "policy_delay": 1,
        "pessimism": 1,
        "continuous_entropy": -1,
        "discrete_entropy": 0.2,
        "max_grad_norm": None,
        "normalize_rewards": False,
    }


def _ppo(
    own: Reader, hyper: Reader, memory: Reader, defaults: Reader | None, flat: bool
) -> dict[str, Any]:
    inherited = _lr_schedule(hyper)
    # The other two schedules default to the learning rate's: that of `default_settings` if the file
    # has them, and else the behaviour's own. In the flat format they always decay.
    if flat or defaults:
        inherited = _lr_schedule(_hyperparameters(defaults)) if defaults else "linear"

    def scheduled(start: float, end: float, key: str, default: str) -> Any:
        linear = hyper.choice(key, _SCHEDULES, default) == "linear"
        if start == end:
            hyper.note(Category.UNUSED, "The value is at the schedule's end from the start.", key)
        return {"start": start, "end": end} if linear and start != end else start

    lr, epsilon = hyper.number("learning_rate", 3e-4), hyper.number("epsilon", 0.2)
    algo = {
        "name": "poca" if _trainer(own) == "poca" else "ppo",
        "optimizer": "adam",
        "advantage_floor": 0,
        "entropy_max_std": None,
        **_batches(own, hyper, memory),
        "epochs": hyper.integer("num_epoch", 3),
        "lr": scheduled(lr, 0, "learning_rate_schedule", "linear"),
        "clip": scheduled(epsilon, 0.1, "epsilon_schedule", inherited),
        "entropy": scheduled(hyper.number("beta", 5e-3), 1e-5, "beta_schedule", inherited),
        "gamma": discount(own),
        "gae_lambda": hyper.number("lambd", 0.95, high=1),
        "value_clip": epsilon or None,
        "max_kl": None,
        "max_grad_norm": None,
        "normalize_rewards": False,
    }
    hyper.note(
        Category.CHANGED,
        "ML-Agents averages the entropy of continuous actions, and Rollcast adds it up. If you "
        "have N of them, divide algo.entropy by N.",
        "beta",
    )
    return algo


def _lr_schedule(hyper: Reader) -> str:
    return hyper.choice("learning_rate_schedule", _SCHEDULES, "linear")


def _trainer(own: Reader) -> str:
    """An unknown trainer is refused, or else a misspelt `ppo` would lose its hyperparameters."""
    return own.choice("trainer_type", _TRAINERS, "ppo", " For a plug-in of your own, write ppo.")


def _hyperparameters(own: Reader) -> Reader:
    """Returns the hyperparameters, or none if they are tuned for a trainer that is not imported."""
    trainer, hyper = _trainer(own), own.section("hyperparameters")
    if trainer in ("sac", "offline_bc"):
        return hyper
    if trainer == "poca":
        reason = (
            "A member is trained on its group's reward plus the mean of its members' own, where "
            "ML-Agents takes their sum. A group's reward also counts towards a lesson's threshold."
        )
        own.note(Category.CHANGED, reason, "trainer_type")
    if trainer in ("ppo", "poca"):
        hyper.note(Category.UNUSED, "It is for another trainer.", *OTHER_TRAINERS_KEYS)
        return hyper
    loss = "learns from the env's reward, and imitates nobody" if trainer in _IMITATION else ""
    reason = (
        f"{trainer} is not imported. PPO takes its place, with this network and ML-Agents' default "
        f"PPO hyperparameters. It {loss or 'may need many more steps'}."
    )
    own.note(Category.CHECK, reason, "trainer_type")
    # What was inherited from defaults for PPO has been carried over with those, and is not lost.
    if lost := [entry for entry in hyper.find_all(*hyper.names) if not own.report.was_read(entry)]:
        own.report.note(Category.DROPPED, f"It is tuned for {trainer}, and not for PPO.", *lost)
    return Reader(own.report, [])


def _batches(own: Reader, hyper: Reader, memory: Reader) -> dict[str, int]:
    horizon, buffer = own.integer("time_horizon", 64), hyper.integer("buffer_size", 10240)
    sequence = memory.integer("sequence_length", 64) if memory else horizon
    unroll = min(horizon, sequence, buffer)
    if memory:
        reason = "One length serves as both, algo.unroll_length. It is the shorter of the two."
        own.note(Category.CHANGED, reason, "time_horizon")
        memory.note(Category.CHANGED, reason, "sequence_length")
    if buffer < min(horizon, sequence):
        own.note(Category.CHANGED, "It is cut to buffer_size, to fit into a batch.", "time_horizon")

    columns = round(buffer / unroll)
    if buffer % unroll:
        reason = (
            f"algo.batch_size is {columns * unroll}, the nearest multiple of the unroll's {unroll}."
        )
        hyper.note(Category.CHANGED, reason, "buffer_size")
    rows, minibatch = columns * unroll, hyper.integer("batch_size", 1024)
    minibatches = max(1, min(buffer // minibatch, columns if memory else rows))
    if minibatches * minibatch != rows:
        reason = "A batch is split evenly into algo.minibatches, so their size differs from this."
        hyper.note(Category.CHANGED, reason, "batch_size")
    return {"unroll_length": unroll, "batch_size": rows, "minibatches": minibatches}


def _model(network: Reader, memory: Reader, flat: bool) -> dict[str, Any]:
    encoder = network.choice("vis_encode_type", _CNNS, "simple")
    # ML-Agents builds one layer even when it is asked for none.
    layers = max(1, network.integer("num_layers", 2, low=0, high=100))
    model = {
        "hidden": [network.integer("hidden_units", 128)] * layers,
        "normalize_observations": network.flag("normalize"),
        "cnn": _CNNS[encoder],
        "activation": "silu",
    }
    if encoder == "fully_connected":
        model["image_layout"] = "flat"
    else:
        reason = "Images, if any, get Rollcast's nearest CNN, with no model.hidden layers after it."
        network.note(Category.CHANGED, reason, "vis_encode_type")
    if memory:
        size = memory.integer("memory_size", 256 if flat else 128, low=2)
        model |= {"recurrent": "lstm", "recurrent_size": size // 2}
        reason = "It counts both halves of an LSTM's state, so model.recurrent_size is half of it."
        memory.note(Category.CHANGED, reason, "memory_size")
    if network.choice("goal_conditioning_type", ("hyper", "none"), "none") == "hyper":
        reason = "A goal signal, if there is one, is an observation like any other."
        network.note(Category.DROPPED, reason, "goal_conditioning_type")
    network.drop_flag("deterministic", "Training samples its actions. `rollcast eval` does not.")
    return model


def _note_unsupported(own: Reader) -> None:
    own.note(Category.CHECK, NO_WEIGHTS, "init_path")
    own.note(Category.DROPPED, "Rollcast reports by the clock: see report_seconds.", "summary_freq")
    reason = "Actors always go on during an update. flow.max_lag: 0 makes them wait."
    own.note(Category.DROPPED, reason, "threaded")
    own.note(Category.UNUSED, "ML-Agents no longer reads it either.", "framework")
