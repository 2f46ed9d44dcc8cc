"""One thread writes both the newest checkpoints and the best one."""

from contextlib import closing
from pathlib import Path

import pytest

from rollcast_common.errors import RollcastError
from rollcast_learner.core.stats import SaveStats
from rollcast_learner.storage.checkpoint_manager import CheckpointManager
from rollcast_learner.storage.directory import RunDirectory
from rollcast_learner.storage.format import Checkpoint


@pytest.fixture
def run_dir():
    with closing(RunDirectory(Path("run"), SaveStats())) as directory:
        yield directory


def at_step(steps):
    return Checkpoint({}, {"stats": {"steps": steps}, "starts": {"incarnation": 1}}, {})


def saved():
    return sorted(path.parent.name for path in Path("run").glob("checkpoints/*/checkpoint.json"))


def test_each_series_keeps_its_own_newest_checkpoints(run_dir):
    with closing(CheckpointManager(run_dir, keep=2)) as manager:
        for steps in range(1, 6):
            manager.save(at_step(steps))
            if steps <= 2:
                manager.save(at_step(steps), best=True)
    assert saved() == [
        "best-step-000000000002-start-1",
        "step-000000000004-start-1",
        "step-000000000005-start-1",
    ]


def test_a_best_checkpoint_that_cannot_be_written_holds_no_other_up(run_dir):
    Path("run/checkpoints").mkdir()
    Path("run/checkpoints/best-step-000000000001-start-1").touch()
    manager = CheckpointManager(run_dir, keep=2)
    manager.save(at_step(1), best=True)
    manager.save(at_step(2))
    with pytest.raises(RollcastError, match="could not be saved"):
        manager.close()
    assert saved() == ["step-000000000002-start-1"] and run_dir.stats.failures > 0
