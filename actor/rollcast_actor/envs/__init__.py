"""Builds envs, and makes every kind of them report in the one step format."""
