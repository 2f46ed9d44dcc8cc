"""Plain envs in processes of their own: the same steps as in one process, as they become ready."""

import multiprocessing
import re
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest

from rollcast_actor.envs.faults import RestartPolicy
from rollcast_actor.pool import env_process
from rollcast_actor.pool.env_pool import EnvPool
from rollcast_actor.pool.process_batch import ProcessOptions
from rollcast_actor.rollout.evaluation import play_episodes
from rollcast_common.data.steps import FIRST, MID
from rollcast_common.envs.lessons import CurrentLesson, Lesson
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import BadValueError, RollcastError, UsageError
from support.cases import cases
from support.processes import ENDLESS, is_alive, sets, wait_until
from toy_envs import Counter

AS_READY = ProcessOptions(lockstep=False)


@pytest.fixture
def spread():
    """Builds one group of envs, by default with a process for each."""
    with ExitStack() as stack:

        def spread(env, count=2, processes=None, kwargs=None, spec=None, **options):
            pool = EnvPool(EnvSpec(env, kwargs or {}, **spec or {}), count, **options)
            stack.enter_context(closing(pool)).resize(
                count, count if processes is None else processes
            )
            return pool.batches(1)[0]

        yield spread
    assert multiprocessing.active_children() == []


class Player:
    """Answers each row with a 1, and keeps each slot's rows as (kind, seed, episode, step)."""

    def __init__(self, envs):
        self.envs, self.rows = envs, defaultdict(list)
        self.note(envs.reset_groups(0))

    def note(self, steps):
        self.steps = steps
        for step in steps.values():
            slots = range(self.envs.slots) if step.slots is None else step.slots.tolist()
            for slot, kind, seen in zip(slots, step.kind, *step.observation.values(), strict=True):
                self.rows[slot].append((kind, *seen[:3].astype(int).tolist()))

    def play_until(self, done):
        def play():
            for _ in range(20):
                if done():
                    return True
                ones = {i: {"action": np.ones(len(s.kind), int)} for i, s in self.steps.items()}
                self.note(self.envs.step_groups(ones))
            return False

        wait_until(play)

    def is_unbroken(self, slot):
        seen = [row[1:] for row in self.rows[slot]]
        due = [(slot, e, t) for e in range(len(seen)) for t in range(Counter.length(slot, e) + 1)]
        return seen == due[: len(seen)]


@pytest.mark.parametrize("processes", [2, 5])
def test_stepped_together_they_give_the_steps_and_episodes_of_one_process(spread, processes):
    spec = {"wrappers": [{"scale_reward": 0.5}]}
    ours, theirs = (spread("toy_envs:Counter", 5, n, spec=spec) for n in (processes, 0))
    pair, chance = [envs.reset(7) for envs in (ours, theirs)], np.random.default_rng(0)
    for _ in range(30):
        arrays = [(step.observation["observation"], step.reward, step.kind) for step in pair]
        assert all(map(np.array_equal, *arrays)) and pair[0].slots is None
        action = {"action": chance.integers(3, size=5)}
        pair = [envs.step(action) for envs in (ours, theirs)]
    assert ours.episodes.take() == theirs.episodes.take()

    def act(steps):
        return {0: {"action": np.zeros(5, int)}}

    played = [play_episodes(envs, act, 8, first_seed=0, max_steps=5) for envs in (ours, theirs)]
    assert played[0] == played[1] and played[0].lengths == [1, 2, 3, 4, 5, 5, 5, 1]


@pytest.mark.parametrize("where", ["step", "reset"])
def test_the_others_go_on_while_one_env_is_stuck_and_none_of_its_steps_is_lost(spread, where):
    envs = spread("timed_envs:Gated", 3, kwargs={"where": where}, process_options=AS_READY)
    player = Player(envs)
    player.play_until(lambda: min(len(player.rows[1]), len(player.rows[2])) > 50)
    assert len(player.rows[0]) == {"step": 1, "reset": 2}[where]
    Path("open").touch()
    player.play_until(lambda: len(player.rows[0]) > 20)
    assert all(map(player.is_unbroken, range(3)))
    ended = envs.episodes.take()
    for slot in range(3):
        lengths = [n for s, n in zip(ended.slots, ended.lengths, strict=True) if s == slot]
        assert lengths == [t for kind, _, _, t in player.rows[slot] if kind > MID]
    assert ended.returns == [length * (length + 1) / 2 for length in ended.lengths]


