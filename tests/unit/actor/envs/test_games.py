"""Teams, seats and players inside an env batch, and what it adds for a central critic."""

from collections import Counter
from contextlib import closing, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import toy_games
from rollcast_actor.pool.env_pool import EnvPool
from rollcast_actor.rollout.evaluation import play_episodes
from rollcast_actor.rollout.matchmaking import FixedMatchmaker, PoolMatchmaker
from rollcast_actor.rollout.players import RandomPlayer, ScriptedPlayer
from rollcast_common.data.games import Opponent
from rollcast_common.data.steps import MID, TERMINATED, TRUNCATED
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError
from support.cases import cases
from support.paths import EXAMPLES


@contextmanager
def batch(env="toy_games:Higher", count=1, kwargs=None, **options):
    with closing(EnvPool(EnvSpec(env, kwargs or {}, **options), count, spawn=False)) as pool:
        yield pool.batches(1)[0]


@cases(
    ("agents", "teams", "seats"),
    {
        "one-each": (["player_0", "player_1"], {}, ["player_0", "player_1"]),
        "by-name": (["red_0", "red_1", "blue_0", "blue_1"], {}, ["red", "blue"]),
        "given": (["p0", "p1", "p2", "p3"], {"ns": ["p0", "p2"], "ew": ["p*"]}, ["ns", "ew"]),
    },
)
def test_teams_follow_the_names_unless_the_config_gives_them(agents, teams, seats):
    with batch(kwargs={"agents": agents}, teams=teams) as envs:
        envs.reset_groups(0)
        assert envs.seats() == seats


def test_only_the_learning_sides_steps_and_episodes_come_out():
    agents = ["red_0", "red_1", "blue_0", "blue_1"]
    matchmaker = FixedMatchmaker(None, ScriptedPlayer("lowest", toy_games.lowest), 0)
    with batch(count=3, kwargs={"agents": agents}) as envs:
        envs.set_matchmaker(matchmaker)
        assert len(envs.reset_groups(0)[0].kind) == 6
        (last,) = envs.step_groups({0: {"action": np.ones(6, int)}}).values()
        assert last.reward.tolist() == envs.groups[0].episodes.take().returns == [1] * 6
    games = matchmaker.games.values()
    assert [(game.seat, game.outcome) for game in games] == [("red", 1), ("blue", 1), ("red", 1)]


def opponents_drawn(shares, games, seed=0, past_selves=True):
    opponents = {name: Opponent(name, past_self=past_selves) for name in shares}
    welcome = SimpleNamespace(first_seed=seed)
    client = SimpleNamespace(welcome=welcome, opponents=opponents, opponent_shares=shares)
    matchmaker = PoolMatchmaker(client, dict.fromkeys(shares, "toy_games:lowest"), envs=16)
    drawn = (matchmaker.new_game(["red", "blue"], None) for _ in range(games))
    return [game.opponent and game.on_end.args[0] for game in drawn]


def test_opponents_get_their_shares_over_a_run_and_in_its_first_game():
    shares = {"a": 0.05, "b": 0.45, "c": 0.2}
    firsts = [opponents_drawn(shares, 1, seed)[0] for seed in range(4000)]
    for drawn in (opponents_drawn(shares, 20_000), firsts):
        found = {name: count / len(drawn) for name, count in Counter(drawn).items()}
        assert found == pytest.approx(shares | {None: 0.3}, abs=0.025)


def test_the_users_own_opponents_are_met_first_however_small_their_shares():
    drawn = opponents_drawn({"a": 1e-9, "b": 1e-9}, 4, past_selves=False)
    assert drawn == ["a", "b", None, None]


def test_games_that_run_at_once_have_few_opponents_between_them():
    drawn = opponents_drawn({f"past {n}": 0.035 for n in range(20)}, 1600)
    at_once = [len(set(drawn[at : at + 16]) - {None}) for at in range(0, 1600, 16)]
    assert max(at_once) <= 3 and len(set(drawn)) == 21


def test_random_play_of_tic_tac_toe_is_legal_and_ends_as_often_as_it_should():
    matchmaker = FixedMatchmaker(RandomPlayer([0]), RandomPlayer([1]), 0)
    with batch("classic/tictactoe-v3", 16) as envs:
        envs.set_matchmaker(matchmaker)
        played = play_episodes(envs, lambda _: {}, 1200, 0, 100)
    assert min(played.lengths) == 5, "an illegal move would end a game sooner"
    first = Counter(
        g.outcome * (1 if g.seat == "player_1" else -1) for g in matchmaker.games.values()
    )
    assert [first[k] / 1200 for k in (1, 0, -1)] == pytest.approx([0.585, 0.127, 0.288], abs=0.04)


