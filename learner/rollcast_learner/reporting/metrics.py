"""Defines each metric once, for Prometheus, TensorBoard, `metrics.jsonl` and `rollcast status`."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Literal, TypeAlias

from rollcast_common.process.machine import resident_bytes
from rollcast_learner.core.bottleneck import LIMITS
from rollcast_learner.core.diagnosis import CAUSES
from rollcast_learner.core.stats import RunStats

Kind: TypeAlias = Literal["counter", "gauge", "histogram"]


@dataclass(frozen=True)
class Metric:
    name: str
    """In Prometheus, it gains the prefix `rollcast_`, and a counter the suffix `_total`."""
    kind: Kind
    help: str
    read: Callable[[RunStats], Any] = lambda _: None
    label: str | None = None
    """If it is set, the value is a mapping from the label's values to numbers."""


def _attribute(
    kind: Kind, path: str, text: str, name: str = "", label: str | None = None
) -> Metric:
    """Returns a metric that reads an attribute of `RunStats`, and by default takes its name."""
    return Metric(name or path.rpartition(".")[2], kind, text, attrgetter(path), label)


def _per_policy(kind: Kind, path: str, text: str, name: str = "") -> Metric:
    """Returns a metric that reads an attribute of each `PolicyStats`."""
    own = _attribute(kind, path, text, name)

    def read(stats: RunStats) -> dict[str, Any]:
        return {key: attrgetter(path)(each) for key, each in stats.training.named_policies.items()}

    return Metric(f"policy_{own.name}", kind, text, read, "policy")


def _count_diagnoses(stats: RunStats) -> dict[str, int]:
    found = [own.diagnosis.cause for own in stats.training.policies.values() if own.diagnosis]
    return {cause: found.count(cause) for cause in CAUSES}


_counter = partial(_attribute, "counter")
_gauge = partial(_attribute, "gauge")
_histogram = partial(_attribute, "histogram")

