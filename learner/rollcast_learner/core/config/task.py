"""The keys that say what the actors play: the env, its agents' policies and its lessons."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from rollcast_common.data.limits import MAX_METRIC_NAME, MAX_POLICIES
from rollcast_common.envs.lessons import CurrentLesson, Lesson, check_parameter
from rollcast_common.envs.spec import DEFAULT_POLICY, EnvSpec, policy_of_type
from rollcast_common.envs.unity import is_unity
from rollcast_common.errors import UsageError, suggest
from rollcast_common.user_code.references import is_reference, split_entry
from rollcast_learner.core.config.arguments import with_variables
from rollcast_learner.core.config.curiosity import CuriosityConfig
from rollcast_learner.core.config.demonstrations import DemonstrationsConfig
from rollcast_learner.core.config.env import EnvConfig, EvalConfig
from rollcast_learner.core.config.section import (
    PLAIN,
    SWITCH,
    KeyGroup,
    LocalPath,
    NonNegative,
    PathOrUrl,
    Section,
    Text,
    as_list,
    as_plain_data,
)
from rollcast_learner.core.config.self_play import SelfPlayConfig, is_script

T = TypeVar("T")
Measure = Literal["reward", "progress"]
OneOrMany = Annotated[list[T], BeforeValidator(as_list)]
_NULL_IS_EMPTY = BeforeValidator(lambda value: {} if value is None else value)
Smoothing = Annotated[float, Field(ge=0, lt=1)]


def _check_name(name: str) -> str:
    if not name.isprintable() or len(name) > MAX_METRIC_NAME:
        raise ValueError(f"should be at most {MAX_METRIC_NAME} printable characters")
    return name


Name = Annotated[Text, AfterValidator(_check_name)]


class PolicyConfig(Section):
    """One of several policies."""

    agents: list[Text] = Field(default_factory=list)
    """Names or patterns, such as `red_*`, of the agents that it acts for. Default: its own name."""
    algo: dict[str, Any] = Field(default_factory=dict)
    """Keys that differ from the run's `algo`. Another algorithm starts from its own defaults."""
    model: dict[str, Any] = Field(default_factory=dict)
    """Keys that differ from the run's `model`."""
    curiosity: CuriosityConfig | None = None
    """Replaces the run's whole `curiosity` section."""
    demonstrations: DemonstrationsConfig | None = None
    """Replaces the run's whole `demonstrations` section."""
    reward_weight: NonNegative | None = None
    """Replaces the run's `reward_weight`."""
    frozen: bool = False
    """It acts, and is not trained. Without `init_from`, it acts at random."""
    init_from: PathOrUrl | None = None
    """Start from the weights in this run or checkpoint, and by default from their model."""
    init_policy: Text | None = None
    """Which policy to take from there. Default: the one of the same name, or the only one."""

    @field_validator("agents", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        """Takes one name for a list of them, and numbers for names."""
        return [str(name) if type(name) is int else name for name in as_list(value)]

    @field_validator("curiosity", "demonstrations", mode="before")
    @classmethod
    def _refuse_false(cls, value: Any) -> Any:
        if value is False:
            raise ValueError(
                "a policy cannot switch off what the run has. Give that only to the policies that "
                "need it, or null here to remove this policy's own"
            )
        return {} if value is True else value

    @field_validator("algo", "model", mode="before")
    @classmethod
    def _check_plain(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else as_plain_data(value or {})

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.init_policy and not self.init_from:
            raise ValueError("init_policy needs init_from")
        return self


class CurriculumConfig(Section):
    """Lessons that set env parameters. The last four keys take one value, or one per threshold."""

    parameters: Annotated[dict[Text, Any], PLAIN]
    """For each name, a list with a value for each lesson, or one value for all. A value is a
    constant, `{uniform: [low, high]}`, `{gaussian: [mean, deviation]}` or
    `{ranges: [[low, high], ...]}`."""
    thresholds: OneOrMany[float] = Field(default_factory=list)
    """What the measure must exceed to end each lesson but the last."""
    measure: OneOrMany[Measure] = Field(default=["reward"])
    """`reward`, the mean return of the lesson's latest episodes, or `progress`, from 0 to 1."""
    min_lesson_length: OneOrMany[Annotated[int, Field(ge=0)]] = Field(default=[100])
    """The episodes that a lesson lasts at least, and that `reward` is the mean of."""
    smoothing: OneOrMany[Smoothing] = Field(default=[0.0])
    """The weight that `reward`'s earlier value keeps, at each episode."""
    policy: OneOrMany[Text | None] = Field(default=[None])
    """Whose episodes count. Default: those of every policy that is trained."""

    @property
    def last_lesson(self) -> int:
        return len(self.thresholds)

    def values(self, lesson: int) -> dict[str, Any]:
        """Returns the env parameters that this lesson sets."""
        return {
            name: given[lesson] if isinstance(given, list) else given
            for name, given in self.parameters.items()
        }

    @model_validator(mode="after")
    def _check_lessons(self) -> Self:
        steps = self.last_lesson
        if not self.parameters:
            raise ValueError("parameters is empty, so its lessons would set nothing")
        for name, given in self.parameters.items():
            if isinstance(given, list) and len(given) != steps + 1:
                raise ValueError(
                    f"{steps} threshold(s) make {steps + 1} lesson(s), but {name} has "
                    f"{len(given)} value(s)"
                )
            for value in given if isinstance(given, list) else [given]:
                check_parameter(value)
        for key in ("measure", "min_lesson_length", "smoothing", "policy"):
            if not (count := len(getattr(self, key))) or count not in (1, steps):
                raise ValueError(f"{key} should have one value, or one for each threshold")
        for threshold, measure in zip(self.thresholds, itertools.cycle(self.measure)):
            if measure == "progress" and not 0 <= threshold <= 1:
                raise ValueError(f"progress runs from 0 to 1, so {threshold:g} is no threshold")
        return self


def for_lesson(values: list[T], lesson: int) -> T:
    """Returns a lesson's value of a setting that has one for each lesson, or one for all."""
    return values[lesson % len(values)]


_Policies = dict[Name, Annotated[PolicyConfig, _NULL_IS_EMPTY]]


class TaskConfig(KeyGroup):
    """What the actors play, and the user's code that they need for it."""

    env: EnvConfig = EnvConfig()
    policies: Annotated[_Policies, _NULL_IS_EMPTY] = Field(default={}, max_length=MAX_POLICIES)
    """Several policies, by name. Agents that match none share one called `default`."""
    policy_of: Text | None = None
    """`module:function`, from an agent's name to its policy's, or to None for the patterns."""
    self_play: Annotated[SelfPlayConfig | None, SWITCH] = None
    """Train against a pool of its own snapshots and other players: `true`, or its settings."""
    curricula: Annotated[dict[Name, CurriculumConfig], _NULL_IS_EMPTY] = Field(default={})
    """Curricula, by name. They advance side by side."""
    lesson: Annotated[int, Field(ge=0)] | None = None
    """The lesson that each curriculum starts from, or its last if it has fewer. Default: 0."""
    eval: EvalConfig = EvalConfig()
    ship: LocalPath | None = None
    """A folder of env code and files, for actors that were started with `--trust-learner`."""
    ship_also: list[Text] = Field(default_factory=list)
    """Paths or patterns in that folder to send even if they are private, hidden or git-ignored."""
    callbacks: list[Any] = Field(default_factory=list)
    """Your own `rollcast.Callback`s: `module:Class`, or a mapping from that to its arguments."""

    def env_spec(self) -> EnvSpec | None:
        """Returns the env to build in this process, with its policies and its variables' values."""
        spec = self.env.spec()
        return spec and with_variables(self.with_policies(spec))

    def with_policies(self, spec: EnvSpec) -> EnvSpec:
        """Returns `spec` with the rules that give each agent its policy."""
        patterns = self._patterns()
        if any(DEFAULT_POLICY in curriculum.policy for curriculum in self.curricula.values()):
            patterns.setdefault(DEFAULT_POLICY, [])  # Actors then check that it has agents too.
        return dataclasses.replace(
            spec,
            policies=patterns,
            policy_of=self.policy_of,
            self_play=bool(self.self_play),
            teams=self.self_play.teams if self.self_play else {},
            scripts={script: script for script in self.scripts},
        )

    @property
    def scripts(self) -> list[str]:
        """The user's functions that play as opponents."""
        return [*filter(is_script, self.self_play.fixed_players if self.self_play else ())]

    def policy_name(self, agent_type: str) -> str:
        return policy_of_type(self._patterns(), agent_type)

    def is_frozen(self, policy: str) -> bool:
        return policy in self.policies and self.policies[policy].frozen

    def refuse_frozen_config(self) -> None:
        """Raises if the config alone shows that no agent can get a policy that is trained."""
        # In Unity, an agent that no pattern matches gets the policy of its behaviour.
        has_default = DEFAULT_POLICY in self.policies and not is_unity(self.env.id or "")
        matches_all = any("*" in policy.agents for policy in self.policies.values())
        if has_default or (matches_all and not self.policy_of):
            self.refuse_if_all_frozen(self.policies)

    def refuse_if_all_frozen(self, in_use: Iterable[str]) -> None:
        """Raises if all the policies in use are frozen, since the run would never take a step."""
        names = sorted(set(in_use))
        if all(map(self.is_frozen, names)):
            raise UsageError(
                f"Every agent has a frozen policy ({', '.join(names)}), so there is nothing to "
                "train. Remove `frozen: true` from one, or use `rollcast eval` to only play."
            )

    def lessons_at(self, lesson: int | None) -> dict[str, int]:
        """Returns `lesson` for each curriculum, or its last one if it has fewer or for None."""
        last = {name: curriculum.last_lesson for name, curriculum in self.curricula.items()}
        return last if lesson is None else {name: min(lesson, n) for name, n in last.items()}

    def parameters_of(self, lessons: dict[str, int]) -> dict[str, Any]:
        """Returns the env parameters that these lessons set, one lesson for each curriculum."""
        values = (self.curricula[name].values(lesson) for name, lesson in lessons.items())
        return {name: value for each in values for name, value in each.items()}

    def fixed_lesson(self, lesson: int | None = None) -> Lesson | None:
        """Returns a lesson to play outside training: by default the last, which is the task."""
        return Lesson(0, self.parameters_of(self.lessons_at(lesson))) if self.curricula else None

    def fixed_curriculum(self, lesson: int | None) -> CurrentLesson | None:
        return CurrentLesson(self.fixed_lesson(lesson)) if self.curricula else None

    def _patterns(self) -> dict[str, list[str]]:
        return {name: policy.agents or [name] for name, policy in self.policies.items()}

    @field_validator("self_play")
    @classmethod
    def _check_self_play(cls, self_play: Any, info: ValidationInfo) -> Any:
        if self_play and any(policy.frozen for policy in info.data.get("policies", {}).values()):
            raise ValueError(
                "every team takes its turn to learn, so no policy can be frozen; list a fixed "
                "player under self_play.opponents instead"
            )
        return self_play

    @field_validator("policy_of")
    @classmethod
    def _check_function(cls, reference: str | None) -> str | None:
        if reference is not None and not is_reference(reference):
            raise ValueError("should be package.module:function or path/to/file.py:function")
        return reference

    @field_validator("curricula")
    @classmethod
    def _check_curricula(cls, curricula: dict[str, CurriculumConfig], info: ValidationInfo) -> Any:
        known = [*info.data.get("policies", {}), DEFAULT_POLICY]
        owners: dict[str, str] = {}
        for name, curriculum in curricula.items():
            for policy in curriculum.policy if "policies" in info.data else ():
                if policy and policy not in known:
                    hint = suggest(policy, known) or f" There are {', '.join(known)}."
                    raise ValueError(f"{name} names the policy {policy!r}, which is unknown.{hint}")
            for parameter in curriculum.parameters:
                if (owner := owners.setdefault(parameter, name)) != name:
                    raise ValueError(f"both {owner} and {name} set {parameter}")
        return curricula

    @field_validator("lesson")
    @classmethod
    def _check_lesson(cls, lesson: int | None, info: ValidationInfo) -> int | None:
        if lesson is not None and info.data.get("curricula") == {}:
            raise ValueError("needs a curriculum, and there is none under curricula")
        return lesson

    @field_validator("callbacks")
    @classmethod
    def _check_callbacks(cls, entries: list[Any]) -> Any:
        for entry in entries:
            split_entry(entry)
        return as_plain_data(entries)
