"""Writes the dashboards in `dashboards/`. Run it with `make dashboards`."""

import json
from pathlib import Path

FOLDER = Path(__file__).with_name("dashboards")
SOURCE = {"type": "prometheus", "uid": "${datasource}"}
GRID_WIDTH = 24

# Only `rollcast_run_info` names the run. After a gap in scraping, an address may seem to have two.
CHOSEN_RUNS = 'topk by (instance) (1, rollcast_run_info{run=~"$run"})'


def of_run(expression, *labels):
    """One series for each chosen run and label, which goes on when its learner moves."""
    by = ", ".join(["run", *labels])
    return f"max by ({by}) (({expression}) * on (instance) group_left (run) {CHOSEN_RUNS})"


def gauge(name, *labels):
    return of_run(f"rollcast_{name}", *labels)


def per_policy(name):
    """In a run without named policies, a diagnostic has no such label, and is one series."""
    return {"{{policy}}": gauge(name, "policy")}


def rate(name, *labels):
    return of_run(f"rate(rollcast_{name}_total[$__rate_interval])", *labels)


def quantiles(name):
    buckets = f"rate(rollcast_{name}_bucket[$__rate_interval])"
    return {
        legend: of_run(f"histogram_quantile({share}, {buckets})")
        for legend, share in (("median", 0.5), ("99th percentile", 0.99))
    }


def panel(kind, title, unit, description, queries, options, **defaults):
    """`queries` is one query, or several by their legends."""
    named = queries if isinstance(queries, dict) else {"": queries}
    targets = [
        {
            "refId": chr(ord("A") + index),
            "expr": query,
            "legendFormat": f"{{{{run}}}} {legend}".strip(),
        }
        for index, (legend, query) in enumerate(named.items())
    ]
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": SOURCE,
        "targets": targets,
        "fieldConfig": {"defaults": {"unit": unit, **defaults}, "overrides": []},
        "options": options,
    }


def number(title, unit, description, query, text="auto"):
    """The last value in the time range, so that a run which has ended still shows its result."""
    options = {
        "reduceOptions": {"calcs": ["lastNotNull"]},
        "colorMode": "none",
        "graphMode": "none",
        "textMode": text,
    }
    return panel("stat", title, unit, description, query, options)


def verdict(title, description):
    query = {"{{limit}}": of_run("rollcast_bottleneck == 1", "limit")}
    stat = number(title, "none", description, query, text="name")
    # Over a range, every verdict that there has been would be shown.
    stat["targets"][0] |= {"instant": True, "range": False}
    return stat


def curves(title, unit, description, queries, **limits):
    options = {"legend": {"displayMode": "list", "placement": "bottom"}}
    return panel("timeseries", title, unit, description, queries, options, **limits)


def stairs(title, description, queries):
    """For a whole number that changes at once."""
    steps = {"lineInterpolation": "stepAfter"}
    return curves(title, "none", description, queries, min=0, decimals=0, custom=steps)


FOLLOWS = "It follows the fleet, unless the config sets it."
SELF_PLAY_ONLY = "Empty unless the run has self_play."
GRADIENTS_ONLY = "Empty unless the algorithm is PPO, IMPALA, A3C or POCA."
NAMED_ONLY = "Empty unless the run has named policies."

