"""When a run stops, and how fast it is said to go."""

import numpy as np

from rollcast_common.data.steps import Episodes
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.stats import RunStats, TrainingStats
from rollcast_learner.training.batch_stats import BatchStats
from rollcast_learner.training.watchers.progress import ProgressTracker
from rollcast_learner.training.watchers.stopping import stop_reason


def test_the_first_short_episodes_of_a_large_fleet_do_not_end_the_run():
    """A third of the episodes fail, and so last until the time limit."""
    config, stats, random = Config(stop_at=0.9, steps=10**9), RunStats(), np.random.default_rng(0)
    stats.fleet.envs, ages = 1000, np.zeros(1000, int)
    lengths = np.where(random.random(1000) < 2 / 3, 10, 300)
    for _ in range(1500):
        ages += 1
        stats.training.steps += 1000
        ended = ages == lengths
        stats.episodes.add(Episodes((ages[ended] < 300).tolist(), ages[ended].tolist()), 1000)
        ages[ended], lengths[ended] = 0, np.where(random.random(ended.sum()) < 2 / 3, 10, 300)
        assert stop_reason(config, stats) is None
    stats.episodes.add(Episodes([1.0] * 1000, [10] * 1000), 1000)
    assert stop_reason(config, stats) == "stop_at"


def test_the_speed_is_steady_between_rare_updates(monkeypatch):
    stats, speeds = RunStats(), []
    tracker = ProgressTracker(Config(steps=10**9), stats.training)
    for tenth in range(1200):
        monkeypatch.setattr(TrainingStats, "seconds", tenth / 10)
        if tenth % 200 == 0:
            tracker.count("default", [BatchStats(1000, 0, 0)])
        tracker.after_turn()
        speeds.append(stats.training.steps_per_second)
    assert set(speeds[200:]) == {50}
    monkeypatch.setattr(TrainingStats, "seconds", 300)
    tracker.after_turn()
    assert stats.training.steps_per_second == 0
