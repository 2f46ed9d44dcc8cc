"""Algorithms, one to a file, found by name."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rollcast_learner.algorithms.base import Algorithm

BUILT_IN = {"ppo": ("ppo", "PPO"), "impala": ("impala", "Impala")}


def find_algorithm(name: str) -> "type[Algorithm]":
    module, class_name = BUILT_IN[name]
    found: type[Algorithm] = getattr(importlib.import_module(f"{__name__}.{module}"), class_name)
    return found
