"""Shows an env's frames in a window, or writes them to a video file."""

import importlib
import os
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import numpy as np

from rollcast_actor.envs.batch import EnvBatch
from rollcast_common.data.spaces import Array
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.envs.wrappers import parse_wrappers
from rollcast_common.errors import RollcastError, UsageError, missing_extra

# Codec and pixel format, by suffix.
_FORMATS = {".mp4": ("libx264", "yuv420p"), ".gif": ("gif", "rgb8")}
# Smaller pictures, such as a grid's, are enlarged.
_MIN_SIDE = 200


def frames_per_second(envs: EnvBatch, spec: EnvSpec) -> float:
    """Returns the number of steps in one second of the env's own time."""
    rate = envs.metadata.get("render_fps") or envs.metadata.get("video.frames_per_second") or 30
    for name, frames in parse_wrappers(spec.wrappers):
        rate /= frames if name == "frame_skip" else 1
    return float(rate)


class VideoFile:
    """Writes a video to a temporary file, which gets its name only when it is complete."""

    def __init__(self, path: Path, rate: float) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise UsageError(
                f"A video's name should end in {' or '.join(_FORMATS)}, unlike {path}."
            )
        self._av = _import("av", "Recording a video")
        self._path = path
        self._partial = path.with_name(f".partial-{path.name}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._partial.touch()
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
        self._file = self._av.open(str(self._partial.resolve()), "w")
        codec, pixels = _FORMATS[path.suffix.lower()]
        self._stream = self._file.add_stream(codec, Fraction(rate).limit_denominator(100))
        self._stream.pix_fmt = pixels
        self._frames = 0

    def capture(self, envs: EnvBatch) -> None:
        pixels = _render(envs)
        if not self._frames:
            # H.264 needs even sides.
            self._stream.height, self._stream.width = (side + side % 2 for side in pixels.shape[:2])
        self._frames += 1
        self._file.mux(self._stream.encode(self._av.VideoFrame.from_ndarray(pixels, "rgb24")))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._frames:
            self._file.mux(self._stream.encode())
        self._file.close()
        if self._frames and not failure:
            self._partial.replace(self._path)
        self._partial.unlink(missing_ok=True)


class Window:
    def __init__(self, title: str, rate: float) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        self._pygame = _import("pygame", "A window")
        self._title = title
        self._rate = rate
        self._clock = self._pygame.time.Clock()
        self._surface: Any = None

    def capture(self, envs: EnvBatch) -> None:
        pygame, pixels = self._pygame, _render(envs).swapaxes(0, 1)
        if self._surface is None:
            pygame.display.init()
            if pygame.display.get_driver() == "offscreen":
                raise UsageError("There is no display for --render. Record with --video instead.")
            pygame.display.set_caption(self._title)
            self._surface = pygame.display.set_mode(pixels.shape[:2])
        if pygame.event.get(pygame.QUIT):
            raise RollcastError("The window was closed before the last episode ended.")
        self._surface.blit(pygame.surfarray.make_surface(pixels), (0, 0))
        pygame.display.flip()
        self._clock.tick(self._rate)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pygame.display.quit()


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
