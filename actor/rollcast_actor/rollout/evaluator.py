"""The loop of an actor that evaluates, which plays the episodes that the learner asks for."""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NoReturn

from rollcast_actor.envs.batch import AgentGroup, EnvBatch
from rollcast_actor.rollout.evaluation import (
    ActFn,
    Viewer,
    make_act_fn,
    make_batch_act_fn,
    play_episodes,
)
from rollcast_actor.rollout.inference import Session
from rollcast_actor.rollout.video import frames_per_second, video_file
from rollcast_common.data.limits import MAX_VIDEO_BYTES
from rollcast_common.envs.spec import EnvSpec

_MAX_VIDEO_SECONDS = 120


def run_evaluations(session: Session, envs: EnvBatch, spec: EnvSpec) -> NoReturn:
    """Answers each of the learner's evaluation tasks, until the session's client raises."""
    client = session.client
    session.open_groups(envs)
    while True:
        task = client.next_evaluation()
        act = make_batch_act_fn(envs, partial(_act_fn, session, envs, task.first_seed))
        videos = [_FirstEpisodeVideo(frames_per_second(envs, spec))] if task.video else []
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


class _FirstEpisodeVideo:
    """Records the first episode for the learner. A failure costs the video, not the evaluation."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._frames_left = round(_MAX_VIDEO_SECONDS * rate)
        self._folder = tempfile.TemporaryDirectory(prefix="rollcast-video-")
        self._path = Path(self._folder.name, "episode.mp4")
        self._stack = ExitStack()
        self._add: Viewer | None = None
        self._problem = ""

    def __call__(self, envs: EnvBatch) -> None:
        if self._frames_left <= 0 or self._problem:
            return
        ended = self._add is not None and envs.episode_length(0) <= 0
        try:
            self._add = self._add or self._stack.enter_context(video_file(self._path, self._rate))
            self._add(envs)
        except Exception as error:
            self._problem = str(error) or repr(error)
        self._frames_left = 0 if ended else self._frames_left - 1

    def finish(self) -> tuple[bytes, str]:
        """Returns the MP4 file's content, or else the reason why there is none."""
        with self._folder:
            try:
                self._stack.close()
                content = b"" if self._problem else self._path.read_bytes()
            except Exception as error:
                return b"", self._problem or str(error)
        if len(content) > MAX_VIDEO_BYTES:
            return b"", f"It is larger than {MAX_VIDEO_BYTES >> 20} MiB."
        return content, self._problem
