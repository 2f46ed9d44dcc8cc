"""The verdict on what limits a run's speed."""

import pytest

from rollcast_common.data.steps import Timing
from rollcast_learner.core.bottleneck import MeasuredLoad, Outlook, TimeShares, find_bottleneck
from rollcast_learner.serving.groups.actor import ActorUsage
from support.cases import cases

BUSY = (0.9, 0.1, 0, 0, 1)


@cases(
    ("shares", "load", "limit", "words", "wanted"),
    {
        "slow envs": (
            BUSY,
            {},
            "actors",
            "about 6 more would still shorten the run (envs take 90%",
            10,
        ),
        "little room": (BUSY, {"room": 80}, "actors", "about 1 more", 5),
        "headroom": (BUSY, {"headroom": 2}, "actors", "about 16 more", 20),
        "few useful envs": (BUSY, {"useful_envs": 128}, "actors", "about 4 more", 8),
        "noise": (BUSY, {"useful_envs": 60}, "noise", "More actors would not shorten the run", 4),
        "credit": (
            BUSY,
            {"room": 64, "more_room": "set x"},
            "credit",
            "collect at a time; set x.",
            4,
        ),
        "no timings": (None, {}, "actors", "about 6 more would still shorten the run.", 10),
        "idle actors": (
            (0.4, 0, 0, 0.6, 0.4),
            {"training": 0.97},
            "training",
            "2 of the 4 actors would do",
            2,
        ),
        "training": (
            BUSY,
            {"training": 0.9, "less_work": "set y"},
            "training",
            "not help; set y, or",
            4,
        ),
        "inference": (
            (0.3, 0.6, 0.1, 0, 0.3),
            {"central": True},
            "inference",
            "--inference local",
            4,
        ),
        "central round trips": (
            (0.3, 0.1, 0.6, 0, 0.3),
            {"central": True},
            "network",
            "held up for 70%",
            4,
        ),
        "local round trips": (
            (0.3, 0.1, 0.6, 0, 0.3),
            {},
            "network",
            "70% of the time; give each actor more --envs",
            4,
        ),
        "remote": (
            (0.3, 0.1, 0.6, 0, 0.3),
            {"remote": True},
            "network",
            "The network is the limit",
            4,
        ),
        "busy server": ((0.3, 0.1, 0.6, 0, 0.3), {"serving": 0.9}, "network", "fewer messages", 2),
        # Eight of twelve idle: the sentence and the metric name the same number.
        "most actors idle": (
            (0.3, 0, 0, 0.7, 0.28),
            {"actors": 12, "more_room": "set x"},
            "credit",
            "4 of the 12",
            4,
        ),
        "sync": (
            (0.3, 0.2, 0, 0.5, 0.5),
            {"sync": True, "more_room": "set z"},
            "credit",
            "; set z.",
            4,
        ),
    },
)
def test_the_bottleneck_follows_from_the_measured_load(shares, load, limit, words, wanted):
    usual = {"actors": 4, "training": 0.34, "serving": 0.1, "central": False, "sync": False}
    ahead = {key: value for key, value in load.items() if key in Outlook.__dataclass_fields__}
    measured = usual | {key: value for key, value in load.items() if key not in ahead}
    outlooks = [Outlook(64, **ahead)]
    verdict = find_bottleneck(
        MeasuredLoad(outlooks=outlooks, shares=shares and TimeShares(*shares), **measured)
    )
    assert (verdict.limit, verdict.wanted_actors) == (limit, wanted)
    assert words in verdict.sentence
    assert sum(verdict.time_share.values()) == pytest.approx(1 if shares else 0)


def test_a_wait_for_actions_is_split_like_its_round_trips():
    usage = ActorUsage()
    usage.parked, usage.served = 2, 4
    usage.add(Timing(env=1, messages=1, waiting=8, round_trips=16))
    assert usage.shares == TimeShares(env=0.1, inference=0.2, network=0.6, waiting=0.1, working=0.2)
