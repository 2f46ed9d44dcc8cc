"""The keys that say what is trained, on which hardware, and for how long."""

import dataclasses
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from rollcast_common.data.spaces import LeafKind, Spaces
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError
from rollcast_common.user_code.references import is_reference
from rollcast_learner.algorithms import find_algorithm
from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.core.config.curiosity import CuriosityConfig
from rollcast_learner.core.config.demonstrations import DemonstrationsConfig
from rollcast_learner.core.config.section import (
    SWITCH,
    Count,
    KeyGroup,
    NonNegative,
    PathOrUrl,
    Positive,
    Text,
)
from rollcast_learner.core.config.task import PolicyConfig, TaskConfig
from rollcast_learner.core.stats import TrainingStats
from rollcast_learner.cuda.config import CudaConfig
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.defaults import RULES, fitted_defaults
from rollcast_learner.models.preprocessing import find_images
from rollcast_learner.serving.config import CollectionConfig

DEFAULT_ALGORITHM = "ppo"


class LimitsConfig(KeyGroup):
    """When the run stops."""

    steps: Count | None = None
    """Stop after this many steps. Default: a million, unless `updates` or `max_seconds` is set."""
    updates: Count | None = None
    """Stop after this many updates."""
    max_seconds: Positive | None = None
    """Stop after this long. Like the other limits, it counts across resumes."""
    stop_at: float | None = None
    """Stop at this mean return: of an evaluation if that is on, else of the last 100 episodes.
    In self-play it is a rating or, up to 1, a win rate against the anchor."""

    def shares(self, stats: TrainingStats) -> dict[str, float]:
        """Returns, by its key, how much of each limit has been used up."""
        done = {"steps": stats.steps, "updates": stats.updates, "max_seconds": stats.seconds}
        return {key: count / limit for key, count in done.items() if (limit := getattr(self, key))}

    def progress(self, stats: TrainingStats) -> float:
        """Returns the share of the run that is done, by whichever limit is nearest."""
        return min(1.0, max(self.shares(stats).values()))


class TrainerConfig(CollectionConfig, LimitsConfig):
    """All that the training of one policy depends on."""

    defaults: Literal[1, 2] = 2
    """The edition of the defaults for `algo` and `model`. 1 is that of release 0.1.0. A run keeps
    the edition with which it began."""
    algo: SerializeAsAny[AlgoConfig] = Field(default=DEFAULT_ALGORITHM)  # type: ignore[assignment]
    model: ModelConfig = ModelConfig()
    curiosity: Annotated[CuriosityConfig | None, SWITCH] = None
    """Pay a bonus for what is new to the whole fleet: `rnd`, `icm`, or its settings."""
    demonstrations: Annotated[DemonstrationsConfig | None, SWITCH] = None
    """Learn from recorded episodes too: their path, or these settings."""
    reward_weight: NonNegative = 1.0
    """The weight of the env's rewards beside any bonuses. At 0, only those are left."""
    cuda: CudaConfig = CudaConfig()
    cpu_graphs: bool = True
    """On a CPU, replay a small built-in model's updates in ONNX Runtime, where that is faster."""
    seed: Annotated[int, Field(ge=0, lt=1 << 63)] | None = None
    """The seed of the weights and the envs. Default: drawn, and recorded in the run's config."""
    auto_size: bool = True
    """Let the sizes in `algo` that you leave unset, or set to `auto`, follow the fleet. If false,
    they keep their defaults."""
    device: Text = "auto"
    """`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one."""
    threads: Count | None = None
    """The learner's threads for torch. Default: one for a small model, else the cores left free."""
    actor_threads: Count | None = None
    """Threads of each actor that `rollcast train` starts. Default: a share of the cores."""

    @property
    def envs_per_actor(self) -> int:
        return super().envs_per_actor if self.sync else self.envs or self.algo.envs_per_actor

    @property
    def open_keys(self) -> frozenset[str]:
        """The keys of `algo` that follow the fleet while the run goes on."""
        return self.algo.open_keys if self.auto_size and not self.sync else frozenset()

    @property
    def open_replay_keys(self) -> frozenset[str]:
        """The keys of `algo.replay` that the run chooses."""
        keys = replay.open_keys if (replay := self.algo.replay_settings) else frozenset()
        return keys if self.auto_size and not self.sync else keys & {"capacity"}

    @property
    def fitted_model_keys(self) -> set[str]:
        """The keys of `model` that the user has left out, and that follow from the spaces."""
        fits = self.defaults > 1 and self.algo.fits_model
        return RULES.keys() - self.model.model_fields_set if fits else set()

    def for_spaces(self, spaces: Spaces) -> Self:
        """Returns these settings with the defaults that suit the spaces."""
        spaces = spaces.without_critic()
        algo, model, images = self.algo, self.model, find_images(spaces, self.model)
        if any(image.large for image in images):
            algo = algo.with_defaults(algo.image_defaults)
        elif images and self.defaults > 1:
            algo = algo.with_defaults(algo.small_image_defaults)
        if self.defaults > 1 and all(leaf.kind is LeafKind.BOX for leaf in spaces.action):
            algo = algo.with_defaults(algo.continuous_defaults)
        if self.fitted_model_keys:
            model = model.with_defaults(fitted_defaults(spaces, model))
        return self.model_copy(update={"algo": algo, "model": model})

    @field_validator("algo", mode="before")
    @classmethod
    def _choose_algorithm(cls, value: Any) -> Any:
        value = {"name": value} if isinstance(value, str) else value
        if not isinstance(value, dict):
            return value
        name = algorithm_name(value)
        try:
            kind = find_algorithm(name)
        except UsageError as error:
            raise ValueError(error) from None
        return kind.Config.model_validate({**value, "name": name})

    @field_validator("algo")
    @classmethod
    def _apply_edition(cls, algo: AlgoConfig, info: ValidationInfo) -> AlgoConfig:
        if info.data.get("defaults") != 1:
            return algo
        if replay := algo.replay_settings:
            algo = algo.model_copy(update={"replay": replay.with_defaults({"save": False})})
        return algo.with_defaults(algo.first_defaults)

    @field_validator("model", mode="before")
    @classmethod
    def _feed_default_core(cls, model: Any, info: ValidationInfo) -> Any:
        """`feed_action_reward` is checked before the algorithm's own core would be filled in."""
        core = (algo := info.data.get("algo")) and algo.model_defaults.get("recurrent")
        fed = isinstance(model, dict) and model.get("feed_action_reward")
        return {"recurrent": core} | model if core and fed else model

    @field_validator("model")
    @classmethod
    def _apply_model_defaults(cls, model: ModelConfig, info: ValidationInfo) -> ModelConfig:
        algo = info.data.get("algo")
        if not algo or (algo.first_defaults and info.data.get("defaults") == 1):
            return model
        # A whole network of the user's own brings its own memory.
        return model.with_defaults(
            algo.model_defaults | ({"recurrent": None} if model.custom else {})
        )

    @field_validator("device")
    @classmethod
    def _check_device(cls, device: str) -> str:
        kind, colon, index = device.lower().partition(":")
        if not (kind == "cuda" and index.isdecimal() if colon else kind in ("auto", "cpu", "cuda")):
            raise ValueError("should be auto, cpu, cuda or cuda:N")
        return device.lower()


