"""Works out what limits a run from where its time goes, and advises what to do about it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

Limit: TypeAlias = Literal["actors", "training", "inference", "network", "credit", "noise", "none"]
LIMITS: tuple[Limit, ...] = get_args(Limit)

# A thread that is this busy is taken to be full, and actors this idle to be held up.
_FULL = 0.85
_BUSY = 0.6
_HELD_UP = 0.25
_MAX_GROWTH = 10
# A new count of wanted actors that is within this factor of the last is taken for the same.
_STEADY = 1.25


@dataclass(frozen=True)
class TimeShares:
    """Where an actor's time goes. The first four shares add up to 1."""

    env: float
    inference: float
    """Running the policy, or waiting while the learner does."""
    network: float
    """Handling messages, or waiting while they travel."""
    waiting: float
    """Waiting for credit."""
    working: float
    """The share of all the time for which the actor was not blocked."""


@dataclass(frozen=True)
class Outlook:
    """What more envs would do for one policy."""

    envs: float
    """The envs that collect for it now. One that is far slower than the rest counts little."""
    useful_envs: float = math.inf
    """With more envs than this, the batch would be far above the gradient's noise scale."""
    room: float = math.inf
    """The most envs that its settings let collect at a time."""
    headroom: float = 1
    """How many times more rows the learner would take in the same time, with less work on each."""
    more_room: str = ""
    """What to set so that more envs can collect, if anything keeps them from it."""
    less_work: str = ""
    """What to set so that an update takes less time, if there is such a setting."""


@dataclass(frozen=True)
class MeasuredLoad:
    """How busy the actors and the learner have been lately."""

    actors: int
    """The actors that collect for training."""
    outlooks: Sequence[Outlook]
    """There is one for each policy that is trained."""
    shares: TimeShares | None
    """The mean over the actors that report their time."""
    training: float
    """The share of the time that the learner spends on updates."""
    serving: float
    """The share of the time that its serving thread spends on messages."""
    central: bool
    sync: bool
    remote: bool = False
    """True if any actor is on another machine."""


@dataclass(frozen=True)
class Verdict:
    """What limits the run, and how many actors it could use."""

    limit: Limit = "none"
    sentence: str = "Nothing has been measured yet."
    wanted_actors: int | None = None
    time_share: dict[str, float] = field(default_factory=dict)
    """Where the actors' time goes, if they report it."""
    training_share: float | None = None
    """The share of the learner's time that updates take, or None until that is measured."""
    serving_is_full: bool = False


def find_bottleneck(
    load: MeasuredLoad, evaluators: int = 0, before: Verdict | None = None
) -> Verdict:
    """Returns the one verdict that the live view, the log, the status and the metrics all show.

    A count of wanted actors that differs little from the one `before` stays as it was.
    """
    shares = load.shares
    parts = ("env", "inference", "network", "waiting") if shares else ()
    time_share = {part: getattr(shares, part) for part in parts}
    limit, sentence, wanted = _diagnose(load)
    if before and before.limit == limit and before.wanted_actors:
        last = before.wanted_actors - evaluators
        same_side = (last - load.actors) * (wanted - load.actors) > 0
        wanted = last if same_side and last / _STEADY < wanted < last * _STEADY else wanted
    if wanted > load.actors:
        sentence += f": about {wanted - load.actors:,} more would still shorten the run"
        if shares:
            sentence += f" (envs take {shares.env:.0%} of their time, the policy "
            sentence += f"{shares.inference:.0%})"
    elif wanted < load.actors:
        sentence += f". As it is, {wanted:,} of the {load.actors:,} actors would do"
    wanted = (load.actors if load.sync else wanted) + evaluators
    return Verdict(limit, f"{sentence}.", wanted, time_share, load.training, load.serving >= _FULL)


def worthwhile_actors(load: MeasuredLoad) -> tuple[Limit, float]:
    """Returns how many actors like these would still shorten the run, and what sets that bound."""
    outlooks = [outlook for outlook in load.outlooks if outlook.envs] or [Outlook(1)]
    training = load.training / min(outlook.headroom for outlook in outlooks)
    growth: dict[Limit, float] = {
        "training": _FULL / max(training, 1e-9),
        "network": _FULL / max(load.serving, 1e-9),
        "noise": max(outlook.useful_envs / outlook.envs for outlook in outlooks),
        "credit": min(outlook.room / outlook.envs for outlook in outlooks),
    }
    bound = min(growth, key=growth.__getitem__)
    return bound, load.actors * growth[bound]


def _diagnose(load: MeasuredLoad) -> tuple[Limit, str, int]:
    """Returns the limit, a sentence without its end, and the training actors that are wanted."""
    shares, actors = load.shares, load.actors
    needed = max(1, min(actors, math.ceil(actors * shares.working / _FULL))) if shares else actors
    needed = actors if load.sync else needed
    more_room = next((outlook.more_room for outlook in load.outlooks if outlook.more_room), "")
    # With nothing else to hold credit back, actors that wait for it are waiting for updates.
    waiting = shares and shares.waiting > _HELD_UP and not (more_room or load.sync)
    if load.training >= (_BUSY if waiting else _FULL):
        less = next((f"{o.less_work}, or " for o in load.outlooks if o.less_work), "")
        return (
            "training",
            f"Training is the limit: updates take {load.training:.0%} of the time, so more actors "
            f"would not help; {less}use a smaller model or a faster device",
            needed,
        )
    if shares is None or shares.working >= 1 - _HELD_UP:
        return _short_of_actors(load, more_room)

    lead = f"actors are held up for {1 - shares.working:.0%} of the time"
    larger = "give each actor more --envs"
    if load.serving >= _FULL:
        advice = f"use fewer actors, and {larger}, so that there are fewer messages"
        return "network", f"The learner's messages are the limit: {lead}; {advice}", needed
    causes: dict[Limit, float] = {"credit": shares.waiting, "network": shares.network}
    if load.central:
        causes["inference"] = shares.inference
    cause = max(causes, key=causes.__getitem__)
    if cause == "inference":
        advice = f"{larger}, or try --inference local"
        return cause, f"Central inference is the limit: {lead}; {advice}", actors
    if cause == "credit" and more_room:
        idle = f"and the learner for {1 - load.training:.0%}"
        return cause, f"Taking turns is the limit: {lead}, {idle}; {more_room}", needed
    if cause == "credit" and not load.remote:
        # No setting is at fault. It happens while the sizes change, or if processes share cores.
        return cause, f"Taking turns is the limit: {lead}", actors
    advice = "use --inference local" if load.central else larger
    return (
        "network",
        f"{'The network is' if load.remote else 'Messages are'} the limit: {lead}; {advice}",
        actors,
    )


def _short_of_actors(load: MeasuredLoad, more_room: str) -> tuple[Limit, str, int]:
    actors = load.actors
    if load.sync:
        return "actors", "Actors are the limit: start the run with more --actors", actors
    bound, worthwhile = worthwhile_actors(load)
    if (wanted := round(min(worthwhile, actors * _MAX_GROWTH))) > actors:
        return "actors", "Actors are the limit", wanted
    reasons = {
        "noise": "the batch is already well above the gradient's noise scale",
        "credit": "no more envs can collect at a time" + f"; {more_room}" * bool(more_room),
        "training": "the learner has no time for their steps",
        "network": "the learner has no time for their messages",
    }
    return bound, f"More actors would not shorten the run: {reasons[bound]}", actors
