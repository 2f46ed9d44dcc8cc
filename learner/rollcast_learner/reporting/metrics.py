"""Each metric, defined once for Prometheus, TensorBoard and `metrics.jsonl`."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from rollcast_common.process.machine import resident_bytes
from rollcast_learner.core.stats import Stats
from rollcast_learner.core.verdict import LIMITS


@dataclass(frozen=True)
class Metric:
    name: str
    """In Prometheus, it gains the prefix `rollcast_`, and a counter the suffix `_total`."""
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    read: Callable[[Stats], Any] | None = None
    """Without it, the value is the attribute of `Stats` with the metric's name."""
    label: str | None = None
    """With it, the value is a mapping from the label's values to numbers."""

    def value(self, stats: Stats) -> Any:
        return self.read(stats) if self.read else getattr(stats, self.name)


def _per_policy(key: str, kind: Literal["counter", "gauge"], text: str) -> Metric:
    def read(stats: Stats) -> dict[str, Any]:
        return {name: getattr(score, key) for name, score in stats.named_policies.items()}

    return Metric(f"policy_{key}", kind, text, read, "policy")


RUN_METRICS = (
    Metric("steps", "counter", "Transitions that were trained on."),
    Metric("updates", "counter", "Batches that were trained on."),
    Metric("episodes", "counter", "Training episodes that ended."),
    Metric("seconds", "counter", "Time that the run's learners have been up."),
    Metric("progress", "gauge", "The share of the run that is done, by its nearest limit."),
    Metric("steps_per_second", "gauge", "Trained steps per second, lately."),
    Metric("mean_return", "gauge", "Mean return of the last 100 episodes, or one for each env."),
    Metric("mean_length", "gauge", "Mean length of the same training episodes."),
    Metric("eval_return", "gauge", "Mean return of the latest evaluation."),
    Metric("eval_standard_error", "gauge", "Standard error of the latest evaluation's mean."),
    Metric("eval_length", "gauge", "Mean length of the latest evaluation's episodes."),
    Metric("best_eval_return", "gauge", "Mean return of the best evaluation."),
    _per_policy("steps", "counter", "Transitions that each policy was trained on."),
    _per_policy("updates", "counter", "Batches that each policy was trained on."),
    _per_policy("episodes", "counter", "Lives of each policy's agents that ended."),
    _per_policy("mean_return", "gauge", "Mean return of each policy's last 100 lives."),
    _per_policy("mean_length", "gauge", "Mean length of each policy's last 100 lives."),
    _per_policy("eval_return", "gauge", "Each policy's mean return in the latest evaluation."),
    Metric("lesson", "gauge", "Each curriculum's, from 0.", lambda s: s.lessons, "curriculum"),
    Metric("actors", "gauge", "Connected actors."),
    Metric("envs", "gauge", "Envs of the connected actors."),
    Metric("lag", "gauge", "Mean updates between collecting a step and training on it, lately."),
    Metric("peak_lag", "gauge", "The greatest lag of any step since the learner started."),
    Metric("queued_bytes", "gauge", "Experience that waits to be trained on."),
    Metric("queue_fill", "gauge", "The share of the most experience that may wait."),
    Metric("abandoned_steps", "counter", "Steps dropped because their actor left in mid-unroll."),
    Metric("stale_steps", "counter", "Steps dropped because they came too late."),
    Metric(
        "invalid_steps", "counter", "Steps dropped because their unroll held NaN or huge numbers."
    ),
    Metric("received_bytes", "counter", "Bytes of messages from actors."),
    Metric("sent_bytes", "counter", "Bytes of messages to actors."),
    Metric("inference_batches", "counter", "Batches of central inference."),
    Metric("inference_rows", "counter", "Rows in all batches of central inference."),
    Metric("inference_batch_rows", "histogram", "Rows in each batch of central inference."),
    Metric("inference_seconds", "histogram", "From a step's having credit to its actions."),
    Metric("actor_errors", "counter", "Failures that actors reported, such as an env that raised."),
    Metric("actor_restarts", "counter", "Actor processes that a supervisor restarted."),
    Metric("actor_refusals", "counter", "Streams ended for a bad token, handshake or message."),
    Metric(
        "save_failures", "counter", "Failed attempts to write a checkpoint or to reach the bucket."
    ),
    Metric("checkpoint_age_seconds", "gauge", "Time since a checkpoint was last made safe."),
    Metric("memory_bytes", "gauge", "The learner's resident memory.", lambda _: resident_bytes()),
    Metric(
        "device_memory_bytes",
        "gauge",
        "GPU memory that torch holds.",
        lambda stats: stats.read_device_memory(),
    ),
    Metric(
        "time_share",
        "gauge",
        "Where the actors' time goes. The parts add up to 1.",
        lambda stats: stats.verdict.time_share,
        "part",
    ),
    Metric(
        "training_share",
        "gauge",
        "The share of the learner's time that goes to updates.",
        lambda stats: stats.verdict.training_share,
    ),
    Metric(
        "bottleneck",
        "gauge",
        "1 for what limits the run, and 0 for the rest.",
        lambda stats: {limit: int(limit == stats.verdict.limit) for limit in LIMITS},
        "limit",
    ),
    Metric(
        "wanted_actors",
        "gauge",
        "Actor processes that would still shorten the run.",
        lambda stats: stats.verdict.wanted_actors,
    ),
    Metric("custom", "gauge", "The user's own metrics.", lambda stats: stats.custom.means, "name"),
)

