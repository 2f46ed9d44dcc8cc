"""Makes sure that each actor plays the run's env, and sets apart those that are allowed not to."""

import dataclasses
import logging
from collections import deque

from rollcast_common.data.steps import Episodes
from rollcast_common.envs.code import EnvCode, code_on_disk, same_env_name
from rollcast_common.envs.policy_mapping import DEFAULT_POLICY
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.envs.unity import is_unity
from rollcast_common.errors import UsageError, printable
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.stats import FleetStats, TrainingStats
from rollcast_learner.serving.actors.registry import ActorRegistry, Applicant, Member
from rollcast_learner.serving.policy import EpisodesEnded

log = logging.getLogger("rollcast")

_TO_MIX = "To train on both, give the learner --set mixed_envs=true."


class EnvCheck:
    """Names are compared when an actor says Hello, and files when it has built its envs."""

    def __init__(
        self, config: Config, stats: FleetStats, training: TrainingStats, roster: ActorRegistry
    ) -> None:
        self._config = config
        self._stats = stats
        self._training = training
        self._roster = roster
        self._source = ""
        """Whose code `stats.env_code` describes."""
        self._steps_then = 0
        self._agreed = False
        """Whether the learner's ranks have settled on that code."""
        self._checked: set[int] = set()
        self._apart: dict[int, str] = {}
        """The name under which an actor's returns are reported, if they are not the run's."""
        self._unfit_to_evaluate: deque[str] = deque(maxlen=1024)

    def screen(self, applicant: Applicant, env: EnvSpec | None) -> Applicant:
        """Refuses an actor that names another env. If the run allows it, it does not evaluate."""
        own = applicant.own_env
        other = bool(env and own and not same_env_name(own, env.id))
        # The same file under another name shows itself by its checksum, which comes later.
        if env and other and not self._config.mixed_envs and not _may_be_copy(own, env.id):
            raise _other_env(own, env.id)
        if (other and self._config.mixed_envs) or applicant.name in self._unfit_to_evaluate:
            return dataclasses.replace(applicant, can_evaluate=False)
        return applicant

    def as_named_by(self, applicant: Applicant, env: EnvSpec) -> EnvSpec:
        """An actor takes the run's `env` section only if that has the id that it was given."""
        own = applicant.own_env
        if not own or is_unity(own) or (self._config.mixed_envs and not same_env_name(own, env.id)):
            return env
        return dataclasses.replace(env, id=own)

    def check(self, member: Member, env: str, code: EnvCode) -> None:
        """Raises `UsageError` unless the actor has the code of `env`, or the run allows another."""
        if member.number in self._apart:
            return
        own = member.applicant.own_env or member.env.id
        ours, whose = self._reference(member, env)
        files = ", ".join(ours.differences(code, own)[:5])
        is_copy = _may_be_copy(own, env) and code.main and code.main == ours.main
        if not (same_env_name(own, env) or (is_copy and not self._config.mixed_envs)):
            self._set_apart(member, own, _other_env(own, env))
        elif files:
            refusal = UsageError(
                f"Its copy of {printable(files, 500)} differs from {whose}, so it would train on "
                "another task. Give it the same file and start it again, or send the files with "
                f"--ship. If the change is meant, stop the run and --resume it. {_TO_MIX}"
            )
            checksum = code.main if code.main != ours.main else min(code.files - ours.files)[1]
            self._set_apart(member, f"{own}@{printable(checksum, 8)}", refusal)
        elif code:
            if ours is not self._stats.env_code:
                self._source, self._steps_then = f"that of {member}", self._training.steps
                self._checked.clear()
                self._stats.env_code = code
            self._checked.add(member.number)

    def agree_on(self, code: EnvCode, rank: int) -> None:
        """Holds this rank's actors to the code of the first rank that had a batch."""
        if self._stats.env_code.differences(code, ""):
            for member in self._roster:
                if member.number in self._checked:  # It is checked again when it comes back.
                    member.outbox.goodbye(False, f"the actors of rank {rank} have other env code")
        self._stats.env_code, self._agreed = code, True
        self._source = f"that of rank {rank}'s actors"

    def sort(self, ended: EpisodesEnded) -> EpisodesEnded:
        """Turns another task's episodes into a metric, so that they are not the run's score."""
        if (task := self._apart.get(ended.actor)) is None:
            return ended
        name = f"return/{task}" + f"/{ended.policy}" * (ended.policy != DEFAULT_POLICY)
        return ended._replace(episodes=Episodes([], [], metrics={name: ended.episodes.returns}))

    def _reference(self, member: Member, env: str) -> tuple[EnvCode, str]:
        """The code to compare with. Code that nobody runs and nothing was trained on is none."""
        in_use = any(other.number in self._checked for other in self._roster)
        if self._source and (in_use or self._agreed or self._training.steps > self._steps_then):
            return self._stats.env_code, self._source
        shipped = self._config.ship and not member.applicant.own_env
        known = self._config.env.id and not shipped
        return code_on_disk(env) if known else EnvCode(), "the learner's"

    def _set_apart(self, member: Member, task: str, refusal: UsageError) -> None:
        if not self._config.mixed_envs:
            raise refusal
        # A metric's name is cut at its end, where the names of two files would differ.
        self._apart[member.number] = task = task[-60:]
        log.info("%s plays another task, whose returns are the metric return/%s.", member, task)
        if member.evaluates:
            self._unfit_to_evaluate.append(member.applicant.name)
            member.outbox.goodbye(False, "only an actor with the run's own env may evaluate")


def _may_be_copy(own: str, env: str) -> bool:
    return not is_unity(own) and own.rpartition(":")[2] == env.rpartition(":")[2]


def _other_env(own: str, env: str) -> UsageError:
    return UsageError(
        f"Its env is {own}, and the run's is {env}. Give the actor the run's --env, or none. "
        f"{_TO_MIX}"
    )
