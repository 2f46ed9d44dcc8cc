"""The actor's loops. They end when the client raises."""

from collections.abc import Sequence
from functools import partial
from time import perf_counter
from typing import NoReturn

from rollcast_actor.envs.group import Party, Squad, Steps
from rollcast_actor.envs.measuring import CostWatch
from rollcast_actor.episodes import Act, ActAll, acting_for, acting_with, play_episodes
from rollcast_actor.posts import CentralPost, Lineup, LocalPost, Post
from rollcast_actor.recorder import Recorder
from rollcast_actor.running import Running
from rollcast_common.data.spaces import Arrays
from rollcast_common.data.steps import Step
from rollcast_common.envs.spec import EnvSpec


def run_training(lineup: Lineup, parties: Sequence[Running], watch: CostWatch | None) -> None:
    """Step whichever party has all its actions, while the others wait for theirs.

    It returns only if the `watch` finds that the envs should be stepped in another way.
    """
    collectors = [_Collector(lineup, running, watch) for running in parties]
    while not (watch and watch.alarmed):
        stepped = False
        for collector in collectors:
            stepped |= collector.try_step()
        if not stepped:
            lineup.client.receive()


class _Collector:
    def __init__(self, lineup: Lineup, running: Running, watch: CostWatch | None) -> None:
        self._watch = watch
        self._lineup = lineup
        self._client = lineup.client
        self._running = running
        self._posts: list[Post] = []
        self._actions: dict[int, Arrays] = {}
        self._report(running.latest)

    def try_step(self) -> bool:
        actions, running = self._actions, self._running
        for index in running.latest:
            if index not in actions:
                if (answer := self._posts[index].answer()) is None:
                    return False
                actions[index] = answer
        if watch := self._watch:
            watch.start()
        self._actions, began = {}, perf_counter()
        steps = running.step(actions)
        self._client.timing.env += (seconds := perf_counter() - began)
        if watch:
            watch.stop(seconds, running.envs.count)
        self._report(steps)
        return True

    def _report(self, steps: Steps) -> None:
        if len(self._posts) < len(self._running.envs.squads):
            self._add_posts()
        for index, step in steps.items():
            self._posts[index].report(step)
        if steps:
            self._client.flush()
        else:
            self._client.poll()

    def _add_posts(self) -> None:
        lineup, envs = self._lineup, self._running.envs
        lineup.open(envs)
        for squad in envs.squads[len(self._posts) :]:
            kind = LocalPost if lineup.assignment(squad).inference == "local" else CentralPost
            self._posts.append(kind(lineup, self._running, len(self._posts)))


def run_evaluations(lineup: Lineup, envs: Party, spec: EnvSpec) -> NoReturn:
    """Play the episodes that the learner asks for, under either kind of inference."""
    client = lineup.client
    recorder: Recorder | None = None

    def act_for(first_seed: int, index: int, squad: Squad) -> Act:
        lineup.open(envs)
        number, assigned = lineup.number(squad), lineup.assignment(squad)

        def ask(step: Step) -> Arrays:
            client.add_step(number, step)
            client.flush()
            while number not in client.actions:
                client.receive()
            return client.actions.pop(number)

        if assigned.inference == "central":
            return ask
        # A policy that samples, as a frozen one does, draws the same noise in every evaluation.
        runner, seed = lineup.runner(assigned), [first_seed, number]
        return acting_with(runner, assigned.contract, squad.slots, seed, assigned.exploration)

    def act(choose: ActAll, steps: Steps) -> dict[int, Arrays]:
        if recorder:
            recorder.see()
        return choose(steps)

    lineup.open(envs)
    while True:
        while not client.evaluations:
            client.receive()
        task = client.evaluations.popleft()
        recorder = Recorder(envs, spec) if task.video else None
        play = partial(act, acting_for(envs, partial(act_for, task.first_seed)))
        played = play_episodes(envs, play, task.episodes, task.first_seed, task.max_episode_steps)
        client.send_evaluation(played, recorder.finish() if recorder else None)
