"""The panels of the System dashboard, row by row."""

from panels import curves, gauge, number, quantiles, rate, verdict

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