@cases(
    ("fault", "words", "closed"),
    {
        "raise": ("raise", r'timed_envs.py", line[\s\S]*ZeroDivisionError', 3),
        "exit": ("exit", "its process exited with status 0", 2),
        "kill": ("kill", "its process was killed by SIGKILL", 2),
        "hang": ("hang", r"it has hung for 2 s, at:[\s\S]*in hang_here", 3),
    },
)
def test_an_env_that_fails_is_replaced_alone(spread, fault, words, closed):
    restarts, told = RestartPolicy(1), []
    restarts.on_failure = told.append
    options = ProcessOptions(lockstep=False, hang_seconds=2 if fault == "hang" else 60)
    envs = spread(
        "timed_envs:Breaks", kwargs={"fault": fault}, restarts=restarts, process_options=options
    )
    player = Player(envs)
    player.play_until(lambda: len(player.rows[0]) > 12)
    assert len(told) == 1 and re.match(rf"timed_envs:Breaks failed:[\s\S]*{words}", told[0])
    assert player.rows[0][3] == (MID, 0, 1, 1)
    kind, seed, *start = player.rows[0][4]
    assert (kind, start) == (FIRST, [0, 0]) and seed > 1 and player.is_unbroken(1)
    ended = envs.episodes.take()
    assert ended.returns == [length * (length + 1) / 2 for length in ended.lengths]
    envs.close()
    counts = [len(list(Path().glob(f"{name}-*"))) for name in ("opened", "closed", "exited")]
    assert counts == [3, closed, closed]


def test_failures_that_no_new_env_would_mend_are_raised(spread):
    with pytest.raises(RollcastError, match=r"2 times in a row[\s\S]*no level to load"):
        spread("faulty:CannotReset", 1, restarts=RestartPolicy(1)).reset_groups(0)
    with pytest.raises(UsageError, match=r"could not be built[\s\S]*unexpected keyword"):
        spread("timed_envs:Timed", 1, kwargs={"typo": 1})
    callbacks = {"metrics": {"lock": "sum"}}
    envs = spread("timed_envs:Scored", 1, spec=callbacks, restarts=RestartPolicy(5))
    with pytest.raises(BadValueError, match="'lock' should be a number"):
        Player(envs).play_until(lambda: False)


def test_closing_interrupts_a_step_and_names_an_env_that_hangs(spread, monkeypatch, caplog):
    monkeypatch.setattr(env_process, "CLOSE_SECONDS", 5)
    kwargs = {"fault": "hang", "slow_close": True}
    player = Player(spread("timed_envs:Breaks", 3, kwargs=kwargs, process_options=AS_READY))
    player.play_until(Path("hang-0.fired").exists)
    player.envs.close()
    assert len(list(Path().glob("closed-*"))) == 2
    assert "did not close within 5 s: env 1." in caplog.text


@pytest.mark.parametrize("nested", [False, True])
def test_under_a_curriculum_an_episode_starts_with_the_mask_of_its_reset(nested):
    curriculum = CurrentLesson(Lesson(1, {"choice": 0}))
    spec = EnvSpec("timed_envs:MaskedInInfo", {"nested": nested}, vectorize="subprocess")
    with closing(EnvPool(spec, 2, curriculum=curriculum)) as pool:
        (envs,) = pool.batches(1)
        steps = [envs.reset(0)]
        curriculum.lesson = Lesson(2, {"choice": 2})
        steps += [envs.step({x.name: x.zeros(2) for x in envs.spaces.action}) for _ in range(4)]
    firsts = [step.mask.astype(int).tolist() for step in steps if (step.kind == FIRST).all()]
    assert firsts == [[a + [0, 1] * nested] * 2 for a in ([1, 0, 0], [0, 0, 1], [0, 0, 1])]
    assert envs.episodes.take().lessons == [1, 1, 2, 2]


def test_each_envs_info_keeps_its_own_type_and_callbacks_get_the_env(spread):
    spec = {"metrics": {"score": "last"}, "callbacks": ["timed_envs:ReadsEnv"]}
    player = Player(spread("timed_envs:Scored", spec=spec | {"vectorize": "subprocess"}))
    player.play_until(lambda: len(player.rows[0]) > 20)
    ended = player.envs.episodes.take()
    assert set(ended.slots) == {0, 1}
    assert ended.metrics == {"score": [0.75 * s for s in ended.slots], "seed": ended.slots}


def test_each_process_draws_its_own_global_random_numbers_and_repeats_them(spread):
    envs, action = spread("timed_envs:Drawing", 3), {"action": np.zeros(3, int)}
    first, again = ((envs.reset(5), envs.step(action).reward.tolist())[1] for _ in range(2))
    assert first == again and len(set(first)) == 3


def test_env_processes_close_their_envs_when_the_actor_is_killed(start):
    settings = sets(env__vectorize="subprocess")
    learner = start("learner", *ENDLESS, "--env", "timed_envs:Breaks", "--envs", 2, *settings)
    actor = start("actor", "--learner", learner.address, "--trust-learner")
    assert learner.wait_for_steps_from(actor)[0]["envs"] == 2
    family = [p.pid for child in actor.children() for p in (child, *child.children())]
    actor.kill()
    wait_until(lambda: not any(map(is_alive, family)), "the env processes to end")
    assert len(list(Path().glob("opened-*"))) == len(list(Path().glob("closed-*"))) == 3
