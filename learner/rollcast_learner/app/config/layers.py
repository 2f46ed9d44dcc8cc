"""Merges settings from several sources into a `Config`, remembering where each came from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from pydantic import BaseModel, ValidationError

from rollcast_common.errors import UsageError
from rollcast_common.storage.locations import Location
from rollcast_learner.app.config.root import Config
from rollcast_learner.app.config.validation import describe
from rollcast_learner.core.config import yaml_text
from rollcast_learner.core.config.section import Section
from rollcast_learner.core.config.yaml_dialect import MAX_DEPTH
from rollcast_learner.core.config.yaml_text import KeyPath

Model = TypeVar("Model", bound=BaseModel)
EnvLookup: TypeAlias = Callable[[str], object]
"""Raises `UsageError` for the name of an env that does not exist."""

# A section given as one word, such as `algo: ppo`, stands for this key of it.
_SHORT_FORMS = {"env": "id", "algo": "name"}
_SECTIONS = [
    name for name, value in Config.model_fields.items() if isinstance(value.default, Section)
]
_SECTIONS.append("algo")


@dataclass
class ConfigLayer:
    """Settings from one source."""

    values: dict[str, Any]
    origins: dict[KeyPath, str]
    problems: list[str] = field(default_factory=list)
    keys_sorted: bool = False
    """True if a tool has sorted the keys, so that their order is not the user's."""

    @classmethod
    def from_file(cls, path: Location) -> "ConfigLayer":
        values, origins, problems = yaml_text.read_file(path)
        keys_sorted = values.get("x-keys-sorted") is True
        # As in Compose files, `x-` keys are a place for anchors.
        values = {key: value for key, value in values.items() if not str(key).startswith("x-")}
        return cls(values, origins, problems, keys_sorted)

    @classmethod
    def from_setting(cls, key: str, value: Any, origin: str) -> "ConfigLayer":
        """One setting, whose key may be dotted."""
        keys = tuple(key.split("."))
        check_nesting(value, origin, len(keys))
        for inner in reversed(keys[1:]):
            value = {inner: value}
        return cls({keys[0]: value}, {keys: origin})


def check_nesting(value: Any, origin: str, levels: int = 0) -> None:
    """For values that no YAML parser has seen. `levels` are those around the value."""
    level = [value]
    for _ in range(levels, MAX_DEPTH + 1):
        inner = (v.values() if isinstance(v, Mapping) else v for v in level if _is_nested(v))
        if not (level := list({id(v): v for each in inner for v in each}.values())):
            return
    raise UsageError(f"{origin:.60}: lists and mappings may be nested at most {MAX_DEPTH} deep.")


def _is_nested(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple)


def merge(layers: Sequence[ConfigLayer]) -> ConfigLayer:
    """Later layers beat earlier ones, key by key."""
    merged = ConfigLayer({}, {})
    for layer in layers:
        values = dict(layer.values)
        for section in _SECTIONS:
            if isinstance(values.get(section), str) and section in _SHORT_FORMS:
                values[section] = {_SHORT_FORMS[section]: values[section]}
            elif section in values and values[section] is None:  # A heading with nothing under it.
                del values[section]
        merged.values = _overlay(merged.values, values)
        merged.origins |= {keys: _origin(layer, keys) for keys in _paths(values, ())}
        merged.problems += layer.problems
        merged.keys_sorted |= layer.keys_sorted
    return merged


def validate(layer: ConfigLayer, find_env: EnvLookup | None = None) -> Config:
    """Raises one `UsageError` that lists every problem."""
    problems = []
    env = layer.values.get("env")
    # Shipped code is found from its own folder, when the env is built.
    if (
        find_env
        and not layer.values.get("ship")
        and isinstance(env, dict)
        and isinstance(env.get("id"), str)
    ):
        try:
            find_env(env["id"].strip())
        except UsageError as error:
            problems.append(f"{_origin(layer, ('env', 'id'))}: {error}")
    return validate_as(Config, layer, problems)


def validate_as(kind: type[Model], layer: ConfigLayer, also: Sequence[str] = ()) -> Model:
    problems, model = list(layer.problems), None
    try:
        model = kind.model_validate(layer.values)
    except ValidationError as invalid:
        for error in invalid.errors():
            problems.append(
                f"{_origin(layer, error['loc'])}: {describe(error, layer.values, kind)}"
            )
    problems += also
    if len(problems) > 1:
        raise UsageError("\n  ".join([f"The config has {len(problems)} problems:", *problems]))
    if problems or model is None:
        raise UsageError(problems[0])
    return model


def _overlay(below: Any, above: Any) -> Any:
    if not (isinstance(below, Mapping) and isinstance(above, Mapping)):
        return above
    return {**below, **{key: _overlay(below.get(key), value) for key, value in above.items()}}


def _paths(value: Any, keys: KeyPath) -> Iterator[KeyPath]:
    children = value.items() if isinstance(value, Mapping) else ()
    for key, child in enumerate(value) if isinstance(value, list) else children:
        yield (*keys, key)
        yield from _paths(child, (*keys, key))


def _origin(layer: ConfigLayer, keys: KeyPath) -> str:
    """Where this key was set; failing that its section; failing that anything in the layer."""
    known = (keys[:length] for length in range(len(keys), 0, -1))
    fallback = next(iter(layer.origins.values()), "config")
    return next((layer.origins[prefix] for prefix in known if prefix in layer.origins), fallback)
