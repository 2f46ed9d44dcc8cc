"""What an actor is told when it is started."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ActorOptions:
    learner: str
    env: str | None = None
    envs: int | None = None
    threads: int = 1
    token: str | None = None
    trust_learner: bool = False
    log_level: str = "INFO"