# Each of several learners counts these for its own actors, and the leader reports their sum.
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
    "gradient_noise_scale": "The batch, in rows, at which the policy gradient's noise is its size.",
}

DIAGNOSTICS = {
    "policy_loss": "The policy's loss.",
    "value_loss": "The value function's mean squared error.",
    "entropy": "The policy's entropy, in nats.",
    "kl": "KL divergence: for PPO over one update, for IMPALA since the data was collected.",
    "clip_share": "The share of steps whose probability ratio is beyond PPO's clip.",
    "explained_variance": "The share of the value targets' variance that the values explain.",
    "grad_norm": "The gradient's norm before clipping.",
    "learning_rate": "The learning rate.",
    "action_value": "The mean value of the actions that were trained on, in the rewards' units.",
    "epsilon": "The mean share of random actions in the steps that were trained on.",
    "replay_steps": "Transitions in the replay.",
    "replay_ratio": "Gradient steps for each step collected since the warm-up.",
    "whole_share": "The share of the trained steps that were in whole episodes.",
    "episode_lag": "Mean updates from collecting a step to training on its episode.",
    "rudder_loss": "The loss of RUDDER's return predictor.",
    "rudder_error": "The median relative error of RUDDER's predictor, on unseen episodes.",
    "rudder_quality": "The mean quality of RUDDER's rewards, from 0 (the real ones) to 1.",
}


def read_metrics(stats: Stats) -> Iterator[tuple[Metric, Any]]:
    """Every metric and its value. A number is None if there is none yet, and never NaN."""
    for metric in RUN_METRICS:
        value = metric.value(stats)
        if others := stats.elsewhere.get(metric.name):
            value = (value or 0) + others
        if metric.label:
            yield metric, _all_finite(value)
        else:
            yield metric, value if metric.kind == "histogram" else _finite(value)
    sizes = {policy: score.sizes for policy, score in stats.policies.items()}
    yield from _of_policies(stats, sizes, SIZES)
    diagnostics = {policy: score.diagnostics for policy, score in stats.policies.items()}
    yield from _of_policies(stats, diagnostics, DIAGNOSTICS)


def _of_policies(
    stats: Stats, by_policy: dict[str, dict[str, float]], known: dict[str, str]
) -> Iterator[tuple[Metric, Any]]:
    for name in dict.fromkeys(name for values in by_policy.values() for name in values):
        text, values = known.get(name, name), {p: v.get(name) for p, v in by_policy.items()}
        if name not in known:  # The user's own algorithm may use any, even one that is taken.
            name = "algo_" + re.sub(r"[^A-Za-z0-9_]", "_", name)
        if stats.named_policies:
            yield Metric(name, "gauge", text, label="policy"), _all_finite(values)
        else:
            yield Metric(name, "gauge", text), _finite(*values.values())


def additive_metrics(stats: Stats) -> dict[str, float]:
    return {m.name: m.value(stats) or 0 for m in RUN_METRICS if m.name in _ADDITIVE}


def flat_metrics(stats: Stats) -> dict[str, float | None]:
    """One number to a key. A label's value, or a histogram's statistic, follows a slash."""
    flat: dict[str, float | None] = {}
    for metric, value in read_metrics(stats):
        parts = value.since_mark() if metric.kind == "histogram" else value
        if isinstance(parts, dict):
            flat |= {f"{metric.name}/{key}": number for key, number in parts.items()}
        else:
            flat[metric.name] = value
    return flat


def _all_finite(values: Mapping[str, float | None]) -> dict[str, float]:
    return {key: v for key, v in values.items() if v is not None and math.isfinite(v)}


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