RUN_METRICS = (
    _counter("training.steps", "Transitions that were trained on."),
    _counter("training.updates", "Batches that were trained on."),
    _counter("episodes.count", "Training episodes that ended.", "episodes"),
    _counter("training.seconds", "Time that the run's learners have been up."),
    _gauge("training.progress", "The share of the run that is done, by its nearest limit."),
    _gauge("training.steps_per_second", "Trained steps per second, lately."),
    _gauge("episodes.mean_return", "Mean return of the last 100 episodes, or one for each env."),
    _gauge("episodes.mean_length", "Mean length of the same training episodes."),
    _gauge("evaluation.mean_return", "Mean return of the latest evaluation.", "eval_return"),
    _gauge(
        "evaluation.standard_error",
        "Standard error of the latest evaluation's mean.",
        "eval_standard_error",
    ),
    _gauge(
        "evaluation.mean_length", "Mean length of the latest evaluation's episodes.", "eval_length"
    ),
    _gauge("evaluation.best_return", "Mean return of the best evaluation.", "best_eval_return"),
    _per_policy("counter", "steps", "Transitions that each policy was trained on."),
    _per_policy("counter", "updates", "Batches that each policy was trained on."),
    _per_policy("counter", "episodes.count", "Each policy's episodes that ended.", "episodes"),
    _per_policy("gauge", "episodes.mean_return", "Mean return of each policy's last 100 episodes."),
    _per_policy("gauge", "episodes.mean_length", "Mean length of each policy's last 100 episodes."),
    _per_policy("gauge", "eval_return", "Each policy's mean return in the latest evaluation."),
    _gauge("games.rating", "In self-play, the policy's Elo rating. The anchor's is 0."),
    _gauge("games.rating_error", "The standard error of that rating."),
    _gauge("games.win_rates", "The share of recent games won.", "win_rate", "opponent"),
    _gauge("games.draw_rates", "The share of recent games drawn.", "draw_rate", "opponent"),
    _gauge("games.seat_win_rates", "The share won from each seat.", "seat_win_rate", "seat"),
    _counter("games.count", "Games against the pool that have ended.", "games"),
    _gauge("games.opponents", "Players in the pool."),
    _gauge("training.lessons", "Each curriculum's lesson, from 0.", "lesson", label="curriculum"),
    _gauge("fleet.actors", "Connected actors."),
    _gauge("fleet.envs", "Envs of the connected actors."),
    _gauge("training.lag", "Mean updates between collecting a step and training on it, lately."),
    _gauge("training.peak_lag", "The greatest lag of any step since the learner started."),
    _gauge("traffic.queued_bytes", "Experience that waits to be trained on."),
    _gauge("traffic.queue_fill", "The share of the most experience that may wait."),
    _counter("traffic.abandoned_steps", "Steps dropped because their actor left in mid-unroll."),
    _counter("traffic.stale_steps", "Steps dropped because they came too late."),
    _counter(
        "traffic.invalid_steps", "Steps dropped because their unroll held NaN or huge numbers."
    ),
    _counter("traffic.received_bytes", "Bytes of messages from actors."),
    _counter("traffic.sent_bytes", "Bytes of messages to actors."),
    _counter("traffic.inference_batches", "Batches of central inference."),
    _counter("traffic.inference_rows", "Rows in all batches of central inference."),
    _histogram("traffic.inference_batch_rows", "Rows in each batch of central inference."),
    _histogram("traffic.inference_seconds", "From a step's having credit to its actions."),
    _counter("fleet.actor_errors", "Failures that actors reported, such as an env that raised."),
    _counter("fleet.actor_restarts", "Actor processes that a supervisor restarted."),
    _counter("fleet.actor_refusals", "Streams ended for a bad token, handshake or message."),
    _counter(
        "saves.failures",
        "Failed attempts to write a checkpoint or to reach the bucket.",
        "save_failures",
    ),
    _gauge("saves.checkpoint_age_seconds", "Time since a checkpoint was last made safe."),
    Metric("memory_bytes", "gauge", "The learner's resident memory.", lambda _: resident_bytes()),
    _gauge("training.device_memory_bytes", "GPU memory that torch holds."),
    _gauge(
        "fleet.verdict.time_share",
        "Where the actors' time goes. The parts add up to 1.",
        label="part",
    ),
    _gauge("fleet.verdict.training_share", "The share of the learner's time that goes to updates."),
    Metric(
        "bottleneck",
        "gauge",
        "1 for what limits the run, and 0 for the rest.",
        lambda stats: {limit: int(limit == stats.fleet.verdict.limit) for limit in LIMITS},
        "limit",
    ),
    _gauge("fleet.verdict.wanted_actors", "Actor processes that would still shorten the run."),
    Metric("not_learning", "gauge", "Policies that show no learning.", _count_diagnoses, "cause"),
    _gauge("custom.means", "The user's own metrics.", "custom", label="name"),
)

# Each of several learners counts these for its own actors, and rank 0 reports their sum.
_ADDITIVE = (
    *("actors", "envs", "queued_bytes", "abandoned_steps", "stale_steps", "invalid_steps"),
    *("received_bytes", "sent_bytes", "inference_batches", "inference_rows"),
    *("actor_errors", "actor_restarts", "actor_refusals"),
)

SIZES = {
    "batch_size": "Rows in each update, on each rank.",
    "unroll_length": "Actions of one env in each unroll.",
    "epochs": "Passes over each batch.",
    "minibatches": "Gradient steps in each pass.",
    "lr_scale": "What `algo.lr` is multiplied by.",
    "max_lag": "The most batches that may be collected at a time.",
    "replay_batch_size": "Transitions in each gradient step from replay.",
    "gradient_noise_scale": "The batch, in rows, at which the policy gradient's noise is its size.",
}

