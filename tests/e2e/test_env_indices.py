"""Each env of a fleet has an index of its own, and gets it back after any restart."""

import os
import signal
from pathlib import Path

import pytest

from rollcast_learner.serving.actors import env_indices
from rollcast_learner.serving.actors.env_indices import EnvIndices
from support.processes import ENDLESS, free_port, sets


def builds():
    """Returns, for each index, the process of each time that its env was built."""
    return {int(file.stem): file.read_text().split() for file in Path().glob("*.log")}


@pytest.mark.parametrize("vectorize", ["sync", "subprocess"])
def test_indices_last_through_the_restart_of_an_env_an_actor_and_the_learner(start, vectorize):
    env = sets(env__id="foreign_envs:Numbered", env__kwargs__folder=Path.cwd())
    flags = *ENDLESS, *env, *sets(env__vectorize=vectorize), "--envs", 2, "--port", free_port()
    learner = start("learner", *flags)
    actors = start("actor", "--learner", learner.address, "--processes", 2, "--trust-learner")
    learner.wait_for_steps_from(actors, 2)
    first = builds()
    assert sorted(first) == [0, 1, 2, 3]

    Path("3.raise").touch()
    learner.wait_until(lambda: len(builds()[3]) == 2)
    second = builds()
    assert second | {3: first[3]} == first
    worker = next(p for p in actors.children() if p.cmdline()[-1].endswith("worker"))
    os.kill(worker.pid, signal.SIGKILL)
    rebuilt = learner.wait_until(lambda: [i for i in (1, 3) if builds()[i] != second[i]])
    learner.wait_until(lambda: len(builds()[rebuilt[0] - 1]) == 2 * len(first[0]))
    learner.wait_for_steps_from(actors, 2)
    before = builds()
    assert sorted(before) == [0, 1, 2, 3]

    learner.signal(signal.SIGTERM)
    learner.exits()
    learner = start("learner", *flags, "--resume")
    learner.wait_for_steps_from(actors, 2)
    assert builds() == before


def test_ranks_share_no_index_and_a_block_is_reused_only_after_a_while(monkeypatch):
    ranks = [EnvIndices(rank, 2) for rank in (0, 1)]
    taken = [list(own.take(name, 3, None)) for name in "ab" for own in ranks]
    assert taken == [[0, 2, 4], [1, 3, 5], [6, 8, 10], [7, 9, 11]]
    first = ranks[0]
    first.release("a")
    assert first.take("c", 3, wanted=0).start == 12
    monkeypatch.setattr(env_indices, "_HOLD_SECONDS", -1)
    assert first.take("d", 2, wanted=7).start == 0
    assert first.take("b", 3, None).start == 6  # Its old stream is not yet known to be dead.
    first.release("b")
    assert first.take("e", 3, wanted=6).start == 18
