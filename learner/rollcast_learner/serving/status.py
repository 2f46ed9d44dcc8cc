"""The answer to `rollcast status`."""

import dataclasses
import time
from typing import Any

from rollcast_learner.serving.actors.fleet import Fleet
from rollcast_learner.serving.actors.registry import Member


def describe(fleet: Fleet) -> dict[str, Any]:
    return {
        "ranks": [load._asdict() for load in fleet.spreading.loads],
        "actors": [_actor(member) for member in fleet.roster],
    }


def _actor(member: Member) -> dict[str, Any]:
    usage = member.usage
    shares = dataclasses.asdict(usage.shares) if usage.shares and not member.evaluates else {}
    shares.pop("working", None)
    return {
        "id": member.number,
        "name": member.applicant.name,
        "role": "evaluate" if member.evaluates else "train",
        "envs": member.envs,
        "seconds": time.monotonic() - usage.joined,
        "steps": usage.steps,
        "invalid_steps": usage.invalid_steps,
        "errors": usage.errors,
        "time_share": shares,
    }
