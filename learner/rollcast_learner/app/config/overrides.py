"""Settings from flags and from the environment."""

import os
import re
from collections.abc import Mapping, Sequence

from rollcast_common.process.flags import variable_for
from rollcast_learner.app.config.layers import ConfigLayer
from rollcast_learner.core.config.yaml_text import read_value

# Flags whose values are text even where they look like numbers, and their config keys.
_TEXT_FLAGS = {
    "env": "env.id",
    "algo": "algo.name",
    **{flag: flag for flag in ("run_dir", "init_from", "ship", "host", "advertise")},
    **{f"tls_{part}": f"tls.{part}" for part in ("cert", "key", "ca")},
}


def setting_layers(flags: Mapping[str, str | None], settings: Sequence[str]) -> list[ConfigLayer]:
    """In rising order: `ROLLCAST_*`, then `--set`, then the other flags."""
    in_variable = filter(str.strip, os.environ.get("ROLLCAST_SET", "").split(";"))
    variables = {flag: os.environ.get(variable_for(flag)) for flag in flags}
    return [
        *(_setting(setting, "ROLLCAST_SET") for setting in in_variable),
        *(_flag(flag, text, variable_for(flag)) for flag, text in variables.items() if text),
        *(_setting(setting, "--set") for setting in settings),
        *(
            _flag(flag, text, f"--{flag.replace('_', '-')}")
            for flag, text in flags.items()
            if text is not None
        ),
    ]


def _flag(flag: str, text: str, origin: str) -> ConfigLayer:
    value = text if flag in _TEXT_FLAGS else read_value(text)
    return ConfigLayer.from_setting(_TEXT_FLAGS.get(flag, flag), value, origin)


def _setting(setting: str, origin: str) -> ConfigLayer:
    key, equals, text = setting.partition("=")
    if not (equals and key.strip()):
        # What follows a colon or a space may be a secret.
        start = re.sub(r"(?s)([:=\s]).+", r"\1...", setting.strip())
        return ConfigLayer({}, {}, [f"{origin}: write {start!r} as key=value, like algo.lr=1e-4."])
    return ConfigLayer.from_setting(key.strip(), read_value(text), f"{origin} {key}")
