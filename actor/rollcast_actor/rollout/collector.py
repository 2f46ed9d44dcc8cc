"""The actor's loops. They end when the client raises."""

from collections.abc import Sequence
from functools import partial
from time import perf_counter
from typing import NoReturn

from rollcast_actor.envs.batch import AgentGroup, EnvBatch, Steps
from rollcast_actor.pool.profiling import CostMonitor
from rollcast_actor.rollout.evaluation import (
    ActFn,
    BatchActFn,
    make_act_fn,
    make_batch_act_fn,
    play_episodes,
)
from rollcast_actor.rollout.evaluator import EvaluationVideo
from rollcast_actor.rollout.inference import (
    CentralInferenceClient,
    InferenceClient,
    LocalInferenceClient,
    Session,
)
from rollcast_actor.rollout.running import RunningBatch
from rollcast_common.data.spaces import Arrays
from rollcast_common.data.steps import Step
from rollcast_common.envs.spec import EnvSpec


def run_training(
    session: Session, parties: Sequence[RunningBatch], watch: CostMonitor | None
) -> None:
    """Step whichever party has all its actions, while the others wait for theirs.

    It returns only if the `watch` finds that the envs should be stepped in another way.
    """
    collectors = [_Collector(session, running, watch) for running in parties]
    while not (watch and watch.triggered):
        stepped = False
        for collector in collectors:
            stepped |= collector.try_step()
        if not stepped:
            session.client.receive()


class _Collector:
    def __init__(self, session: Session, running: RunningBatch, watch: CostMonitor | None) -> None:
        self._watch = watch
        self._session = session
        self._client = session.client
        self._running = running
        self._posts: list[InferenceClient] = []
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
        if len(self._posts) < len(self._running.envs.groups):
            self._add_posts()
        for index, step in steps.items():
            self._posts[index].report(step)
        if steps:
            self._client.flush()
        else:
            self._client.poll()

    def _add_posts(self) -> None:
        session, envs = self._session, self._running.envs
        session.open(envs)
        for group in envs.groups[len(self._posts) :]:
            kind = (
                LocalInferenceClient
                if session.assignment(group).inference == "local"
                else CentralInferenceClient
            )
            self._posts.append(kind(session, self._running, len(self._posts)))


def run_evaluations(session: Session, envs: EnvBatch, spec: EnvSpec) -> NoReturn:
    """Play the episodes that the learner asks for, under either kind of inference."""
    client = session.client
    recorder: EvaluationVideo | None = None

    def act_for(first_seed: int, index: int, group: AgentGroup) -> ActFn:
        session.open(envs)
        number, assigned = session.number(group), session.assignment(group)

        def ask(step: Step) -> Arrays:
            client.add_step(number, step)
            client.flush()
            while number not in client.actions:
                client.receive()
            return client.actions.pop(number)

        if assigned.inference == "central":
            return ask
        # A policy that samples, as a frozen one does, draws the same noise in every evaluation.
        runner, seed = session.runner(assigned), [first_seed, number]
        return make_act_fn(runner, assigned.contract, group.slots, seed, assigned.exploration)

    def act(choose: BatchActFn, steps: Steps) -> dict[int, Arrays]:
        if recorder:
            recorder.see()
        return choose(steps)

    session.open(envs)
    while True:
        while not client.evaluations:
            client.receive()
        task = client.evaluations.popleft()
        recorder = EvaluationVideo(envs, spec) if task.video else None
        play = partial(act, make_batch_act_fn(envs, partial(act_for, task.first_seed)))
        played = play_episodes(envs, play, task.episodes, task.first_seed, task.max_episode_steps)
        client.send_evaluation(played, recorder.finish() if recorder else None)
