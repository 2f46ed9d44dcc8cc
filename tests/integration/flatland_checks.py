"""The Flatland adapter against Flatland itself. test_flatland.py runs these where that is."""

import gc
import math
import random
import weakref

import numpy as np
import pytest
from flatland.envs.observations import TreeObsForRailEnv

from rollcast_actor.adapters.flatland import maps
from rollcast_actor.adapters.flatland.env import OTHER, SHORTEST, WAIT, Flatland
from rollcast_actor.adapters.flatland.tree import RoutePredictor
from rollcast_actor.envs.multi_agent.env import METRICS
from rollcast_common.errors import UsageError
from support.cases import cases

QUICK = {"tree_depth": 1, "predictor_depth": 0, "episodes_per_map": 4}
MESSY = {
    "number_of_agents": 5,
    "speed_ratio_map": {"1": 0.6, "1/2": 0.2, "0.33": 0.2},
    "malfunction_rate": 0.02,
    "min_duration": 2,
    "max_duration": 6,
    "p_level_free": 0.5,
}


def shortest(env, agent, mask):
    return env.shortest_action(agent)


def wayward(seed):
    chance = random.Random(seed)
    return lambda env, agent, mask: (
        env.shortest_action(agent) if chance.random() < 0.7 else chance.choice(np.flatnonzero(mask))
    )


def play(env, act, seed=None, options=None):
    """Yields what reset returns, in the form of a step, and then each step."""
    observations, infos = env.reset(seed=seed, options=options)
    yield observations, {}, {}, {}, infos
    while env.agents:
        actions = {agent: act(env, agent, infos[agent]["action_mask"]) for agent in observations}
        observations, *_, infos = step = env.step(actions)
        yield step


def returns(steps):
    totals = {}
    for _, rewards, *_ in steps:
        for agent, reward in rewards.items():
            totals[agent] = totals.get(agent, 0) + reward
    return totals


def handle(agent):
    return int(agent.removeprefix("train_"))


def rails(env):
    return env.traffic.simulator.rail.grid.tobytes()


def literal_vector(tree, depth):
    def rows(node, depth):
        missing = node == -math.inf
        found = [[-math.inf] * 12 if missing else [float(value) for value in node[:12]]]
        for side in "LFRB" if depth else "":
            found += rows(node if missing else node.childs[side], depth - 1)
        return found

    vector = []
    for first, end, scaled in ((0, 6, True), (6, 7, True), (7, 12, False)):
        group = [value for row in rows(tree, depth) for value in row[first:end]]
        scale = max(filter(math.isfinite, group)) + 1 if scaled else 1
        vector += [min(1, max(-1, value / scale)) for value in group]
    return vector


