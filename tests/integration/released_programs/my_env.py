"""Stands for the user's own env on the page on envs."""

from toy_envs import Match as MyEnv

__all__ = ["MyEnv"]
