"""The actor's outer loop: connect, build envs, collect or evaluate, and connect again."""

import time
import traceback
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NoReturn

from rollcast_actor.envs.batch import AgentGroup, EnvBatch
from rollcast_actor.envs.faults import EnvError, RestartPolicy
from rollcast_actor.rollout.collector import collect
from rollcast_actor.rollout.env_cache import EnvCache
from rollcast_actor.rollout.evaluation import (
    ActFn,
    make_act_fn,
    make_batch_act_fn,
    play_episodes,
)
from rollcast_actor.rollout.inference import Session
from rollcast_actor.rollout.matchmaking import FixedMatchmaker, PoolMatchmaker, build_player
from rollcast_actor.rollout.video import FirstEpisodeVideo, frames_per_second
from rollcast_actor.runtime.options import ActorOptions
from rollcast_actor.transport.client import LearnerClient, RunFinished
from rollcast_actor.transport.connector import Connector
from rollcast_actor.transport.stream import Disconnected
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import FinalError, RollcastError, wrap_user_errors
from rollcast_common.logs import LogThrottle, log
from rollcast_common.process.retries import backoff


class Actor:
    def __init__(self, options: ActorOptions) -> None:
        self.ending = False
        """True if the actor is already exiting."""
        self._options = options
        curriculum = CurrentLesson()
        self._connector = Connector(options, curriculum)
        self._restarts = RestartPolicy(options.restarts)
        self._envs = EnvCache(options, curriculum, self._restarts)
        self._throttle = LogThrottle()

    def run(self, on_finished: Callable[[], None]) -> None:
        """Works until the run is finished. Raises `RollcastError` if the actor cannot go on."""
        redirect = None
        try:
            while True:
                with closing(self._connector.connect(self._envs.count, redirect)) as client:
                    redirect = self._serve(client)
                time.sleep(backoff(1, first=0.2, most=0.2))
        except RunFinished as finished:
            self.ending = True
            on_finished()
            log.info("The run is finished: %s.", finished)
        finally:
            self._envs.close()

    def _serve(self, client: LearnerClient) -> str | None:
        """Works for one stream. Returns the address for the next, if the learner names one."""
        log.info("Connected to %s as actor %d.", client.address, client.welcome.actor_id)
        self._restarts.on_failure = partial(self._report_restart, client)
        try:
            try:
                self._work(client)
            except EnvError as error:
                # A new stream makes the learner drop the cut unrolls, and brings fresh seeds.
                self._envs.close()
                if client.productive:
                    self._restarts.clear()
                self._restarts.record_failure("all", error)
                client.finish()
        except Disconnected as lost:
            log.info("Lost the learner at %s: %s.", client.address, str(lost).rstrip("."))
            return lost.address
        except RunFinished:
            raise
        except Exception as error:
            self.ending = True
            expected = isinstance(error, RollcastError)
            client.report_failure(str(error) if expected else traceback.format_exc())
            client.finish()
            raise
        return None

    def _report_restart(self, client: LearnerClient, failure: str) -> None:
        client.report_failure(failure, recovered=True)
        if not self._options.shares_terminal:
            self._throttle.warn(failure.splitlines()[-1], f"{failure}\nThe env is rebuilt.")

    def _work(self, client: LearnerClient) -> None:
        """Collects or evaluates. It returns only if the actor should say Hello again."""
        if (pool := self._envs.build(client)) is None:
            return
        welcome, session = client.welcome, Session(client, self._options.threads)
        running, inference = self._envs.start_episodes(pool, session)
        waits = inference == "central" and welcome.free_running and not welcome.evaluates
        if waits and not self._options.shares_terminal and self._envs.widen(client.long_trip()):
            client.finish()
            return
        doing = "Evaluating on" if welcome.evaluates else "Stepping"
        log.info("%s %d x %s with %s inference.", doing, pool.count, pool.spec.id, inference)
        # A value that does not fit its space is a bug, which no rebuild would mend.
        summary = f"{pool.spec.id} failed in actor {welcome.actor_id}"
        with wrap_user_errors(summary, EnvError, bad_value=FinalError):
            if welcome.evaluates:
                _run_evaluations(session, running[0].envs, pool.spec)
            if pool.spec.self_play:
                matchmaker = PoolMatchmaker(client, pool.spec.scripts, pool.count)
                for batch in running:
                    batch.envs.seats()
                    batch.envs.set_matchmaker(matchmaker)
            collect(session, running, self._envs.monitor(welcome))
        client.finish()
        self._envs.resize()


def _run_evaluations(session: Session, envs: EnvBatch, spec: EnvSpec) -> NoReturn:
    """Answers each of the learner's evaluation tasks, until the session's client raises."""
    client = session.client
    session.open_groups(envs)
    while True:
        task = client.next_evaluation()
        if spec.self_play:
            while not client.opponents:
                client.receive()
            (anchor,) = client.opponents.values()
            opponent = build_player(anchor, spec.scripts, [task.first_seed])
            envs.set_matchmaker(FixedMatchmaker(None, opponent, task.first_seed))
        act = make_batch_act_fn(envs, partial(_act_fn, session, envs, task.first_seed))
        videos = [FirstEpisodeVideo(frames_per_second(envs, spec))] if task.video else []
        episodes = play_episodes(
            envs, act, task.episodes, task.first_seed, task.max_episode_steps, viewers=videos
        )
        for video in videos:
            episodes.video, episodes.video_problem = video.finish()
        client.send_evaluation(episodes)


def _act_fn(session: Session, envs: EnvBatch, first_seed: int, _: int, group: AgentGroup) -> ActFn:
    session.open_groups(envs)
    group_id, assignment = session.group_ids[group], session.assignment(group)
    if assignment.inference == "central":
        return partial(session.client.request_actions, group_id)
    # A policy that samples, as a frozen one does, draws the same noise in every evaluation.
    policy, seed = session.local_policy(assignment), [first_seed, group_id]
    return make_act_fn(policy, assignment.contract, group.slots, seed, assignment.exploration)
