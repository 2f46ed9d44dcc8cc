"""What limits the run, from where the time goes, and what to do about it."""

import math
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

Limit: TypeAlias = Literal["actors", "training", "inference", "network", "credit", "none"]
LIMITS: tuple[Limit, ...] = get_args(Limit)

# A thread that is this busy is taken to be full, and actors this idle to be held up.
_FULL = 0.85
_HELD_UP = 0.25
_MOST_GROWTH = 10


@dataclass(frozen=True)
class Shares:
    """Of an actor's time. They add up to 1."""

    env: float
    inference: float
    """Running the policy, or waiting while the learner does."""
    network: float
    """Handling messages, or waiting while they travel."""
    waiting: float
    """For credit."""
    working: float
    """The part of all that for which it was not blocked."""


@dataclass(frozen=True)
class Load:
    """What was measured lately."""

    actors: int
    """Those that train."""
    room: float
    """How many such actors flow control lets collect at a time."""
    shares: Shares | None
    """Their mean, if they report it."""
    training: float
    """The share of the time that the learner spends on updates."""
    serving: float
    """And on messages."""
    central: bool
    sync: bool


@dataclass(frozen=True)
class Verdict:
    limit: Limit = "none"
    sentence: str = "Nothing has been measured yet."
    wanted_actors: int | None = None
    time_share: dict[str, float] = field(default_factory=dict)
    """Of the actors' time, if they report it."""
    training_share: float | None = None
    """Of the learner's. None until something has been measured."""
    serving_is_full: bool = False


def judge(load: Load, evaluators: int) -> Verdict:
    shares = load.shares
    parts = ("env", "inference", "network", "waiting") if shares else ()
    time_share = {part: getattr(shares, part) for part in parts}
    limit, sentence, wanted = _diagnose(load)
    wanted = (load.actors if load.sync else wanted) + evaluators
    return Verdict(limit, sentence, wanted, time_share, load.training, load.serving >= _FULL)


def _diagnose(load: Load) -> tuple[Limit, str, int]:
    shares, actors = load.shares, load.actors
    needed = max(1, min(actors, math.ceil(actors * shares.working / _FULL))) if shares else actors
    if load.training >= _FULL:
        spare = f", and {needed} of the {actors} actors would do" * (needed < actors)
        return (
            "training",
            f"Training is the limit: updates take {load.training:.0%} of the time{spare}; use "
            "fewer algo.epochs, a smaller model or a faster device.",
            needed,
        )
    if shares is None or shares.working >= 1 - _HELD_UP:
        return _short_of_actors(load)

    held = 1 - shares.working
    lead = f"actors are held up for {held:.0%} of the time"
    if load.serving >= _FULL:
        advice = "give each actor more --envs, so that there are fewer messages"
        return "network", f"The learner's messages are the limit: {lead}; {advice}.", needed
    causes: dict[Limit, float] = {"credit": shares.waiting, "network": shares.network}
    if load.central:
        causes["inference"] = shares.inference
    match max(causes, key=causes.__getitem__):
        case "inference":
            advice = "give each actor more --envs, or try --inference local"
            return "inference", f"Central inference is the limit: {lead}; {advice}.", actors
        case "network":
            advice = "use --inference local" if load.central else "move them closer to the learner"
            return "network", f"The network is the limit: {lead}; {advice}.", actors
    advice = "set flow.overlap" if load.sync else "raise algo.batch_size or flow.max_lag"
    return (
        "credit",
        f"Taking turns is the limit: {lead}, and the learner for {1 - load.training:.0%}; "
        f"{advice}, or look for one slow actor.",
        min(actors, math.ceil(load.room)),
    )


def _short_of_actors(load: Load) -> tuple[Limit, str, int]:
    actors, shares = load.actors, load.shares
    growth = _FULL / max(load.training, load.serving, _FULL / _MOST_GROWTH)
    more = max(1, round(actors * growth) - actors)
    sentence = f"Actors are the limit: the learner could take about {more} more"
    if actors + more > load.room:
        sentence += ", with a larger algo.batch_size"
    if shares:
        sentence += (
            f" (envs take {shares.env:.0%} of their time, the policy {shares.inference:.0%})"
        )
    return "actors", f"{sentence}.", min(actors + more, math.ceil(load.room))
