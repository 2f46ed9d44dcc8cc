"""The panels of the Methods dashboard, row by row."""

from panels import FOLLOWS, curves, per_policy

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