def outcomes(envs, games):
    envs.set_matchmaker(matchmaker := FixedMatchmaker(RandomPlayer([0]), RandomPlayer([1]), 0))
    play_episodes(envs, lambda _: {}, games, 0, 100)
    return [(game.seat, game.outcome) for game in matchmaker.games.values()]


def test_equal_players_are_level_among_three():
    with batch("toy_games:Lottery", 16) as envs:
        assert np.mean([outcome for _, outcome in outcomes(envs, 1600)]) == pytest.approx(
            0, abs=0.06
        )


def test_a_team_may_join_late_and_its_agents_lives_add_up():
    with batch("toy_games:Respawn") as envs:
        envs.reset_groups(0)
        assert envs.seats() == ["red_0"]
        assert outcomes(envs, 3) == [("red_0", -1), ("blue_0", 1), ("red_0", -1)]
        assert envs.seats() == ["red_0", "blue_0"], "also between two episodes"


def test_a_team_that_runs_out_of_time_is_valued_as_a_whole():
    options = {"critic_inputs": {"": {"team": 0}}, "max_episode_steps": 1}
    with batch(f"{EXAMPLES}/escape_env.py:Escape", **options) as envs:
        envs.reset_groups(0)
        (step,) = envs.step_groups({0: {"action": np.ones(3, int)}}).values()
        assert (step.kind == TRUNCATED).all() and step.observation["critic/present"].all()


def test_sides_do_not_share_their_rewards():
    with batch(kwargs={"agents": ["red_0", "blue_0"]}, critic_inputs={"": {"team": 0}}) as envs:
        envs.reset_groups(0)
        assert envs.step_groups({0: {"action": np.array([2, 0])}})[0].reward.tolist() == [1, -1]


def test_the_envs_state_is_added_for_the_policies_that_ask():
    options = {
        "policies": {"plain": ["player_1"]},
        "critic_inputs": {"": {"state": 1}, "plain": {}},
    }
    with batch(**options) as envs:
        first, other = envs.reset_groups(0).values()
        assert first.observation["critic/state"].tolist() == [[2, 7]]
        assert list(other.observation) == ["observation"]
        last = envs.step_groups({i: {"action": np.zeros(1, int)} for i in (0, 1)})[0]
        assert last.observation["critic/state"].tolist() == [[0, 7]]


def test_an_env_without_a_state_is_refused():
    with (
        batch(f"{EXAMPLES}/escape_env.py:Escape", critic_inputs={"": {"state": 1}}) as envs,
        pytest.raises(UsageError, match=r"no method state\(\)"),
    ):
        envs.reset_groups(0)


def test_an_agent_that_leaves_its_team_is_truncated_and_sees_those_that_stay():
    with batch(f"{EXAMPLES}/escape_env.py:Escape", critic_inputs={"": {"team": 0}}) as envs:
        envs.reset_groups(0)
        envs.envs[0].env.places.update(agent_0=1, agent_1=6, agent_2=3)
        (step,) = envs.step_groups({0: {"action": np.array([0, 2, 1])}}).values()
        seen = step.observation
        assert step.kind.tolist() == [TRUNCATED, MID, MID]
        assert seen["critic/present"].tolist() == [[0, 1, 1], [1, 1, 0], [1, 1, 0]]
        assert (seen["critic/team/observation"][:, :, 0] * 8).tolist() == [[7, 3], [3, 0], [7, 0]]
        assert seen["critic/team/action"].tolist() == [[2, 1], [0, 1], [0, 2]]

        (step,) = envs.step_groups({0: {"action": np.array([0, 2, 1])}}).values()
        assert step.kind.tolist() == [TERMINATED] * 2 and step.reward.tolist() == [1, 1]
        assert step.observation["critic/team/action"][:, 0].tolist() == [1, 2]
        assert envs.groups[0].episodes.take().returns == [0, 1, 1]


def test_a_team_is_trained_on_its_mean_reward_and_each_member_reports_its_own():
    kwargs = {"agents": ["a", "b", "c"]}
    with batch(kwargs=kwargs, critic_inputs={"": {"team": 0}}) as envs:
        envs.reset_groups(0)
        (step,) = envs.step_groups({0: {"action": np.array([2, 0, 0])}}).values()
        assert step.reward == pytest.approx([-1 / 3] * 3)
        assert envs.groups[0].episodes.take().returns == [1, -1, -1]
