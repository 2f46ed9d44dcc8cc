"""One Unity player, or the Editor, as an env."""

import logging
import math
import random
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast_actor.adapters.unity.behaviours import UnityAgent
from rollcast_actor.adapters.unity.builds import find_build, runnable
from rollcast_actor.adapters.unity.messages import EndedError, PlayerCodec
from rollcast_actor.adapters.unity.player import Player
from rollcast_actor.adapters.unity.scene import Scene
from rollcast_actor.adapters.unity.server import NoPortError, PlayerServer
from rollcast_actor.adapters.unity.side_channels import engine_frames, parameter_frames
from rollcast_actor.envs.multi_agent.env import Agent, AgentStep, MultiAgentEnv
from rollcast_actor.envs.restarts import EnvError
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_common.envs.lessons import Lesson
from rollcast_common.envs.unity import UnitySettings, check_parameter
from rollcast_common.errors import UsageError

log = logging.getLogger("rollcast.actor")

_EDITOR_PORT = 5004
_PORTS_TRIED = 1000
_TIMEOUT_SECONDS = 60
_QUIT_SECONDS = 3


class UnityEnv(MultiAgentEnv):
    """The build starts at once, and is spoken to from the first reset, which brings its seed.

    A player takes a seed only once. Later resets seed the curriculum's samplers alone.
    """

    endless = True
    concurrent = True

    def __init__(self, path: str, /, render_mode: str | None = None, **kwargs: Any) -> None:
        """An empty `path` stands for the Editor."""
        self.metadata = {"render_modes": ["rgb_array"]}
        self.single = not path
        self._settings = settings = UnitySettings.from_kwargs(kwargs)
        self._name = "The Unity player" if path else "The Unity Editor"
        # The Editor's user may pause it, or stop at a breakpoint, for any length of time.
        self._timeout = settings.timeout_seconds or (_TIMEOUT_SECONDS if path else math.inf)
        self._scene = Scene()
        self._rng = random.Random()
        self._conversation: PlayerCodec | None = None
        self._lesson: Lesson | None = None
        self._told: Lesson | None = None
        self._stepping = self._closed = False
        with HEARTBEAT:  # A large build takes its time to copy.
            executable = runnable(find_build(path)) if path else None
        self._link = link = _listen(settings.base_port, editor=not path)
        try:
            self._player = executable and Player(executable, link.port, settings, link.cut)
        except BaseException:
            link.close()
            raise

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> list[AgentStep]:
        """`options` are not used: the player draws from the lesson itself, for each agent."""
        if seed is not None:
            self._rng.seed(seed)
        with self._explaining():
            if self._stepping:
                self._hear()
            engine = b"" if self._conversation else engine_frames(self._settings)
            conversation = self._conversation or self._meet(seed)
            self._told = None
            self._scene.restart()
            self._link.send(conversation.reset(engine + self._news()))
            return self._hear()

    def start_step(self, actions: dict[Agent, Any]) -> None:
        assert self._conversation, "reset comes first"
        self._link.send(self._conversation.step(self._scene.order_actions(actions), self._news()))
        self._stepping = True

    def step(self, actions: dict[Agent, Any]) -> list[AgentStep]:
        if not self._stepping:
            self.start_step(actions)
        with self._explaining():
            return self._hear()

    def follow(self, lesson: Lesson) -> None:
        for name, value in lesson.parameters.items():
            check_parameter(name, value)
        self._lesson = lesson

    def possible_agents(self) -> Collection[Agent]:
        return self._scene.alive.keys()

    def spaces(self, agent: Agent) -> tuple[gym.Space[Any], gym.Space[Any]]:
        assert isinstance(agent, UnityAgent)
        return self._scene.behaviours[agent.behaviour].spaces

    def type_of(self, agent: Agent) -> str:
        return str(agent).partition("?team=")[0]

    def render(self) -> Any:
        if (seen := self._scene.picture) is None:
            raise UsageError(
                "A video of a Unity env shows an agent's camera, and the scene's first agents have "
                "none. To watch the player's own window, give --render alone."
            )
        # Of stacked frames, the newest is last.
        planes = seen[-3:] if len(seen) % 3 == 0 else seen[[-1] * 3]
        return np.ascontiguousarray(planes.transpose(1, 2, 0))

    def close(self) -> None:
        if self._closed:
            return
        self._closed, listening = True, False
        try:
            with closing(self._link):
                listening = self._link.await_turn(_QUIT_SECONDS)
        finally:
            if self._player:
                self._player.close(_QUIT_SECONDS * listening)

    def _meet(self, seed: int | None) -> PlayerCodec:
        port = self._link.port
        if not self._player:
            other = f", with its ML-Agents Editor Port set to {port}" * (port != _EDITOR_PORT)
            log.warning("Listening on port %d. Press Play in the Unity Editor%s.", port, other)
        try:
            introduction = self._link.receive(self._timeout)
        except TimeoutError:
            advice = (
                "Check that its scene has an agent whose Behavior Type is Default, and without a "
                "display set env.kwargs.no_graphics. If it is only slow, raise"
                if self._player
                else "Press Play sooner, or raise"
            )
            raise UsageError(
                f"{self._name} has not called port {port} within {self._timeout:g} s. {advice} "
                f"env.kwargs.timeout_seconds.{self._last_words()}"
            ) from None
        conversation = PlayerCodec(introduction)
        seed = self._rng.getrandbits(31) if seed is None else seed
        self._link.send(conversation.setup(seed, self._settings.num_areas))
        conversation.report(self._link.receive(self._timeout))  # It is empty.
        self._conversation = conversation
        return conversation

    def _news(self) -> bytes:
        """The lesson, if the player has not had it yet."""
        known, self._told = self._told is self._lesson, self._lesson
        if known or not self._lesson:
            return b""
        return parameter_frames(self._lesson.parameters, self._rng)

    def _hear(self) -> list[AgentStep]:
        assert self._conversation
        self._stepping = False
        report = self._conversation.report(self._link.receive(self._timeout))
        return self._scene.update(report, self._told.revision if self._told else None)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except EndedError as how:
            raise EnvError(f"{self._name} {how}.{self._last_words()}") from None
        except TimeoutError:
            raise EnvError(
                f"{self._name} has not answered for {self._timeout:g} s. If it is only slow, raise "
                f"env.kwargs.timeout_seconds.{self._last_words()}"
            ) from None

    def _last_words(self) -> str:
        return self._player.last_words() if self._player else ""


def _listen(base_port: int | None, editor: bool) -> PlayerServer:
    """The Editor calls a port that is set in its project. A build is told which to call."""
    first = base_port or _EDITOR_PORT * editor
    last = first if editor or not first else min(first + _PORTS_TRIED - 1, 65535)
    try:
        return PlayerServer(range(first, last + 1))
    except NoPortError:
        raise UsageError(
            f"The Editor's port, {first}, is taken. End the other actor or trainer that has it, or "
            "set env.kwargs.base_port and the project's Editor Port to another."
            if editor
            else f"No port from {first} to {last} is free. Set env.kwargs.base_port to another."
        ) from None
