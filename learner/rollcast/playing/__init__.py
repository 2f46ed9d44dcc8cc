"""Plays episodes with trained policies and other players, for `evaluate` and its kin."""
