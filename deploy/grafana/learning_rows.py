"""The panels of the Learning dashboard, row by row."""

from panels import FOLLOWS, curves, gauge, number, per_policy, rate, stairs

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