LEARNING = [
    [
        number("Return", "short", "Mean of the latest training episodes.", gauge("mean_return")),
        number(
            "Best evaluation",
            "short",
            "Mean return of the best evaluation. Empty unless the run evaluates.",
            gauge("best_eval_return"),
        ),
        number("Steps", "short", "Transitions trained on, across resumes.", gauge("steps_total")),
        number("Progress", "percentunit", "By the run's nearest limit.", gauge("progress")),
    ],
    [
        stairs(
            "Not learning",
            "Policies whose return has not risen, by cause. `rollcast status` gives the next step.",
            {"{{cause}}": gauge("not_learning", "cause")},
        ),
        curves(
            "Action spread",
            "short",
            f"How widely the policy explores. Near 0, it tries nothing new. {GRADIENTS_ONLY}",
            per_policy("action_spread"),
            min=0,
        ),
        curves(
            "Advantage floor",
            "short",
            f"The least deviation that advantages are divided by, in rewards. {GRADIENTS_ONLY}",
            per_policy("advantage_floor"),
            min=0,
        ),
        curves(
            "Discount",
            "short",
            f"γ, which PPO and IMPALA choose unless algo.gamma is set. {GRADIENTS_ONLY}",
            per_policy("discount"),
        ),
    ],
    [
        curves(
            "Return",
            "short",
            "The env's own reward for an episode. Training episodes explore, and evaluation's do "
            "not.",
            {"training": gauge("mean_return"), "evaluation": gauge("eval_return")},
        ),
        curves(
            "Episode length",
            "short",
            "In steps. A flat top is often the env's time limit.",
            {"training": gauge("mean_length"), "evaluation": gauge("eval_length")},
            min=0,
        ),
    ],
    [
        curves(
            "Rating",
            "short",
            f"Elo, with the anchor at 0. {SELF_PLAY_ONLY}",
            {"rating": gauge("rating"), "standard error": gauge("rating_error")},
        ),
        *(
            curves(
                f"Wins by {label}",
                "percentunit",
                f"{description} {SELF_PLAY_ONLY}",
                {f"{{{{{label}}}}}": gauge(metric, label)},
                min=0,
                max=1,
            )
            for label, metric, description in (
                ("opponent", "win_rate", "Of recent games. past-1 is the newest snapshot."),
                ("seat", "seat_win_rate", "Of recent games against the whole pool."),
            )
        ),
    ],
    [
        curves(
            "Entropy",
            "short",
            "Of the policy, in nats. If it collapses before the return rises, raise algo.entropy, "
            "or SAC's target entropy.",
            per_policy("entropy"),
        ),
        curves(
            "KL divergence",
            "short",
            "How far the policy moves, in nats: in one update for PPO, since collection for "
            "IMPALA. Spikes call for a lower algo.lr.",
            per_policy("kl"),
        ),
        curves(
            "Clip share",
            "percentunit",
            "Steps whose probability ratio is beyond the clip. PPO and POCA only.",
            per_policy("clip_share"),
            min=0,
        ),
    ],
    [
        curves(
            "Explained variance",
            "percentunit",
            "Of the value targets. At 0 the values are no better than a constant.",
            per_policy("explained_variance"),
            max=1,
        ),
        curves(
            "Value loss", "short", "Mean squared error of the values.", per_policy("value_loss")
        ),
        curves(
            "Policy loss",
            "short",
            "It need not fall, since its targets move with the policy.",
            per_policy("policy_loss"),
        ),
    ],
    [
        curves("Gradient norm", "short", "Before clipping.", per_policy("grad_norm"), min=0),
        curves("Learning rate", "sci", "Of the latest update.", per_policy("learning_rate"), min=0),
        curves(
            "Your metrics",
            "short",
            "From env.metrics and from callbacks. Empty unless the run has some.",
            {"{{name}}": gauge("custom", "name")},
        ),
    ],
    [
        stairs("Batch size", f"Rows in each update. {FOLLOWS}", per_policy("batch_size")),
        stairs("Unroll length", f"Actions of one env. {FOLLOWS}", per_policy("unroll_length")),
        stairs("Lag limit", f"Batches collected at a time. {FOLLOWS}", per_policy("max_lag")),
    ],
    [
        stairs("Epochs", f"Passes over each batch. {FOLLOWS}", per_policy("epochs")),
        stairs("Minibatches", f"Gradient steps in a pass. {FOLLOWS}", per_policy("minibatches")),
        curves("Learning rate scale", "short", FOLLOWS, per_policy("lr_scale"), min=0),
    ],
    [
        stairs(
            "Lesson",
            "Of each curriculum, from 0. The return often drops when a harder one begins. Empty "
            "unless the run has a curriculum.",
            {"{{curriculum}}": gauge("lesson", "curriculum")},
        ),
        curves(
            "Return by policy",
            "short",
            f"What an agent earns in its episode. {NAMED_ONLY}",
            {
                "{{policy}} training": gauge("policy_mean_return", "policy"),
                "{{policy}} evaluation": gauge("policy_eval_return", "policy"),
            },
        ),
        curves(
            "Episode length by policy",
            "short",
            f"In steps, over each policy's last 100 episodes. {NAMED_ONLY}",
            per_policy("policy_mean_length"),
            min=0,
        ),
    ],
    [
        curves(
            f"{counted.capitalize()} by policy",
            f"suffix: {counted}/s",
            f"{description} {NAMED_ONLY}",
            {"{{policy}}": rate(f"policy_{counter}", "policy")},
            min=0,
        )
        for counted, counter, description in (
            ("steps", "steps", "Transitions trained on. A frozen policy has none."),
            ("updates", "updates", "A policy whose agents seldom act is seldom updated."),
            ("episodes", "episodes", "Agents' episodes that ended."),
        )
    ],
]

