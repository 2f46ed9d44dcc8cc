"""Population-based training: who copies whom, which scores count, and what is stored."""

import math
import random
from contextlib import closing
from pathlib import Path

import pytest

from rollcast.sweeps.config import SweepConfig
from rollcast.sweeps.plan import read_plan
from rollcast.sweeps.population import scores
from rollcast.sweeps.population.history import Population, Report
from rollcast.sweeps.population.results import write_results
from rollcast.sweeps.population.settings import first_points, perturb
from rollcast.sweeps.population.store import PopulationStore
from rollcast.sweeps.trial_store import TrialKey
from rollcast_common.data.steps import Episodes
from rollcast_common.errors import UsageError
from rollcast_learner.app.config.launch import prepare_launch
from rollcast_learner.core.stats import RunStats
from support.cases import cases
from support.paths import STORED_SAMPLES
from support.sweeps import rows, write

PBT = {"search": "pbt", "parameters": {"algo.lr": {"low": 1e-8, "high": 1.0, "log": True}}}
FAILED = "failed"


def population(*rounds, **settings):
    """Returns a population that has followed its orders, and got these scores in each round."""
    sweep, reports = SweepConfig(**PBT, population=len(rounds[0]), **settings), []
    for number, round_scores in enumerate(rounds, 1):
        before = Population(sweep, 0, reports)
        for member, score in enumerate(round_scores):
            order = before.order_for(member)
            outcome = {"score": score, "weights": f"0-{member}-0-{number}.safetensors"}
            outcome = {"error": "=1+1"} if score == FAILED else outcome
            final = number == sweep.rounds
            reports.append(Report(member, number, order.point, order.donor, final=final, **outcome))
    return Population(sweep, 0, reports)


def donors(found):
    orders = found.orders_after(found.rounds_ended)
    return {member: order.donor for member, order in orders.items() if order.donor is not None}


@cases(
    ("rounds", "settings", "expected"),
    {
        "the worst quarter copies the best": ([[3, 8, 1, 5, 7, 2, 4, 6]], {}, {2: 1, 5: 4}),
        "goal min": ([[3, 8, 1, 5, 7, 2, 4, 6]], {"goal": "min"}, {1: 2, 4: 5}),
        "equals stay": ([[1, 1, 1, 1]], {}, {}),
        "only the better are copied": ([[0, 0, 0, 9, 0, 0, 0, 0]], {}, {7: 3, 6: 3}),
        "no scores": ([[None, None]], {}, {}),
        "a failure does not spare the weakest": ([[FAILED, -1, -3, -2]], {}, {0: 1, 2: 1}),
        "a failure copies even an unscored member": ([[FAILED, None]], {}, {0: 1}),
        "a new copy is left alone": ([[1, 2, 3, 4], [None, 2, 3, 4]], {}, {1: 3}),
        "new copies shield the strong": ([[1, 2, 3, 4], [None, None, 5, 6]], {"replace": 0.5}, {}),
    },
)
def test_who_takes_whose_weights(rounds, settings, expected):
    assert donors(population(*rounds, **settings)) == expected


def test_nobody_goes_on_until_all_have_ended_the_round_and_an_early_finisher_stays_a_donor():
    sweep, point = SweepConfig(**PBT, population=2), {"algo.lr": 0.1}
    reports = [Report(0, 1, point, score=1, weights="first")]
    assert Population(sweep, 0, reports).order_for(0) is None
    reports += [Report(1, 1, point, score=9, weights="last", final=True)]
    reports += [Report(0, 2, point, donor=1, score=2, weights="second")]
    found = Population(sweep, 0, reports)
    assert (found.order_for(0).round, found.order_for(0).weights) == (3, "last")
    assert found.order_for(1) is None and not found.has_ended
    assert population([FAILED, FAILED]).has_ended


def test_first_values_cover_the_range_and_perturbed_ones_stay_near_and_within_it():
    parameters = PBT["parameters"] | {"a": {"low": 0, "high": 3}, "b": [1, 2, 3, 4]}
    sweep, rng = SweepConfig(search="pbt", parameters=parameters), random.Random(0)
    points = first_points(sweep, 0)
    assert sorted(math.floor(math.log10(p["algo.lr"])) for p in points) == list(range(-8, 0))
    assert points == first_points(sweep, 0) != first_points(sweep, 1)
    moved = [perturb(sweep, {"algo.lr": 0.1, "a": 1, "b": 1}, rng) for _ in range(200)]
    rates = [point["algo.lr"] for point in moved]
    assert 0.1 / 40 < min(rates) < 0.1 / 30 and max(rates) == 1
    assert not any(0.1 / 2.5 < rate < 0.25 for rate in rates)
    assert ({p["a"] for p in moved}, {p["b"] for p in moved}) == ({0, 2}, {1, 2})


def test_a_score_leaves_out_earlier_rounds_and_the_episodes_that_other_weights_began():
    stats, marks = RunStats(), {}
    stats.fleet.envs = 12

    def after(count, earned, final=False):
        stats.episodes.add(Episodes([earned] * count, [1] * count))
        return scores.score("mean_return", stats, marks, final)

    assert (after(11, 1.0), after(0, 1.0, final=True), after(30, 1.0)) == (None, 1, 1)
    marks |= scores.begin_round("mean_return", stats, copied=False)
    assert (after(6, 3.0), after(14, 3.0)) == (2, 3)
    marks |= scores.begin_round("mean_return", stats, copied=True)
    assert (after(12, 5.0), after(11, 9.0, final=True), after(1, 9.0)) == (None, None, 9)