class PoliciesConfig(TaskConfig, TrainerConfig):
    """The settings of all of a run's policies. `algo` and `model` hold what they share."""

    init_from: PathOrUrl | None = None
    """Start from the weights of this run or checkpoint, and by default from its model and env. It
    may also be a `.zip` of Stable-Baselines3."""

    @property
    def needs_actors(self) -> bool:
        named = map(self.for_policy, self.policies)
        return not (self.algo.offline and all(own.algo.offline for own in named))

    def for_spaces(self, spaces: Spaces) -> Self:
        algo = self.algo
        if self.self_play and self.defaults > 1:
            algo = algo.with_defaults(algo.self_play_defaults)
        return TrainerConfig.for_spaces(self.model_copy(update={"algo": algo}), spaces)

    def with_policies(self, spec: EnvSpec) -> EnvSpec:
        """Also says what the actors add to the observations for each policy's critic."""
        inputs: dict[str, dict[str, int]] = {}
        for name in ("", *self.policies):
            own = self.for_policy(name)
            inputs[name] = {"state": 1} if "state" in own.model.critic_only else {}
            if own.algo.critic_team_size is not None:
                inputs[name]["team"] = own.algo.critic_team_size
        wanted = inputs if any(inputs.values()) else {}
        return dataclasses.replace(super().with_policies(spec), critic_inputs=wanted)

    def for_policy(self, name: str) -> Self:
        """Returns the settings of one policy, with its own `algo` and `model`."""
        if name not in self.policies:
            return self
        sections = policy_sections(self.algo, self.model, self.policies[name])
        own = TrainerConfig.model_validate(sections | {"defaults": self.defaults})
        keys, policy = ("curiosity", "demonstrations", "reward_weight"), self.policies[name]
        given = {key: value for key in keys if (value := getattr(policy, key)) is not None}
        return self.model_copy(update={"algo": own.algo, "model": own.model, **given})


def policy_sections(algo: AlgoConfig, model: ModelConfig, policy: PolicyConfig) -> dict[str, Any]:
    """Returns a policy's `algo` and `model` keys, over those given for the whole run."""
    common = algo.model_dump(exclude_unset=True) | {"name": algo.name}
    same = algorithm_name(common | policy.algo) == algo.name
    own = (common if same else {}) | policy.algo
    if (
        same
        and isinstance(shared := common.get("replay"), dict)
        and isinstance(own["replay"], dict)
    ):
        own["replay"] = shared | own["replay"]
    return {
        "algo": own,
        "model": model.model_dump(exclude_unset=True) | policy.model,
    }


def algorithm_name(section: dict[str, Any]) -> str:
    name = str(section.get("name") or DEFAULT_ALGORITHM).strip()
    return name if is_reference(name) else name.lower()
