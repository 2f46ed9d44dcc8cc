"""Films the first episode of an evaluation, for the learner to keep."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from rollcast_actor.envs.batch import EnvBatch
from rollcast_actor.rollout.video import VideoFile, frames_per_second, render_frame
from rollcast_common.data.limits import MAX_VIDEO_BYTES
from rollcast_common.envs.spec import EnvSpec

_MOST_SECONDS = 120


class EvaluationVideo:
    """Whatever goes wrong here costs the video, and not the evaluation."""

    def __init__(self, envs: EnvBatch, spec: EnvSpec) -> None:
        self._envs = envs
        self._rate = frames_per_second(envs, spec)
        self._frames_left = round(_MOST_SECONDS * self._rate)
        self._folder = tempfile.TemporaryDirectory(prefix="rollcast-video-")
        self._path = Path(self._folder.name, "episode.mp4")
        self._stack = ExitStack()
        self._video: VideoFile | None = None
        self._problem = ""

    def see(self) -> None:
        """Call it before each step."""
        if self._frames_left <= 0 or self._problem:
            return
        ended = self._video is not None and self._envs.episode_length(0) <= 0
        try:
            self._video = self._video or self._stack.enter_context(
                VideoFile(self._path, self._rate)
            )
            self._video.show(render_frame(self._envs))
        except Exception as error:
            self._problem = str(error) or repr(error)
        self._frames_left = 0 if ended else self._frames_left - 1

    def finish(self) -> tuple[bytes, str]:
        """The MP4, or else why there is none."""
        with self._folder:
            try:
                self._stack.close()
                content = b"" if self._problem else self._path.read_bytes()
            except Exception as error:
                return b"", self._problem or str(error)
        if len(content) > MAX_VIDEO_BYTES:
            return b"", f"It is larger than {MAX_VIDEO_BYTES >> 20} MiB."
        return content, self._problem
