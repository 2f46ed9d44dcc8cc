"""The options with which an actor is started."""

import uuid
from dataclasses import dataclass, field
from pathlib import Path

from rollcast_common.process import retries


@dataclass(frozen=True)
class ActorOptions:
    learner: str
    """`host:port`, or a run directory in which to find the address."""
    env: str | None = None
    envs: int | None = None
    threads: int = 1
    token: str | None = None
    trust_learner: bool = False
    tls: bool = False
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_name: str | None = None
    cache_dir: Path | None = None
    give_up_seconds: float = retries.GIVE_UP_SECONDS
    hang_seconds: float = retries.HANG_SECONDS
    restarts: int = retries.RESTARTS
    log_level: str = "INFO"
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)
    """It lasts through the actor's restarts, so that its envs get their indices back."""

    @property
    def shares_terminal(self) -> bool:
        """True if the learner prints to the same terminal, and so reports failures there."""
        return self.log_level != "INFO"
