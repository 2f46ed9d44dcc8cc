"""Multi-agent envs, from their own interfaces to rows and episodes."""

import gc
import tracemalloc
from contextlib import closing

import numpy as np
import pytest

from rollcast_actor.adapters.pettingzoo import as_multi_agent_env
from rollcast_actor.envs.faults import RestartPolicy
from rollcast_actor.envs.multi_agent.batch import MultiAgentEnvBatch
from rollcast_actor.pool.env_pool import EnvPool, check_env
from rollcast_actor.rollout.collector import RunningBatch
from rollcast_actor.rollout.evaluation import play_episodes
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError
from support.cases import cases
from toy_agents import Crowd, Scripted, Turns

KINDS = {1: "first", 2: "mid", 3: "terminated", 4: "truncated"}


def batch_of(*envs, **spec):
    return MultiAgentEnvBatch([as_multi_agent_env(env) for env in envs], EnvSpec("toy", **spec))


def zeros(steps):
    return {index: {"action": np.zeros(len(s.kind), np.int64)} for index, s in steps.items()}


def episodes_of(envs, ticks):
    """Returns each agent's episode as the learner sees it, in rows of (kind, tick, reward)."""
    episodes, current, steps = [], {}, envs.reset_groups(0)
    for tick in range(ticks + 1):
        for index, step in steps.items():
            slots = range(len(step.kind)) if step.slots is None else step.slots
            for row, slot in enumerate(slots):
                if step.kind[row] == 1:
                    episodes.append(current.setdefault((index, slot, tick), []))
                    current[index, slot] = episodes[-1]
                seen = step.observation["observation"][row, 0]
                current[index, slot].append((KINDS[step.kind[row]], seen, step.reward[row]))
        steps = envs.step_groups(zeros(steps)) if tick < ticks else steps
    return episodes


def script(**agents):
    return [dict(zip(agents, marks, strict=True)) for marks in zip(*agents.values(), strict=True)]


@pytest.mark.parametrize(
    ("marks", "expected", "asked"),
    [
        pytest.param(
            "--..T-",
            [[("first", 2, 0), ("mid", 3, 1), ("terminated", 4, 1)]],
            [2, 3],
            id="joins late",
        ),
        pytest.param("..----", [[("first", 0, 0), ("mid", 1, 1)]], [0, 1], id="leaves unflagged"),
        pytest.param("-T----", [], [], id="ends at birth"),
        pytest.param(".TTTTT", [[("first", 0, 0), ("terminated", 1, 1)]], [0], id="stays on dead"),
        pytest.param(
            ".T.U--",
            [[("first", 0, 0), ("terminated", 1, 1)], [("first", 2, 0), ("truncated", 3, 1)]],
            [0, 2],
            id="reuses its id",
        ),
        pytest.param(
            ".zz.zt",
            [[("first", 0, 0), ("mid", 3, 3), ("terminated", 3, 2)]],
            [0, 3],
            id="acts at its own pace",
        ),
    ],
)
def test_each_agents_episode_is_a_trajectory_of_its_own(marks, expected, asked):
    env = Scripted(script(a=".....T", b=marks))
    episodes = episodes_of(batch_of(env), ticks=5)
    steady = [("first", 0, 0), *(("mid", t, 1) for t in range(1, 5)), ("terminated", 5, 1)]
    assert episodes == [steady, *expected]
    assert [t for t, agents in enumerate(env.asked) if "b" in agents] == asked


def test_a_new_agent_waits_a_step_for_the_slot_of_one_that_ends():
    env = Scripted(script(a=".T--", b="-..T"))
    envs = batch_of(env)
    assert episodes_of(envs, ticks=4) == [
        [("first", 0, 0), ("terminated", 1, 1)],
        [("first", 1, 0), ("mid", 2, 1), ("terminated", 3, 1)],
    ]
    assert env.asked == ["a", "b", "b"] and [group.slots for group in envs.groups] == [1]
    ended = envs.groups[0].episodes.take()
    assert (ended.returns, ended.lengths) == ([1, 2], [1, 2])


def test_a_turn_has_all_that_was_earned_since_the_agents_last():
    a, b = episodes_of(batch_of(Turns()), ticks=5)
    assert a == [("first", 0, 0), ("mid", 2, 11), ("mid", 4, 11), ("terminated", 5, 1)]
    assert b == [("first", 1, 0), ("mid", 3, 11), ("terminated", 5, 11)]


def test_a_time_limit_truncates_those_who_are_seen_and_cuts_the_rest():
    envs = batch_of(Scripted(script(a="....", b="..z.")), max_episode_steps=2)
    assert episodes_of(envs, ticks=3)[:2] == [
        [("first", 0, 0), ("mid", 1, 1), ("truncated", 2, 1)],
        [("first", 0, 0), ("mid", 1, 1)],
    ]


