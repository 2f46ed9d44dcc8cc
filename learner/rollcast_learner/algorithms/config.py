"""The parts of the config's `algo` section that several algorithms share."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self, get_args

from pydantic import Field, field_validator, model_validator

from rollcast_common.envs.spec import DEFAULT_ENVS
from rollcast_common.user_code.references import split_entry
from rollcast_learner.buffers.replay_config import ReplayConfig
from rollcast_learner.core.config.section import (
    Count,
    Fraction,
    Positive,
    Section,
    as_list,
    as_plain_data,
    is_auto,
)
from rollcast_learner.core.schedule import Schedule


class AlgoConfig(Section):
    """The settings that every algorithm has. Each adds its own in a subclass."""

    image_defaults: ClassVar[dict[str, Any]] = {}
    """Defaults that replace the others when the observation has an image of 36×36 or more."""
    small_image_defaults: ClassVar[dict[str, Any]] = {}
    """Defaults that replace the others when it has only smaller images."""
    continuous_defaults: ClassVar[dict[str, Any]] = {}
    """Defaults that replace the others when all actions are continuous."""
    model_defaults: ClassVar[dict[str, Any]] = {}
    """This algorithm's defaults for the `model` section."""
    fits_model: ClassVar[bool] = False
    """True if the `model` section also takes the defaults that follow from the spaces."""
    first_defaults: ClassVar[dict[str, Any]] = {}
    """The defaults of release 0.1.0, where they differ. `defaults: 1` takes these, and leaves out
    `small_image_defaults`, `continuous_defaults`, `model_defaults` and `fits_model`."""
    envs_per_actor: ClassVar[int] = DEFAULT_ENVS
    """With fewer, an actor runs more only if that makes a slow env faster. Few envs see more whole
    episodes in as many steps."""
    offline: ClassVar[bool] = False
    """True if its batches come from `demonstrations`, of which it has a share `held_out`."""
    fixed_keys: ClassVar[tuple[str, ...]] = ()
    """Keys that give the weights their meaning, and so cannot change when a run is resumed."""
    sized_keys: ClassVar[tuple[str, ...]] = ()
    """Keys that follow the fleet, unless the user gives them a value other than `auto`."""

    name: str
    unroll_length: Count = 64
    """Actions of one env in each unroll. Without replay, that is the horizon of a value target."""
    batch_size: Count = 1024
    """Rows in each update. A multiple of `unroll_length`."""
    gamma: Fraction = 0.99
    """The discount."""
    lr: Schedule = Schedule(start=1e-3, end=0)
    """The learning rate."""
    transforms: list[Any] = Field(default_factory=list)
    """Your own `rollcast.BatchTransform`s: `module:Class`, or a mapping from that to arguments."""

    @property
    def batch_columns(self) -> int:
        return self.batch_size // self.unroll_length

    @property
    def transform_names(self) -> list[str]:
        return [split_entry(entry)[0] for entry in self.transforms]

    @property
    def replay_settings(self) -> ReplayConfig | None:
        """The section `replay`, if this algorithm has one and it is turned on."""
        replay = getattr(self, "replay", None)
        return replay if isinstance(replay, ReplayConfig) else None

    @property
    def self_play_defaults(self) -> dict[str, Any]:
        return {}

    @property
    def can_follow_fleet(self) -> bool:
        return bool(self.sized_keys)

    @property
    def adapts_gamma(self) -> bool:
        """True if the run chooses the discount as it goes. `gamma` is then the highest."""
        return False

    @property
    def open_keys(self) -> frozenset[str]:
        """The `sized_keys` that the user has left for the run to choose."""
        return frozenset(self.sized_keys if self.can_follow_fleet else ()) - self.model_fields_set

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """As for any section, but a default that a user's subclass has changed stays."""
        kind = type(self)
        built_in: Any = next(each for each in kind.mro() if "first_defaults" in vars(each))
        usual = built_in.model_fields
        changed = self.first_defaults | self.small_image_defaults | self.continuous_defaults
        keys = changed.keys() & usual.keys()
        own = {key for key in keys if kind.model_fields[key].default != usual[key].default}
        return super().with_defaults({k: value for k, value in defaults.items() if k not in own})

    @property
    def unsettled_keys(self) -> set[str]:
        """The keys that the user has left out, and whose defaults depend on the spaces."""
        by_spaces = self.image_defaults | self.small_image_defaults | self.continuous_defaults
        return (by_spaces | self.self_play_defaults).keys() - self.model_fields_set

    @property
    def critic_team_size(self) -> int | None:
        """How many members of a team the critic sees: 0 for all, and None if it sees no team."""
        return None

    @field_validator("transforms", mode="before")
    @classmethod
    def _check_transforms(cls, value: Any) -> Any:
        """Accepts a single entry without a list around it, and None for no entry."""
        entries = as_plain_data(as_list(value or []))
        for entry in entries:
            split_entry(entry)
        return entries

    @model_validator(mode="before")
    @classmethod
    def _read_switches(cls, values: Any) -> Any:
        """Reads `true` as an optional section's defaults, and `false` as its absence.

        A size that is `auto` counts as not given.
        """
        if not isinstance(values, dict):
            return values
        switched: dict[str, Any] = {
            key: {} if values[key] else None
            for key, field in cls.model_fields.items()
            if isinstance(values.get(key), bool)
            and any(
                isinstance(kind, type) and issubclass(kind, Section)
                for kind in get_args(field.annotation) or [values[key] and field.annotation]
            )
        }
        left_open = {key for key in cls.sized_keys if is_auto(values.get(key))}
        return {key: value for key, value in (values | switched).items() if key not in left_open}

    @model_validator(mode="after")
    def _check_batch(self) -> Self:
        if self.batch_size % self.unroll_length:
            fitting = max(1, round(self.batch_size / self.unroll_length)) * self.unroll_length
            # `__setattr__` is frozen, and would count the value as given by the user.
            if "batch_size" in self.open_keys:
                self.__dict__["batch_size"] = fitting
                return self
            shorter = range(self.unroll_length, self.unroll_length // 8 - 1, -1)
            length = next((n for n in shorter if n and not self.batch_size % n), None)
            if length and "unroll_length" in self.open_keys:
                self.__dict__["unroll_length"] = length
                return self
            raise ValueError(
                f"batch_size ({self.batch_size}) should be a multiple of unroll_length "
                f"({self.unroll_length}), such as {fitting}"
            )
        return self


class BootstrappingConfig(AlgoConfig):
    """The base for algorithms with a `TargetNetwork` and a `RewardScale`."""

    fixed_keys: ClassVar[tuple[str, ...]] = ("normalize_rewards",)

    max_grad_norm: Positive | None = 10.0
    """Longer gradients are scaled down to this."""
    normalize_rewards: bool = True
    """Learn in units of the rewards' running size, so that their scale does not matter."""