SYSTEM = [
    [
        verdict("Limited by", "What slows the run now. `rollcast status` gives the next step."),
        number("Speed", "suffix: steps/s", "Trained steps, lately.", gauge("steps_per_second")),
        number("Actors", "none", "Connected processes.", gauge("actors")),
        number("Envs", "none", "Of all connected actors.", gauge("envs")),
    ],
    [
        curves(
            "Speed", "suffix: steps/s", "Transitions trained on.", gauge("steps_per_second"), min=0
        ),
        curves(
            "Where time goes",
            "percentunit",
            "Training is a share of the learner's time. The others are shares of the actors'.",
            {"{{part}}": gauge("time_share", "part"), "training": gauge("training_share")},
            min=0,
            max=1,
        ),
        curves(
            "Actors",
            "none",
            "Processes that are connected, and that would still shorten the run.",
            {"connected": gauge("actors"), "wanted": gauge("wanted_actors")},
            min=0,
        ),
    ],
    [
        curves(
            "Policy lag",
            "suffix: updates",
            "Between collecting a step and training on it.",
            {"mean": gauge("lag"), "most so far": gauge("peak_lag")},
            min=0,
        ),
        curves(
            "Queue",
            "percentunit",
            "Experience that waits, as a share of what may. It is full when training is the limit.",
            gauge("queue_fill"),
            min=0,
            max=1,
        ),
        curves(
            "Network",
            "Bps",
            "Messages between the learner and its actors.",
            {"received": rate("received_bytes"), "sent": rate("sent_bytes")},
            min=0,
        ),
    ],
    [
        curves(
            "Inference latency",
            "s",
            "On the learner, from a step's having credit to its actions. Central inference only.",
            quantiles("inference_seconds"),
            min=0,
        ),
        curves(
            "Inference batch",
            "suffix: rows",
            "Small batches waste a GPU: give actors more envs. Central inference only.",
            quantiles("inference_batch_rows"),
            min=0,
        ),
        curves("Memory", "bytes", "The learner's resident memory.", gauge("memory_bytes"), min=0),
        curves(
            "GPU memory",
            "bytes",
            "What torch holds on the device. Empty without a GPU.",
            gauge("device_memory_bytes"),
            min=0,
        ),
    ],
    [
        curves(
            "Dropped steps",
            "suffix: steps/s",
            "Stale ones came too late, invalid ones held NaN or huge numbers, and abandoned ones "
            "lost their actor.",
            {cause: rate(f"{cause}_steps") for cause in ("stale", "invalid", "abandoned")},
            min=0,
        ),
        curves(
            "Faults",
            "none",
            "Running totals. log.txt has each one's cause.",
            {
                "actor errors": gauge("actor_errors_total"),
                "actor restarts": gauge("actor_restarts_total"),
                "refused streams": gauge("actor_refusals_total"),
                "failed saves": gauge("save_failures_total"),
            },
            min=0,
        ),
        curves(
            "Checkpoint age",
            "s",
            "The training that would be lost if the learner were killed now.",
            gauge("checkpoint_age_seconds"),
            min=0,
        ),
    ],
]

# Each is a title, a metric, and what the panel shows. A run reports only those of its own methods.
METHODS = [
    [curves(title, "short", text, per_policy(metric)) for title, metric, text in row]
    for row in (
        (
            ("Action value", "action_value", "The mean Q. Compare the discounted return."),
            ("Epsilon", "epsilon", "The share of random actions, in value-based algorithms."),
            ("Temperature", "temperature", "SAC's α, the weight of the policy's entropy."),
        ),
        (
            ("Replay size", "replay_steps", "Transitions in the replay."),
            ("Replay ratio", "replay_ratio", f"Gradient steps for each step collected. {FOLLOWS}"),
            ("Replay batch", "replay_batch_size", f"Transitions in each gradient step. {FOLLOWS}"),
        ),
        (
            ("Curiosity bonus", "curiosity_bonus", "It rises when the policy finds something new."),
            ("Cloning loss", "cloning_loss", "On the demonstrated actions."),
            ("GAIL loss", "gail_loss", "At 1.39, the policy cannot be told from the teacher."),
        ),
    )
]

VARIABLES = [
    {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"},
    {
        "type": "query",
        "name": "run",
        "label": "Run",
        "datasource": SOURCE,
        "query": "label_values(rollcast_run_info, run)",
        "refresh": 2,  # Whenever the time range changes.
        "sort": 1,
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    },
]


def dashboard(name, description, rows):
    panels, top = [], 0
    for row in rows:
        width, height = GRID_WIDTH // len(row), 4 if row[0]["type"] == "stat" else 8
        for column, one in enumerate(row):
            place = {"x": column * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": place, **one})
        top += height
    return {
        "uid": f"rollcast-{name}",
        "title": f"Rollcast: {name}",
        "description": description,
        "tags": ["rollcast"],
        "schemaVersion": 39,
        "time": {"from": "now-30m", "to": "now"},
        "refresh": "10s",
        "graphTooltip": 1,  # One crosshair for all panels.
        "links": [
            {"type": "dashboards", "tags": ["rollcast"], "includeVars": True, "keepTime": True}
        ],
        "templating": {"list": VARIABLES},
        "panels": panels,
    }


def files():
    """Each file's name and text."""
    boards = [
        ("learning", "Is it learning?", LEARNING),
        ("system", "What is slowing it?", SYSTEM),
        ("methods", "How are its replay, curiosity and demonstrations doing?", METHODS),
    ]
    return {f"{one[0]}.json": json.dumps(dashboard(*one), indent=2) + "\n" for one in boards}


if __name__ == "__main__":
    for file_name, content in files().items():
        (FOLDER / file_name).write_text(content)
