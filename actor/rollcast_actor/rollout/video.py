"""Shows an env's frames in a window, or writes them to a video file."""

import importlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from rollcast_actor.envs.batch import EnvBatch
from rollcast_actor.rollout.evaluation import Viewer
from rollcast_common.data.limits import MAX_VIDEO_BYTES
from rollcast_common.data.spaces import Array
from rollcast_common.envs.spec import EnvSpec, parse_wrappers
from rollcast_common.errors import RollcastError, UsageError, missing_extra

# Codec and pixel format, by suffix.
_FORMATS = {".mp4": ("libx264", "yuv420p"), ".gif": ("gif", "rgb8")}
# Smaller pictures, such as a grid's, are enlarged.
_MIN_SIDE = 200
_MAX_VIDEO_SECONDS = 120


def frames_per_second(envs: EnvBatch, spec: EnvSpec) -> float:
    """Returns the number of steps in one second of the env's own time."""
    rate = envs.metadata.get("render_fps") or envs.metadata.get("video.frames_per_second") or 30
    for name, frames in parse_wrappers(spec.wrappers):
        rate /= frames if name == "frame_skip" else 1
    return float(rate)


@contextmanager
def video_file(path: Path, rate: float) -> Iterator[Viewer]:
    """Writes a video to a temporary file, which gets its name only when it is complete."""
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"A video's name should end in {' or '.join(_FORMATS)}, unlike {path}.")
    av, partial = _import("av", "Recording a video"), path.with_name(f".partial-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    begun = False

    def capture(envs: EnvBatch) -> None:
        nonlocal begun
        pixels = _render(envs)
        if not begun:  # H.264 needs even sides.
            stream.height, stream.width = (side + side % 2 for side in pixels.shape[:2])
        begun = True
        file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))

    try:
        with av.open(str(partial.resolve()), "w") as file:
            codec, pixel_format = _FORMATS[path.suffix.lower()]
            stream = file.add_stream(codec, Fraction(rate).limit_denominator(100))
            stream.pix_fmt = pixel_format
            yield capture
            if begun:
                file.mux(stream.encode())
        if begun:
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def window(title: str, rate: float) -> Iterator[Viewer]:
    """Shows at most `rate` frames a second, in a window that opens with the first."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    pygame = _import("pygame", "A window")
    clock, surface = pygame.time.Clock(), None

    def show(envs: EnvBatch) -> None:
        nonlocal surface
        pixels = _render(envs).swapaxes(0, 1)
        if surface is None:
            pygame.display.init()
            if pygame.display.get_driver() == "offscreen":
                raise UsageError("There is no display for --render. Record with --video instead.")
            pygame.display.set_caption(title)
            surface = pygame.display.set_mode(pixels.shape[:2])
        if pygame.event.get(pygame.QUIT):
            raise RollcastError("The window was closed before the last episode ended.")
        surface.blit(pygame.surfarray.make_surface(pixels), (0, 0))
        pygame.display.flip()
        clock.tick(rate)

    try:
        yield show
    finally:
        pygame.display.quit()


class FirstEpisodeVideo:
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


def _render(envs: EnvBatch) -> Array:
    if np.ndim(frame := envs.render()) != 3:
        raise UsageError(f'{envs.name} gives no picture. It needs render_mode="rgb_array".')
    pixels = np.asarray(frame)[..., :3]
    if pixels.dtype.kind == "f":
        pixels = pixels.clip(0, 1) * 255
    zoom = -(-_MIN_SIDE // max(pixels.shape[:2]))
    return np.ascontiguousarray(pixels.astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1))


def _import(module: str, user: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise missing_extra(user, module, "video") from None
