"""Makes sure that each actor plays the run's env, unless `mixed_envs` allows another."""

import dataclasses
from collections import deque

from rollcast_common.envs.code import EnvCode, code_on_disk, may_be_copy, same_env_name
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError, printable
from rollcast_common.logs import log
from rollcast_learner.core.stats import RunStats
from rollcast_learner.serving.actors.registry import ActorRegistry
from rollcast_learner.serving.config import FleetConfig
from rollcast_learner.serving.groups.actor import ConnectedActor, Hello

_HOW_TO_MIX = "To train on both, give the learner --set mixed_envs=true."


class EnvCheck:
    """Compares names when an actor says Hello, and checksums when it has built its envs."""

    def __init__(self, config: FleetConfig, actors: ActorRegistry, stats: RunStats) -> None:
        self._config = config
        self._actors = actors
        self._stats = stats.fleet
        self._training = stats.training
        self._source = ""
        """Says whose code `stats.env_code` is, for messages."""
        self._steps_at_adoption = 0
        self._ranks_agreed = False
        self._matching: set[int] = set()
        """The numbers of the actors that were found to have that code."""
        self._unfit_to_evaluate: deque[str] = deque(maxlen=1024)

    def check_name(self, hello: Hello, env: EnvSpec | None) -> Hello:
        """Refuses an actor that names another env or, under `mixed_envs`, lets it only train."""
        own = hello.own_env
        other = bool(env and own and not same_env_name(own, env.id))
        # It may be the same file under another name. Its checksum, which comes later, will tell.
        if env and other and not self._config.mixed_envs and not may_be_copy(own, env.id):
            raise _other_env(own, env.id)
        if (other and self._config.mixed_envs) or hello.name in self._unfit_to_evaluate:
            return dataclasses.replace(hello, can_evaluate=False)
        return hello

    def check_code(self, actor: ConnectedActor, env: str, code: EnvCode) -> None:
        """Raises `UsageError` unless the actor has the code of `env`, or the run allows another."""
        if actor.other_task:
            return
        own = actor.hello.own_env or actor.env.id
        ours, whose = self._reference(actor, env)
        files = ", ".join(ours.differences(code, own)[:5])
        is_copy = may_be_copy(own, env) and code.main and code.main == ours.main
        if not (same_env_name(own, env) or (is_copy and not self._config.mixed_envs)):
            self._set_apart(actor, own, _other_env(own, env))
        elif files:
            refusal = UsageError(
                f"Its copy of {printable(files, 500)} differs from {whose}, so it would train on "
                "another task. Give it the same file and start it again, or send the files with "
                f"--ship. If the change is meant, stop the run and --resume it. {_HOW_TO_MIX}"
            )
            checksum = code.main if code.main != ours.main else min(code.files - ours.files)[1]
            self._set_apart(actor, f"{own}@{printable(checksum, 8)}", refusal)
        elif code:
            if ours is not self._stats.env_code:
                self._source, self._steps_at_adoption = f"that of {actor}", self._training.steps
                self._matching.clear()
                self._stats.env_code = code
            self._matching.add(actor.number)

    def adopt(self, code: EnvCode, rank: int) -> None:
        """Takes another rank's code as the run's, and disconnects the actors that differ."""
        if self._stats.env_code.differences(code, ""):
            for actor in self._actors:
                if actor.number in self._matching:  # It is checked again when it comes back.
                    actor.outbox.goodbye(False, f"the actors of rank {rank} have other env code")
        self._stats.env_code, self._ranks_agreed = code, True
        self._source = f"that of rank {rank}'s actors"

    def _reference(self, actor: ConnectedActor, env: str) -> tuple[EnvCode, str]:
        """Returns the code to compare with, and whose it is.

        An earlier actor's code counts only if somebody still runs it, or if it was trained on.
        """
        in_use = any(other.number in self._matching for other in self._actors)
        trained_on = self._ranks_agreed or self._training.steps > self._steps_at_adoption
        if self._source and (in_use or trained_on):
            return self._stats.env_code, self._source
        shipped = self._config.ship and not actor.hello.own_env
        known = self._config.env.id and not shipped
        return code_on_disk(env) if known else EnvCode(), "the learner's"

    def _set_apart(self, actor: ConnectedActor, task: str, refusal: UsageError) -> None:
        if not self._config.mixed_envs:
            raise refusal
        # A metric's name is cut at its end, where the names of two files would differ.
        actor.other_task = task = task[-60:]
        log.info("%s plays another task, whose returns are the metric return/%s.", actor, task)
        if actor.evaluates:
            self._unfit_to_evaluate.append(actor.hello.name)
            actor.outbox.goodbye(False, "only an actor with the run's own env may evaluate")


def _other_env(own: str, env: str) -> UsageError:
    return UsageError(
        f"Its env is {own}, and the run's is {env}. Give the actor the run's --env, or none. "
        f"{_HOW_TO_MIX}"
    )