def test_a_time_limit_also_truncates_the_agent_whose_turn_it_is_not():
    a, b = episodes_of(batch_of(Turns(), max_episode_steps=4), ticks=4)
    assert a[-1] == ("truncated", 4, 11) and b[1:] == [("mid", 3, 11), ("truncated", 4, 1)]


def test_episodes_of_an_earlier_stream_are_not_carried_into_new_ones():
    envs = batch_of(Turns())
    episodes_of(envs, ticks=5)
    assert RunningBatch(envs, 0, None).take_episodes(0).returns == []


def test_an_evaluation_scores_whole_env_episodes_by_policy():
    envs = batch_of(Turns(), Turns(), policies={"second": ["b"]})
    played = play_episodes(envs, zeros, 3, 0, max_steps=100)
    assert played.lengths == [5] * 3
    assert played.agent_types == {"": [23] * 3, "second": [32] * 3}


def test_fresh_ids_leave_nothing_behind():
    envs = batch_of(Crowd(["cat"], most=6, agent_steps=1), Crowd(["cat"], most=6, agent_steps=2))
    steps, sizes = envs.reset_groups(0), []
    tracemalloc.start()
    for _ in range(3):
        born = envs.envs[0].env.born
        while envs.envs[0].env.born < born + 1500:
            steps = envs.step_groups(zeros(steps))
            envs.take_env_episodes(10**6)
        envs.mapper._configured_policy.cache_clear()  # It is bounded, but slow to fill.
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[0] < 20_000
    assert sum(group.slots for group in envs.groups) <= 8


def test_an_env_that_raises_is_rebuilt_and_no_terminal_is_invented():
    def make():
        return as_multi_agent_env(Scripted(script(a="...")))  # Its third step runs off the script.

    restarts = RestartPolicy(5)
    restarts.on_failure = (told := []).append
    envs = MultiAgentEnvBatch([make()], EnvSpec("toy"), restarts=restarts, rebuild=lambda _: make())
    episodes = episodes_of(envs, ticks=4)
    assert [[row[0] for row in episode] for episode in episodes] == [
        ["first", "mid", "mid"],
        ["first", "mid"],
    ]
    assert "IndexError" in told[0] and not envs.groups[0].episodes.take().returns


@cases(
    ("spec", "words"),
    {
        "unequal spaces": (
            EnvSpec("mpe/simple_speaker_listener-v4"),
            "policies.other.agents=listener_0",
        ),
        "unused policy": (
            EnvSpec("toy_agents:Turns", policies={"c": ["c*"]}),
            "No agent has the policy c",
        ),
        "unknown policy": (
            EnvSpec("toy_agents:Crowd", policy_of="toy_agents:by_kind"),
            "'hounds', which is not",
        ),
        "image wrapper": (
            EnvSpec("toy_agents:Turns", wrappers=["grey"]),
            "cannot take the wrapper grey",
        ),
        "single agent": (EnvSpec("CartPole-v1", policies={"red": ["*"]}), "has one agent"),
        "unknown version": (EnvSpec("mpe/simple_spread-v9"), "Did you mean 'mpe/simple_spread-v4'"),
    },
)
def test_a_mistake_in_mapping_agents_to_policies_is_explained(spec, words):
    with pytest.raises(UsageError, match=words):
        check_env(spec)


def test_tic_tac_toe_has_its_mask_and_no_other_leaf():
    (envs,) = EnvPool(EnvSpec("classic/tictactoe-v3"), 2).batches(1)
    envs.reset_groups(0)
    (step,) = envs.step_groups({0: {"action": np.array([4, 0])}}).values()
    assert [np.flatnonzero(~row).tolist() for row in step.mask] == [[4], [0]]
    assert list(step.observation) == ["observation/observation"]


def test_random_play_of_a_zero_sum_card_game_averages_exactly_zero():
    chance = np.random.default_rng(0)

    def act(steps):
        scores = {
            index: chance.random(step.mask.shape) * step.mask for index, step in steps.items()
        }
        return {index: {"action": own.argmax(axis=1)} for index, own in scores.items()}

    with closing(EnvPool(EnvSpec("odd_envs:Folding"), 1)) as pool:
        (envs,) = pool.batches(1)
        assert set(play_episodes(envs, act, 50, 0, 100).returns) == {0}
        steps = envs.reset_groups(0)
        envs.groups[0].episodes.take()
        for _ in range(300):
            steps = envs.step_groups(act(steps))
        while envs.episode_length(0):
            steps = envs.step_groups(act(steps))
        ended = envs.groups[0].episodes.take()
    assert sum(ended.returns) == 0 and 0 in ended.lengths and len(ended.returns) % 2 == 0