DIAGNOSTICS = {
    "policy_loss": "The policy's loss.",
    "value_loss": "The value function's mean squared error.",
    "baseline_loss": "The mean squared error of POCA's baseline.",
    "entropy": "The policy's entropy, in nats.",
    "action_spread": "How widely the policy explores, from 0 for not at all to about 1.",
    "bound_share": "The share of continuous actions that were at or beyond their bounds.",
    "kl": "KL divergence: for PPO over one update, for IMPALA since the data was collected.",
    "advantage_floor": "The least deviation that advantages are divided by, in reward units.",
    "discount": "The discount γ, which the run chooses unless algo.gamma is set.",
    "clip_share": "The share of steps whose probability ratio is beyond PPO's clip.",
    "explained_variance": "The share of the value targets' variance that the values explain.",
    "grad_norm": "The gradient's norm before clipping.",
    "learning_rate": "The learning rate.",
    "action_value": "The mean value of the actions that were trained on, in the rewards' units.",
    "epsilon": "The mean share of random actions in the steps that were trained on.",
    "temperature": "SAC's α, the weight of the policy's entropy.",
    "pessimism": "SAC's weight on the lower of its two critics, against their mean.",
    "replay_steps": "Transitions in the replay.",
    "replay_ratio": "Gradient steps for each step collected, since that ratio last changed.",
    "whole_share": "The share of the trained steps that were in whole episodes.",
    "episode_lag": "Mean updates from collecting a step to training on its episode.",
    "curiosity_bonus": "The mean bonus of RND or ICM, before it is normalised.",
    "cloning_loss": "The loss on the demonstrated actions.",
    "cloning_weight": "The present weight of that loss beside the policy's own.",
    "held_out_loss": "The cloning loss on episodes that are not trained on.",
    "gail_reward": "GAIL's mean reward: the log odds that a step is a demonstrated one.",
    "gail_loss": "The discriminator's loss. At 1.39, it cannot tell the policy from the teacher.",
    "rudder_loss": "The loss of RUDDER's return predictor.",
    "rudder_error": "The median relative error of RUDDER's predictor, on unseen episodes.",
    "rudder_quality": "The mean quality of RUDDER's rewards, from 0 (the real ones) to 1.",
}


def read_metrics(stats: RunStats) -> Iterator[tuple[Metric, Any]]:
    """Yields every metric and its value. A number is None if there is none yet, and never NaN."""
    for metric in RUN_METRICS:
        value = metric.read(stats)
        if others := stats.training.other_ranks.get(metric.name):
            value = (value or 0) + others
        if metric.label:
            yield metric, _all_finite(value)
        else:
            yield metric, value if metric.kind == "histogram" else _finite(value)
    sizes = {name: policy.sizes for name, policy in stats.training.policies.items()}
    yield from _policy_metrics(stats, sizes, SIZES)
    diagnostics = {name: policy.diagnostics for name, policy in stats.training.policies.items()}
    yield from _policy_metrics(stats, diagnostics, DIAGNOSTICS)


def _policy_metrics(
    stats: RunStats, by_policy: dict[str, dict[str, float]], known: dict[str, str]
) -> Iterator[tuple[Metric, Any]]:
    for name in dict.fromkeys(name for values in by_policy.values() for name in values):
        text, values = known.get(name, name), {p: v.get(name) for p, v in by_policy.items()}
        if name not in known:  # The user's own algorithm may use a name that is taken.
            name = "algo_" + re.sub(r"[^A-Za-z0-9_]", "_", name)
        if stats.training.named_policies:
            yield Metric(name, "gauge", text, label="policy"), _all_finite(values)
        else:
            yield Metric(name, "gauge", text), _finite(*values.values())


def additive_metrics(stats: RunStats) -> dict[str, float]:
    return {m.name: m.read(stats) or 0 for m in RUN_METRICS if m.name in _ADDITIVE}


def flat_metrics(stats: RunStats) -> dict[str, float | None]:
    """Returns one number for each key, such as `steps` or `policy_steps/blue`."""
    flat: dict[str, float | None] = {}
    for metric, value in read_metrics(stats):
        parts = value.since_mark() if metric.kind == "histogram" else value
        if isinstance(parts, dict):
            flat |= {f"{metric.name}/{key}": number for key, number in parts.items()}
        else:
            flat[metric.name] = value
    return flat


def describe_run(stats: RunStats) -> dict[str, Any]:
    """Returns the part of `rollcast status` that is about the run as a whole."""
    verdict = stats.fleet.verdict
    figures = {"bottleneck": verdict.limit, "verdict": verdict.sentence}
    return (
        stats.info
        | figures
        | {"diagnoses": stats.training.diagnoses, "metrics": flat_metrics(stats)}
    )


def _all_finite(values: Mapping[str, float | None]) -> dict[str, float]:
    return {key: v for key, v in values.items() if v is not None and math.isfinite(v)}


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