@cases(("depth", "size", "settings"), {"depth 2, messy": (2, 252, MESSY), "depth 3": (3, 1020, {})})
def test_without_a_predictor_an_observation_is_flatlands_tree(depth, size, settings):
    env, found = Flatland(tree_depth=depth, predictor_depth=0, max_num_cities=3, **settings), []
    for observations, *_ in play(env, wayward(0), seed=3):
        theirs = TreeObsForRailEnv(depth)
        theirs.reset(env.traffic.simulator)
        trees = theirs.get_many([handle(agent) for agent in observations])
        for agent, seen in observations.items():
            assert seen.shape == (size,) and env.observation_space(agent).contains(seen)
            np.testing.assert_allclose(seen, literal_vector(trees[handle(agent)], depth), atol=1e-6)
            found.append(seen[size * 7 // 12 + 5 :].reshape(-1, 5))
    # Trains were seen going either way, and broken down where they can be.
    assert np.max(found, axis=(0, 1))[:3].tolist() == [1, 1, bool(settings)]


@cases(
    "settings",
    {
        "no timetable": {"timetable": False, "horizon": 150},
        "two speeds": {"speed_ratio_map": {"1": 0.5, "1/2": 0.5}},
    },
)
def test_the_predictor_foretells_each_deadlock_and_its_place(settings):
    env = Flatland(
        **settings,
        number_of_agents=2,
        max_rails_between_cities=1,
        episodes_per_map=4,
        by_route=True,
        tree_depth=1,
        predictor_depth=200,
    )
    outcomes = []
    for episode in range(12):
        warned, route = False, []
        for observations, *_ in play(env, shortest, None if episode else 0):
            # The fourth feature of the node after the root.
            warned |= any(seen[6 + 3] < 1 for seen in observations.values())
            if not route:
                route = list(env.traffic.shortest_route(0))
                foretold = RoutePredictor(env.traffic, 200).first_conflict(0, route, 0)
                assert RoutePredictor(env.traffic, 2).first_conflict(0, route, 0) == math.inf
        outcomes.append((warned, bool(env.traffic.stuck)))
        if env.traffic.stuck:
            assert abs(route.index(env.traffic.place(0)) - foretold) <= 1
    # A warning may also be of a meeting at a switch, which only costs a wait.
    assert set(outcomes) - {(True, False)} == {(True, True), (False, False)}


def test_by_route_the_actions_follow_the_order_of_the_branches():
    env = Flatland(**QUICK, by_route=True, status=True, number_of_agents=1, horizon=150)
    chance, taken = random.Random(0), set()
    for seed in (1, None, None):
        observations, infos = env.reset(seed=seed)
        while env.agents:
            traffic, mask = env.traffic, infos["train_0"]["action_mask"]
            seen, before = observations["train_0"], traffic.distance(0)
            on_map, _, detour, spare = seen[-4:]
            assert on_map == traffic.is_on_map(0) and mask[SHORTEST] and mask[WAIT]
            assert spare == pytest.approx(
                min(1, max(-1, (149 + on_map - traffic.time - before) / 60))
            )
            if on_map:
                # Each node's branch length and distance left, less their scaling.
                branch, left = seen[5:18:6], seen[18:21] * before / seen[18]
                assert (branch[2] != -1) == mask[OTHER]
                assert left[1] + branch[1] / (1 - max(x for x in seen[:18] if x < 1)) == (
                    pytest.approx(before, abs=0.01)
                )
            action, start = chance.choice(np.flatnonzero(mask)), traffic.time
            observations, rewards, *_, infos = env.step({"train_0": action})
            if env.agents and detour < 1:
                lost = {SHORTEST: 0, OTHER: round(detour * 60), WAIT: 1}[action]
                assert traffic.time - start + traffic.distance(0) - before == lost + (
                    traffic.is_on_map(0) - on_map
                )
                assert rewards["train_0"] == pytest.approx(-0.01 * lost)
                taken.add((action, lost > 0))
    assert {(SHORTEST, False), (OTHER, True), (WAIT, True)} <= taken


@pytest.mark.parametrize("speed", [1, 0.25])
def test_a_lone_train_is_asked_at_junctions_only_and_loses_no_time(speed):
    env = Flatland(**QUICK, number_of_agents=1, speed_ratio_map={speed: 1})
    for seed in (2, None, None):
        asked = []
        for observations, rewards, *_ in play(env, shortest, seed):
            simulator = env.traffic.simulator
            (train,), rail = simulator.agents, simulator.rail
            if not asked:
                route = simulator.distance_map.get_shortest_paths()[0]
                path = [(point.position, point.direction) for point in route]
                due = env.traffic.time + 1 + (len(path) - 1) / speed
            asked += [train.current_configuration] * len(observations)
            assert sum(rewards.values()) == pytest.approx(0 if observations else 1)
        assert train.arrival_time == due and env.results()["score"] == 1

        def exits(cell, rail=rail):
            return {way for d in range(4) for way in rail.get_successor_configurations((cell, d))}

        def is_junction(place, rail=rail):
            ways = rail.get_successor_configurations(place)
            return len(ways) > 1 or any(
                len(exits(cell)) > 1 + len(rail.get_successor_configurations((cell, heading)))
                for cell, heading in ways
            )

        assert asked == [None, *filter(is_junction, path[:-1])] and len(asked) < len(path) / 2


@cases("settings", {"messy": MESSY, "no timetable": {"timetable": False, "horizon": 70}})
def test_trains_end_once_for_the_right_reason_and_score_as_in_flatland(settings):
    rewards = {f"{name}_reward": 0 for name in ("arrival", "deadlock", "timeout", "delay")}
    env = Flatland(**QUICK, **settings, **rewards, flatland_reward=1)
    reasons, chance = set(), random.Random(0)
    for episode in range(8):
        steps = play(env, wayward(episode), None if episode else 3)
        ended, reports, seen = set(), [], set(next(steps)[0])
        simulator, earned, paid = env.traffic.simulator, {}, np.zeros(len(env.possible_agents))

        def counting(actions, step=simulator.step, paid=paid):
            result = step(actions)
            paid += list(result[1].values())
            return result

        simulator.step = counting
        for observations, rewards, terminated, truncated, infos in steps:
            assert ended.isdisjoint([*observations, *rewards, *terminated, *env.agents])
            for agent, reward in rewards.items():
                earned[agent] = earned.get(agent, 0) + reward
                train = simulator.agents[handle(agent)]
                if truncated[agent]:
                    assert simulator.dones["__all__"] and train.arrival_time is None
                    assert (agent in observations) == (agent in seen) and not terminated[agent]
                if truncated[agent] or terminated[agent]:
                    ended.add(agent)
                    reasons.add((truncated[agent], train.arrival_time is not None))
            seen |= observations.keys()
            reports += [info[METRICS] for info in infos.values() if METRICS in info]
        assert ended == set(env.possible_agents)

        # Whatever those that were given up on do, they stay where they are.
        places = [train.current_configuration for train in simulator.agents]
        while not simulator.dones["__all__"]:
            simulator.step({train: chance.choice([1, 2, 3]) for train in range(len(paid))})
        assert places == [train.current_configuration for train in simulator.agents]
        assert [earned[agent] for agent in seen] == [paid[handle(agent)] for agent in seen]
        arrived = [train.arrival_time is not None for train in simulator.agents]
        score = simulator.rewards.normalize(
            *paid, num_agents=len(paid), max_episode_steps=simulator._max_episode_steps
        )
        (report,) = reports
        assert [report[name] for name in ("score", "arrived", "solved")] == pytest.approx(
            [score, np.mean(arrived), float(all(arrived))]
        )
    assert reasons == {(False, True), (False, False), (True, False)}


def test_this_flatland_still_keeps_its_clock_and_its_limit_in_private_attributes():
    """`Traffic` reads both, because Flatland has no public way to."""
    env = Flatland(**QUICK, by_route=True, timetable=False, horizon=12)
    env.reset(seed=1)
    simulator = env.traffic.simulator
    before = simulator._elapsed_steps
    simulator.step({})
    assert (simulator._elapsed_steps, simulator._max_episode_steps) == (before + 1, 12)


def test_a_train_that_waits_until_the_horizon_is_truncated_and_never_departs():
    env = Flatland(**QUICK, by_route=True, timetable=False, horizon=12)
    steps = list(play(env, lambda *_: WAIT, seed=1))
    observations, _, terminated, truncated, _ = steps[-1]
    assert env.traffic.time == 12 and len(observations) == 3
    assert all(truncated.values()) and not any(terminated.values())
    assert list(returns(steps).values()) == pytest.approx([-0.5 - 0.01 * 11] * 3)

    env = Flatland(**QUICK | MESSY | {"malfunction_rate": 0.2}, by_route=True)
    list(play(env, lambda *_: WAIT, seed=1))
    assert all(train.malfunction_handler.num_malfunctions for train in env.traffic.trains)
    assert not any(train.current_configuration for train in env.traffic.trains)


def test_a_seed_fixes_the_episode_and_a_map_serves_as_often_as_asked():
    def story(env, seed):
        steps = play(env, wayward(0), seed)
        return [({a: o.tolist() for a, o in seen.items()}, paid) for seen, paid, *_ in steps]

    env, state = Flatland(**QUICK | MESSY | {"episodes_per_map": 2}), random.getstate()
    stories, layouts = zip(*((story(env, s), rails(env)) for s in (0, None, None, 0)), strict=True)
    assert stories[0] == stories[3] != stories[1]
    assert layouts[0] == layouts[1] == layouts[3] != layouts[2]
    assert random.getstate() == state


def test_a_lesson_changes_the_map_and_the_trains_for_one_episode():
    env = Flatland(**QUICK)
    env.reset(seed=0)
    env.reset(options={"width": 24.4, "number_of_agents": 5, "timetable": False})
    assert env.traffic.simulator.rail.grid.shape == (30, 24) and len(env.agents) == 5
    assert env.traffic.limit == 8 * (24 + 30) + 8 * 5 // 2
    env.reset()
    assert env.traffic.simulator.rail.grid.shape == (30, 30) and len(env.agents) == 3


def test_old_maps_are_let_go(monkeypatch):
    monkeypatch.setattr(maps, "_MAX_CACHED", 1000)
    env = Flatland(**QUICK)
    env.reset(seed=0)
    first = weakref.ref(env.traffic.simulator.rail)
    env.reset(seed=1)
    gc.collect()
    assert first() is None


def test_a_picture_shows_the_trains_move():
    env = Flatland(**QUICK, render_mode="rgb_array", timetable=False)
    steps = zip(range(3), play(env, shortest, seed=1), strict=False)
    first, _, third = (env.render() for _ in steps)
    assert first.dtype == np.uint8 and first.shape[2] == 3 and 0 < (first != third).mean() < 0.05


@cases(
    ("settings", "words"),
    {
        "small map": ({"width": 15, "height": 15}, "Raise width and height"),
        "always broken": ({"malfunction_rate": 50, "horizon": 5}, "lower malfunction_rate"),
    },
)
def test_settings_that_leave_no_game_are_refused(settings, words):
    with pytest.raises(UsageError, match=words):
        Flatland(**QUICK, **settings).reset(seed=0)
