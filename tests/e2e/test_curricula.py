"""A learner sends the current lesson to its actors."""

from support.processes import ENDLESS, csv_rows, sets, wait_until


def test_an_actor_that_joins_late_gets_the_current_lesson(start):
    lessons = "{pay: {parameters: {bonus: [0, 100]}, thresholds: [-1], min_lesson_length: 5}}"
    settings = sets(env="toy_agents:Crowd", env__kwargs="{kinds: [cat]}", curricula=lessons)
    learner = start("learner", *ENDLESS, *settings, "--inference=central")
    first = start("actor", "--learner", learner.address, "--trust-learner")
    wait_until(lambda: learner.metric("lesson/pay") == 1, "the second lesson")
    first.kill()
    start("actor", "--learner", learner.address, "--trust-learner")

    def late_episodes():
        return [row for row in csv_rows("run/episodes.csv") if row["actor"] == "2"]

    assert float(wait_until(late_episodes)[0]["return"]) >= 100
