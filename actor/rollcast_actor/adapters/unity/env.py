"""Adapts one Unity player, or the Editor, as a multi-agent env."""

import math
import random
from collections.abc import Collection, Hashable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from rollcast_actor.adapters.unity.messages import EndedError, PlayerCodec
from rollcast_actor.adapters.unity.player import UnityPlayer, find_build, runnable
from rollcast_actor.adapters.unity.scene import Scene, UnityAgent
from rollcast_actor.adapters.unity.server import EDITOR_PORT, PlayerServer
from rollcast_actor.adapters.unity.side_channels import engine_frames, parameter_frames
from rollcast_actor.envs.faults import EnvError
from rollcast_actor.envs.multi_agent.env import Agent, AgentStep, MultiAgentEnv
from rollcast_actor.envs.spaces import GymSpaces
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_common.envs.lessons import Lesson
from rollcast_common.envs.unity import UnitySettings, check_parameter
from rollcast_common.errors import UsageError
from rollcast_common.logs import log

_TIMEOUT_SECONDS = 60
_QUIT_SECONDS = 3


class UnityEnv(MultiAgentEnv):
    """Starts a build at once, and shakes hands with it at the first reset, which has the seed.

    A player takes a seed only once, so later resets seed only the curriculum's samplers. An empty
    `path` stands for the Editor.
    """

    endless = True
    concurrent = True

    def __init__(self, path: str, /, render_mode: str | None = None, **kwargs: Any) -> None:
        self.metadata = {"render_modes": ["rgb_array"]}
        self.one_per_process = not path
        self._settings = settings = UnitySettings.from_kwargs(kwargs)
        self._name = "The Unity player" if path else "The Unity Editor"
        # The Editor's user may pause it, or stop at a breakpoint, for any length of time.
        self._timeout = settings.timeout_seconds or (_TIMEOUT_SECONDS if path else math.inf)
        self._scene = Scene()
        self._rng = random.Random()
        self._codec: PlayerCodec | None = None
        self._lesson: Lesson | None = None
        self._sent_lesson: Lesson | None = None
        self._stepping = self._closed = False
        with HEARTBEAT:  # A large build takes its time to copy.
            executable = runnable(find_build(path)) if path else None
        self._server = server = PlayerServer(settings.base_port, editor=not path)
        try:
            self._player = executable and UnityPlayer(
                executable, server.port, settings, server.abort
            )
        except BaseException:
            server.close()
            raise

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> list[AgentStep]:
        """Ignores `options`, since the player itself draws from the lesson for each agent."""
        if seed is not None:
            self._rng.seed(seed)
        with self._explain_failures():
            if self._stepping:
                self._receive_steps()
            engine = b"" if self._codec else engine_frames(self._settings)
            codec = self._codec or self._handshake(seed)
            self._sent_lesson = None
            self._scene.restart()
            self._server.send(codec.encode_reset(engine + self._lesson_frames()))
            return self._receive_steps()

    def start_step(self, actions: dict[Agent, Any]) -> None:
        assert self._codec, "reset comes first"
        ordered = self._scene.order_actions(actions)
        self._server.send(self._codec.encode_step(ordered, self._lesson_frames()))
        self._stepping = True

    def step(self, actions: dict[Agent, Any]) -> list[AgentStep]:
        if not self._stepping:
            self.start_step(actions)
        with self._explain_failures():
            return self._receive_steps()

    def set_lesson(self, lesson: Lesson) -> None:
        for name, value in lesson.parameters.items():
            check_parameter(name, value)
        self._lesson = lesson

    def possible_agents(self) -> Collection[Agent]:
        return self._scene.alive.keys()

    def spaces(self, agent: Agent) -> GymSpaces:
        assert isinstance(agent, UnityAgent)
        return self._scene.behaviours[agent.behaviour].spaces

    def default_policy(self, agent: Agent) -> str:
        return str(agent).partition("?team=")[0]

    def default_team(self, agent: Agent) -> str:
        return f"team_{str(agent).partition('?team=')[2] or 0}"

    def group(self, agent: Agent) -> Hashable:
        assert isinstance(agent, UnityAgent)
        return self._scene.alive.get(agent) or agent

    def render(self) -> Any:
        if (frame := self._scene.frame) is None:
            raise UsageError(
                "A video of a Unity env shows an agent's camera, and the scene's first agents have "
                "none. To watch the player's own window, give --render alone."
            )
        # Of stacked frames, the newest is last.
        planes = frame[-3:] if len(frame) % 3 == 0 else frame[[-1] * 3]
        return np.ascontiguousarray(planes.transpose(1, 2, 0))

    def close(self) -> None:
        if self._closed:
            return
        self._closed, listening = True, False
        try:
            with closing(self._server):
                listening = self._server.await_request(_QUIT_SECONDS)
        finally:
            if self._player:
                self._player.close(_QUIT_SECONDS * listening)

    def _handshake(self, seed: int | None) -> PlayerCodec:
        port = self._server.port
        if not self._player:
            other = f", with its ML-Agents Editor Port set to {port}" * (port != EDITOR_PORT)
            log.warning("Listening on port %d. Press Play in the Unity Editor%s.", port, other)
        try:
            introduction = self._server.receive(self._timeout)
        except TimeoutError:
            advice = (
                "Check that its scene has an agent whose Behavior Type is Default, and without a "
                "display set env.kwargs.no_graphics. If it is only slow, raise"
                if self._player
                else "Press Play sooner, or raise"
            )
            raise UsageError(
                f"{self._name} has not called port {port} within {self._timeout:g} s. {advice} "
                f"env.kwargs.timeout_seconds.{self._log_tail()}"
            ) from None
        codec = PlayerCodec(introduction)
        seed = self._rng.getrandbits(31) if seed is None else seed
        self._server.send(codec.encode_setup(seed, self._settings.num_areas))
        codec.decode(self._server.receive(self._timeout))  # This message is empty.
        self._codec = codec
        return codec

    def _lesson_frames(self) -> bytes:
        """Returns the encoded lesson, unless the player already has it."""
        already_sent, self._sent_lesson = self._sent_lesson is self._lesson, self._lesson
        if already_sent or not self._lesson:
            return b""
        return parameter_frames(self._lesson.parameters, self._rng)

    def _receive_steps(self) -> list[AgentStep]:
        assert self._codec
        self._stepping = False
        report = self._codec.decode(self._server.receive(self._timeout))
        return self._scene.update(report, self._sent_lesson.revision if self._sent_lesson else None)

    @contextmanager
    def _explain_failures(self) -> Iterator[None]:
        try:
            yield
        except EndedError as how:
            raise EnvError(f"{self._name} {how}.{self._log_tail()}") from None
        except TimeoutError:
            raise EnvError(
                f"{self._name} has not answered for {self._timeout:g} s. If it is only slow, raise "
                f"env.kwargs.timeout_seconds.{self._log_tail()}"
            ) from None

    def _log_tail(self) -> str:
        return self._player.log_tail() if self._player else ""
