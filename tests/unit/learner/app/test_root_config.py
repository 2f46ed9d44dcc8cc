"""The root config is made of its components' groups of keys."""

import inspect
from collections import Counter

from rollcast_learner.app.config.root import KEY_ORDER, Config
from rollcast_learner.core.config import yaml_text
from rollcast_learner.core.config.section import KeyGroup
from rollcast_learner.core.config.task import TaskConfig
from support.paths import STORED_RUNS


def test_each_key_is_declared_by_one_group():
    groups = [group for group in Config.__mro__ if issubclass(group, KeyGroup)]
    declared = Counter(key for group in groups for key in inspect.get_annotations(group))
    assert declared == Counter(KEY_ORDER)


def test_keys_are_written_in_the_order_that_stored_runs_have():
    stored, *_ = yaml_text.read_file(STORED_RUNS / "format-1/config.yaml")
    written = list(Config().model_dump())
    assert written == KEY_ORDER
    assert [key for key in written if key in stored] == list(stored)


def test_a_group_reads_only_its_own_keys_from_a_stored_config():
    task = TaskConfig.from_stored({"env": "CartPole-v1", "algo": "missing.py:Algorithm"})
    assert task.env.id == "CartPole-v1" and not hasattr(task, "algo")


def test_a_policys_replay_keys_are_laid_over_the_common_ones():
    policies = {"a": {"algo": {"replay": {"warmup": 7}}}}
    config = Config(algo={"name": "sac", "replay": {"capacity": 5000}}, policies=policies)
    replay = config.for_policy("a").algo.replay
    assert (replay.capacity, replay.warmup) == (5000, 7)
