"""Settings from files, flags and variables, merged with a record of where each one came from."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rollcast_common.errors import UsageError
from rollcast_common.process.flags import variable_for
from rollcast_common.storage.locations import Location
from rollcast_common.user_code.values import is_marker
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.config import yaml_text
from rollcast_learner.core.config.section import Section
from rollcast_learner.core.config.yaml_text import MAX_DEPTH, KeyPath, read_value

# A section that is given as one word, such as `algo: ppo`, stands for this key of it.
_SHORT_FORMS = {"env": "id", "algo": "name"}
_OPTIONAL_SHORT_FORMS = {"curiosity": "method", "demonstrations": "path", "tracker": "name"}
_SECTIONS = ["algo", *(k for k, v in Config.model_fields.items() if isinstance(v.default, Section))]
# Flags whose values are text even where they look like numbers, and their config keys.
_TEXT_FLAGS = {
    "env": "env.id",
    "algo": "algo.name",
    "demonstrations": "demonstrations.path",
    **{flag: flag for flag in ("run_dir", "init_from", "ship", "host", "advertise")},
    **{f"tls_{part}": f"tls.{part}" for part in ("cert", "key", "ca")},
}


@dataclass
class ConfigLayer:
    """Settings from one source."""

    values: dict[str, Any]
    origins: dict[KeyPath, str]
    """Where each key was set, such as `run.yaml:3` or `--steps`."""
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
        """Returns a layer with one setting, whose key may be dotted."""
        keys = tuple(key.split("."))
        check_nesting(value, origin, len(keys))
        for inner in reversed(keys[1:]):
            value = {inner: value}
        return cls({keys[0]: value}, {keys: origin})

    def origin(self, keys: KeyPath) -> str:
        """Returns where this key was set, or else its section, or else anything in the layer."""
        prefixes = (keys[:length] for length in range(len(keys), 0, -1))
        fallback = next(iter(self.origins.values()), "config")
        return next((self.origins[key] for key in prefixes if key in self.origins), fallback)


def setting_layers(flags: Mapping[str, str | None], settings: Sequence[str]) -> list[ConfigLayer]:
    """Returns layers from weakest to strongest: `ROLLCAST_*`, `--set`, and the other flags."""
    in_variable = filter(str.strip, os.environ.get("ROLLCAST_SET", "").split(";"))
    variables = {flag: os.environ.get(variable_for(flag)) for flag in flags}
    return [
        *(from_assignment(setting, "ROLLCAST_SET") for setting in in_variable),
        *(_from_flag(flag, text, variable_for(flag)) for flag, text in variables.items() if text),
        *(from_assignment(setting, "--set") for setting in settings),
        *(
            _from_flag(flag, text, f"--{flag.replace('_', '-')}")
            for flag, text in flags.items()
            if text is not None
        ),
    ]


def merge(layers: Sequence[ConfigLayer]) -> ConfigLayer:
    """Returns one layer, in which later layers beat earlier ones key by key."""
    merged = ConfigLayer({}, {})
    for layer in layers:
        values = dict(layer.values)
        for section in _SECTIONS:
            if isinstance(values.get(section), str) and section in _SHORT_FORMS:
                values[section] = {_SHORT_FORMS[section]: values[section]}
            elif section in values and values[section] is None:  # A heading with nothing under it.
                del values[section]
        for section, key in _OPTIONAL_SHORT_FORMS.items():
            if isinstance(values.get(section), str | list | os.PathLike):
                values[section] = {key: values[section]}
        if values.get("self_play") is True:  # It keeps the keys that a lower layer gives.
            values["self_play"] = {}
        merged.values = _overlay(merged.values, values)
        merged.origins |= {keys: layer.origin(keys) for keys in _paths(values, ())}
        merged.problems += layer.problems
        merged.keys_sorted |= layer.keys_sorted
    return merged


def check_nesting(value: Any, origin: str, levels: int = 0) -> None:
    """Applies YAML's limit on depth to a Python value, which is itself `levels` deep."""
    level = [value]
    for _ in range(levels, MAX_DEPTH + 1):
        inner = (v.values() if isinstance(v, Mapping) else v for v in level if _is_nested(v))
        if not (level := list({id(v): v for each in inner for v in each}.values())):
            return
    raise UsageError(f"{origin:.60}: lists and mappings may be nested at most {MAX_DEPTH} deep.")


def _from_flag(flag: str, text: str, origin: str) -> ConfigLayer:
    value = text if flag in _TEXT_FLAGS else read_value(text)
    return ConfigLayer.from_setting(_TEXT_FLAGS.get(flag, flag), value, origin)


def from_assignment(setting: str, origin: str) -> ConfigLayer:
    """Returns the layer for a `KEY=VALUE`."""
    key, equals, text = setting.partition("=")
    if not (equals and key.strip()):
        # What follows a colon or a space may be a secret.
        start = re.sub(r"(?s)([:=\s]).+", r"\1...", setting.strip())
        return ConfigLayer({}, {}, [f"{origin}: write {start!r} as key=value, like algo.lr=1e-4."])
    return ConfigLayer.from_setting(key.strip(), read_value(text), f"{origin} {key}")


def _is_nested(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple)


def _overlay(below: Any, above: Any) -> Any:
    if not (isinstance(below, Mapping) and isinstance(above, Mapping)):
        return above
    if is_marker(below) or is_marker(above):
        return above
    return {**below, **{key: _overlay(below.get(key), value) for key, value in above.items()}}


def _paths(value: Any, keys: KeyPath) -> Iterator[KeyPath]:
    children = value.items() if isinstance(value, Mapping) else ()
    for key, child in enumerate(value) if isinstance(value, list) else children:
        yield (*keys, key)
        yield from _paths(child, (*keys, key))
