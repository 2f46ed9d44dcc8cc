"""The example curriculum is learned lesson by lesson."""

import rollcast
from support.paths import EXAMPLES
from support.processes import metrics_of


def test_the_example_is_learned_lesson_by_lesson_and_a_resumed_run_keeps_its_place():
    doors = {"env": f"{EXAMPLES / 'doors_env.py'}:Doors", "run_dir": "run", "metrics_port": 0}
    summary = rollcast.train(EXAMPLES / "doors.yaml", **doors, steps=1e6, stop_at=0.8, seed=0)
    assert (summary.stop_reason, summary.lessons) == ("stop_at", {"length": 3})
    assert metrics_of("run")[-1]["lesson/length"] == 3
    assert max(rollcast.evaluate("run").lengths) == 12
    assert max(rollcast.evaluate("run", lesson=0).lengths) == 1

    again = rollcast.train(run_dir="run", resume=True)
    assert (again.stop_reason, again.steps, again.lessons) == (
        "stop_at",
        summary.steps,
        {"length": 3},
    )
    assert rollcast.train(run_dir="run", resume=True, updates=1, lesson=1).lessons == {"length": 1}
