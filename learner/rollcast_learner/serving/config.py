"""The keys that say how actors reach the learner, and how they collect."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from rollcast_common.data.limits import MAX_SLOTS
from rollcast_common.envs.spec import DEFAULT_ENVS
from rollcast_learner.core.config.section import (
    Count,
    KeyGroup,
    LocalPath,
    Port,
    Positive,
    Section,
    Text,
    is_auto,
)
from rollcast_learner.core.config.task import TaskConfig


class FlowConfig(Section):
    """Bounds on how far the actors may run ahead of the learner."""

    max_lag: Annotated[int, Field(ge=0)] | None = None
    """The most updates between collecting a step and training on it, for which the learner waits
    for slow actors. At 0, the two take turns. Default, or `auto`: it follows the fleet, and nobody
    is waited for."""
    max_queue_bytes: Count = 2 << 30
    """The most experience that is being collected or waits to be trained on."""
    credit_seconds: Positive = 5.0
    """The least time after which an actor that sends no unroll is taken to be silent."""
    overlap: bool = False
    """With `sync`: collect the next round during each update, which is faster, at a lag of 1."""

    @field_validator("max_lag", mode="before")
    @classmethod
    def _read_auto(cls, value: Any) -> Any:
        return None if is_auto(value) else value


class WireConfig(Section):
    """What actors are told about their messages."""

    envs_per_message: Annotated[int, Field(ge=1, le=MAX_SLOTS)] | None = None
    """The envs in each group. Default: all of an actor's, or half of them under central inference
    until the fleet is large."""
    compress: bool | None = None
    """Whether images travel under LZ4. Default: for actors on other machines."""


class TlsConfig(Section):
    """PEM files. Only their paths are kept with the run."""

    cert: LocalPath | None = None
    """The learner's certificate, with its chain."""
    key: LocalPath | None = None
    """Its private key."""
    ca: LocalPath | None = None
    """For mutual TLS: only actors with a certificate from this authority get in."""

    @model_validator(mode="after")
    def _check_pair(self) -> Self:
        if (self.cert or self.key or self.ca) and not (self.cert and self.key):
            raise ValueError("needs both cert and key (--tls-cert and --tls-key)")
        return self


class NetworkConfig(KeyGroup):
    """Where the learner listens, and how actors find it."""

    tls: TlsConfig = TlsConfig()
    host: Text = "127.0.0.1"
    """The address to listen on. Off loopback, actors need the token."""
    port: Port | None = None
    """For actors; 0 is any free port. Default: 50051 for `learner`, any for `rollcast train`."""
    advertise: Text | None = None
    """The `host` or `host:port` to publish in the run directory. Default: where it listens."""


class CollectionConfig(KeyGroup):
    """How many actors and envs collect, and how far they may run ahead."""

    flow: FlowConfig = FlowConfig()
    envs: Annotated[int, Field(ge=1, le=MAX_SLOTS)] | None = None
    """Envs for each actor. Default: each chooses by the cost of a step, or 16 with `sync`."""
    actors: Count | None = None
    """Training actors to start, or to wait for with `sync`. Default: as cores and batch allow."""
    inference: Literal["auto", "central", "local"] = "auto"
    """Where the policy runs: `central` on the learner, `local` on the actors, or `auto`."""
    sync: bool = False
    """Collect and train in lockstep, so that a seed gives the same weights. It needs `actors`."""

    @property
    def envs_per_actor(self) -> int:
        """The number of envs of an actor that does not choose its own."""
        return self.envs or DEFAULT_ENVS

    @property
    def needs_actors(self) -> bool:
        """False if the run learns from demonstrations alone."""
        return True

    @property
    def needed_actors(self) -> int:
        """The fewest actors with which training can go on."""
        return self.actors or 1 if self.sync else int(self.needs_actors)


class FleetConfig(TaskConfig, CollectionConfig):
    """All that actors are told when they join, and which of them are let in."""

    wire: WireConfig = WireConfig()
    mixed_envs: bool = False
    """Train on actors with another env, or other code for it, too. Their returns are kept apart."""
