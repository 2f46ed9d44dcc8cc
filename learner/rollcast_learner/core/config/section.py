"""The base of every section of the config, and the kinds of value that many have."""

import json
import re
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    field_validator,
)

from rollcast_common.process.quantities import read_count, read_seconds

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Port = Annotated[int, Field(ge=0, le=65535)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
LocalPath = Annotated[Path, AfterValidator(Path.expanduser)]
PathOrUrl = Annotated[
    str, Field(min_length=1), BeforeValidator(lambda p: str(p) if isinstance(p, PurePath) else p)
]


class Section(BaseModel):
    """Settings that are checked when they are made, and never change.

    The string under each field is its entry in docs/settings.md.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        validate_default=True,
        protected_namespaces=(),  # pydantic 2.9 would refuse the name `model_defaults`.
    )
    is_one_value: ClassVar[bool] = False
    """True if a config that gives any of its keys replaces the whole default."""

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Returns these settings with `defaults` wherever the user gave none."""
        given = {key: getattr(self, key) for key in self.model_fields_set}
        checked = self.model_validate({**defaults, **given})
        changed = {key: getattr(checked, key) for key in defaults}
        return self.model_construct(set(given), **dict(self) | changed)

    @field_validator("*", mode="before")
    @classmethod
    def _tidy(cls, value: Any, info: ValidationInfo) -> Any:
        """Keeps a section's other defaults, reads `1M` and any case, and refuses true as 1."""
        field = cls.model_fields[info.field_name or ""]
        annotation = str(field.annotation)
        if isinstance(value, bool) and SWITCH in field.metadata:
            return {} if value else None
        if isinstance(usual := field.default, Section) and isinstance(value, dict):
            return value if usual.is_one_value else usual.model_dump(exclude_unset=True) | value
        if isinstance(value, bool) and "bool" not in annotation and "Any" not in annotation:
            raise ValueError("should not be true or false")
        if isinstance(value, str) and "Literal" in annotation and "dict" not in annotation:
            return value.strip().lower()
        if isinstance(value, str) and not re.search(r"\b(str|Any|dict|list|tuple)\b", annotation):
            is_time, is_count = "seconds" in str(info.field_name), re.search(r"\bint\b", annotation)
            number = read_seconds(value) if is_time else read_count(value) if is_count else None
            return value if number is None else number
        return value


class KeyGroup(Section):
    """Top-level keys that one component reads. The root config inherits every group."""

    @classmethod
    def from_stored(cls, config: Mapping[str, Any]) -> Self:
        """Returns this group's part of a whole config, such as a checkpoint holds."""
        return cls.model_validate({key: config[key] for key in cls.model_fields if key in config})


def as_list(value: Any) -> Any:
    """Takes one value for a list of that value."""
    return value if isinstance(value, list | tuple) else [value]


class _Switch:
    """Marks an optional section for which `true` stands for its defaults, and `false` for none."""


SWITCH = _Switch()


def is_auto(value: Any) -> bool:
    """True if a setting is left to the run by the word `auto`."""
    return isinstance(value, str) and value.strip().lower() == "auto"


def as_plain_data(value: Any) -> Any:
    """Returns the value as it comes back from JSON, in which it is sent and stored."""

    def check_keys(part: Any) -> None:
        if isinstance(part, dict) and not all(isinstance(key, str) for key in part):
            raise TypeError("a mapping's keys should be text")
        if isinstance(part, dict | list | tuple):
            for child in part.values() if isinstance(part, dict) else part:
                check_keys(child)

    try:
        check_keys(value)
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"should hold only finite numbers, text, lists and mappings, since it is kept "
            f"as JSON ({error}); make anything else in your own code, such as a subclass or a "
            "factory that passes it on"
        ) from None


PLAIN = BeforeValidator(as_plain_data)
"""Marks a field, in its `Annotated`, as one that is kept as JSON."""