def test_an_evaluation_counts_only_if_it_was_of_weights_after_the_copy():
    stats = RunStats()
    stats.training.updates = stats.evaluation.updates = 5
    stats.evaluation.mean_return = 7
    marks = scores.begin_round("eval_return", stats, copied=True)
    stats.training.updates = 9
    assert scores.score("eval_return", stats, marks, final=False) is None
    stats.evaluation.updates = 6
    assert scores.score("eval_return", stats, marks, final=False) == 7


def test_a_rating_counts_from_the_third_after_the_copy():
    stats, found = RunStats(), []
    marks = scores.begin_round("rating", stats, copied=True)
    stats.training.updates = 1
    for stats.games.rating in (100, 200, 300, 400):
        scores.count_rating(marks)
        found.append(scores.score("rating", stats, marks, final=False))
    assert found == [None, None, 300, 400]


def test_the_winners_schedule_follows_its_weights_and_is_a_config_to_train_with():
    found = population([1, 2], [4, 3], [FAILED, 5], rounds=3)
    plan = read_plan(
        write(PBT | {"population": 2, "rounds": 3}, callbacks=["toy_callbacks:Raises"]), []
    )
    (folder := Path("sweeps/tiny")).mkdir(parents=True)
    assert write_results(plan, folder, [found])
    schedule = rows("schedule.csv")
    assert [(r["member"], r["mean_return"]) for r in schedule] == [
        ("1", "2"),
        ("0", "4"),
        ("1", "5"),
    ]
    assert [row["folder"] for row in rows("results.csv")] == ["member-1/seed-0", "member-0/seed-0"]
    assert rows("lineage.csv")[2]["error"] == "'=1+1"
    first, second, third = (float(row["algo.lr"]) for row in schedule)
    config = prepare_launch(folder / "best.yaml", []).config
    changes = [{"progress": 0.333333, "algo.lr": second}, {"progress": 0.666667, "algo.lr": third}]
    assert config.algo.lr.at(1) == first
    assert config.callbacks == [
        "toy_callbacks:Raises",
        {"rollcast.sweeps.schedule:FollowSchedule": {"changes": changes}},
    ]


@cases(
    ("sweep", "words"),
    {
        "a fixed key": (
            {"parameters": {"algo.gamma": [0.9, 0.99]}},
            "cannot vary algo.gamma.* algo.lr, algo.entropy, algo.clip",
        ),
        "an env's argument": ({"parameters": {"env.kwargs.wage": [1, 2]}}, "cannot vary env"),
        "a bad value": ({"parameters": {"algo.lr": [0.1, "auto"]}}, "a value of algo.lr"),
        "a bad end": ({"parameters": {"algo.lr": {"low": -0.1, "high": 1}}}, "a value of algo.lr"),
        "a name": ({"name": "{algo.lr}"}, "name cannot go with search: pbt"),
    },
)
def test_what_cannot_change_in_a_run_is_refused(sweep, words):
    with pytest.raises(UsageError, match=words):
        read_plan(write(PBT | sweep), [])


def test_only_a_populations_fingerprint_has_its_keys():
    Path("stored_envs.py").write_text("from toy_envs import Wages as Wage")
    stored = read_plan(STORED_SAMPLES / "sweep.yaml", []).with_text_words
    assert stored.fingerprint() == (STORED_SAMPLES / "sweep/.fingerprint").read_text()
    changes = ({}, {"resident": 1}, {"rounds": 5}, {"population": 4}, {"replace": 0.5})
    prints = [read_plan(write(PBT | change), []).fingerprint() for change in changes]
    assert prints[0] == prints[1] and len(set(prints)) == 4


def test_machines_must_share_the_folder_as_well_as_the_database():
    plan, storage = read_plan(write(PBT), []), "sqlite:///shared.db"
    PopulationStore(plan, Path("here/tiny"), storage).close()
    with pytest.raises(UsageError, match="all machines need the same one"):
        PopulationStore(plan, Path("there/tiny"), storage)
    Path("here/tiny/member-0").mkdir()
    with pytest.raises(UsageError, match="trained with another database"):
        PopulationStore(plan, Path("here/tiny"), None)


def test_workers_share_the_members_by_their_slots_once_they_have_heard_each_other():
    plan = read_plan(write(PBT), [])
    small, large = (PopulationStore(plan, Path("sweeps/tiny"), None) for _ in range(2))
    with closing(small), closing(large):
        shares = [(small.share_of_members(1), large.share_of_members(3)) for _ in range(3)]
    assert (shares[0], shares[-1]) == ((8, 8), (2, 6))


def test_retry_reopens_only_a_round_that_all_have_failed_and_a_lost_attempt_cannot_report():
    plan, point = read_plan(write(PBT | {"population": 2, "seeds": 2}), []), {"algo.lr": 0.1}
    with closing(PopulationStore(plan, Path("sweeps/tiny"), None)) as store:
        for member, seed in ((0, 0), (1, 0), (0, 1), (1, 1)):
            attempt = store.claim(TrialKey(member, seed), point)
            outcome = {"weights": "file"} if member and seed else {"error": "It failed."}
            assert store.record(attempt, Report(member, 1, point, **outcome))
            store.end(attempt.number, "void")
        lost = store.claim(TrialKey(1, 1), point)
        with closing(PopulationStore(plan, Path("sweeps/tiny"), None)) as other:
            other.end(lost.number, "void")
        assert not store.record(lost, Report(1, 2, point, weights="late"))
        assert [each.has_ended for each in store.populations()] == [True, False]
        store.retry_failed()
        assert [each.order_for(0).round for each in store.populations()] == [1, 2]
