"""Checkpoints, evaluation, curricula and reports, which watch the training loop."""
