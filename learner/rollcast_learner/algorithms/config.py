"""The part of the config's `algo` section that every algorithm has."""

from typing import Any, ClassVar, Self, get_args

from pydantic import model_validator

from rollcast_learner.config.schedule import Schedule
from rollcast_learner.config.section import Count, Fraction, Section


class AlgoConfig(Section):
    """The settings that every algorithm has. Each adds its own in a subclass."""

    image_defaults: ClassVar[dict[str, Any]] = {}
    """Defaults that replace the others when the observation has an image."""
    fixed: ClassVar[tuple[str, ...]] = ()
    """Keys that give the weights their meaning, and so cannot change when a run is resumed."""

    name: str
    unroll_length: Count = 64
    """Actions of one env in each unroll: the horizon of a value target."""
    batch_size: Count = 1024
    """Rows in each update. A multiple of `unroll_length`."""
    gamma: Fraction = 0.99
    """The discount."""
    lr: Schedule = Schedule(start=1e-3, end=0)
    """Adam's learning rate."""

    @property
    def batch_columns(self) -> int:
        return self.batch_size // self.unroll_length

    def for_images(self) -> Self:
        """The same settings, with `image_defaults` wherever the user gave none."""
        given = {key: getattr(self, key) for key in self.model_fields_set}
        return self.model_validate(self.image_defaults | given)

    @model_validator(mode="before")
    @classmethod
    def _read_switches(cls, values: Any) -> Any:
        """For a section that may be absent, `true` is its defaults and `false` is none."""
        if not isinstance(values, dict):
            return values
        switched: dict[str, Any] = {
            key: {} if values[key] else None
            for key, field in cls.model_fields.items()
            if isinstance(values.get(key), bool)
            and any(
                isinstance(k, type) and issubclass(k, Section) for k in get_args(field.annotation)
            )
        }
        return values | switched

    @model_validator(mode="after")
    def _check_batch(self) -> Self:
        if self.batch_size % self.unroll_length:
            fitting = max(1, round(self.batch_size / self.unroll_length)) * self.unroll_length
            raise ValueError(
                f"batch_size ({self.batch_size}) should be a multiple of unroll_length "
                f"({self.unroll_length}), such as {fitting}"
            )
        return self
