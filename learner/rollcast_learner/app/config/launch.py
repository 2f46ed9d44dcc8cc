"""Turns a file, flags and earlier runs into the config with which a learner starts."""

import re
import secrets
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rollcast_common.errors import UsageError, redaction, suggest
from rollcast_common.user_code import references
from rollcast_common.wire.channel import check_token
from rollcast_learner.app.config import earlier_runs
from rollcast_learner.app.config.bare_words import resolve_bare_words
from rollcast_learner.app.config.layers import ConfigLayer, merge
from rollcast_learner.app.config.offline import recorded_env
from rollcast_learner.app.config.policy_order import narrowest_first
from rollcast_learner.app.config.root import Config
from rollcast_learner.app.config.unity import apply_unity_defaults
from rollcast_learner.app.config.validation import EnvLookup, validate
from rollcast_learner.core.config.arguments import read_variables
from rollcast_learner.storage.format import migrate_config
from rollcast_learner.training.config import algorithm_name

PRESETS = Path(__file__).with_name("presets")
DEFAULT_STEPS = 1_000_000
_ENV_NAME = re.compile(r"(-v\d+|\w\w:\w+)$")


@dataclass(frozen=True)
class Launch:
    """One start of a learner: its config, and the flags that are not stored with the run."""

    config: Config
    resume: bool = False
    force: bool = False
    token: str | None = None
    trust: bool = False
    given: dict[str, Any] = field(default_factory=dict)
    """The settings of the file and the flags, without inherited ones and defaults."""


def prepare_launch(
    file: Path | None,
    overrides: Sequence[ConfigLayer],
    *,
    resume: bool = False,
    force: bool = False,
    token: str | None = None,
    trust: bool = False,
    find_env: EnvLookup | None = None,
) -> Launch:
    """Returns a checked launch. `overrides` beat the file, which beats a resumed run's config."""
    if resume and force:
        raise UsageError("--resume continues a run and --force replaces it. Give only one.")
    check_token(token)
    layers = [*([ConfigLayer.from_file(find_config(file))] if file else []), *overrides]
    if file:
        _refuse_mlagents_file(file, layers[0].values)
    given, stored, run_dir = merge(layers).values, None, ""
    redaction.remember(redaction.find_secrets(given))
    if resume:
        run_dir = earlier_runs.run_to_resume(merge(layers), file)
        stored = earlier_runs.stored_settings(run_dir)
        layers.append(ConfigLayer.from_setting("run_dir", run_dir, "--run-dir"))
    whole = _resumed(stored, layers, run_dir) if stored else _with_inherited(layers, trust)

    redaction.remember(redaction.find_secrets(whole.values))
    if isinstance(ship := whole.values.get("ship"), str):
        references.set_search_folders(Path(ship).expanduser().resolve())
    whole.values = resolve_bare_words(whole.values, whole.values, stored and stored.values)
    try:
        config = validate(whole, find_env)
        _check_variables(config)
        config = apply_unity_defaults(config)
    except UsageError as error:
        hint = earlier_runs.working_directory_hint(run_dir) if stored else ""
        raise UsageError(f"{error}{hint}") from None
    if force and config.run_dir:
        earlier_runs.refuse_replacing_source(config, config.run_dir)

    chosen: dict[str, object] = {}
    if config.policies and not stored:
        chosen["policies"] = narrowest_first(config.policies, whole.keys_sorted)
    if not (config.needs_actors or config.env.id or stored):
        chosen["env"] = recorded_env(config)
    if config.seed is None:
        chosen["seed"] = secrets.randbelow(1 << 31)
    if not (config.steps or config.updates or config.max_seconds):
        chosen["steps"] = DEFAULT_STEPS
    config = config.model_copy(update=chosen)
    return Launch(config, resume, force, token, trust, _only_keys_of(given, whole.values))


def refuse_missing_run(launch: Launch) -> None:
    """Refuses a --resume that has neither a run nor an env, since its path is probably mistyped."""
    run_dir, env = launch.config.run_dir, launch.config.env.id
    named = env or not launch.config.needs_actors
    if launch.resume and run_dir and not named and not earlier_runs.run_exists(run_dir):
        raise UsageError(f"There is no run to resume in {run_dir}.{earlier_runs.newest_run_hint()}")


def find_config(file: Path) -> Path:
    """Returns the file itself, or else the preset of that name."""
    presets = {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}
    if not file.exists() and _ENV_NAME.search(str(file)):
        raise UsageError(
            f"There is no config file {file}. If that is an env, give --env "
            f"{shlex.quote(str(file))}"
        )
    if file.is_file() or file.suffix or len(file.parts) > 1:
        return file
    if (name := file.name.lower()) not in presets:
        hint = suggest(name, presets) or f" The presets are {', '.join(presets)}."
        raise UsageError(f"There is no config file or preset {file.name!r}.{hint}")
    return presets[name]


def _refuse_mlagents_file(file: Path, values: dict[str, Any]) -> None:
    oldest = isinstance(default := values.get("default"), dict) and "trainer" in default
    if oldest or values.keys() & {"behaviors", "default_settings"}:
        raise UsageError(
            f"{file} is a config of Unity's ML-Agents. Convert it first: "
            f"rollcast import-mlagents {shlex.quote(str(file))}"
        )


def _resumed(stored: ConfigLayer, layers: list[ConfigLayer], run_dir: str) -> ConfigLayer:
    """Returns the layers merged over a stored run's settings, whose algorithm must stay."""
    stored.values = migrate_config(stored.values)
    whole = merge([stored, *layers])
    if (before := _algorithm(merge([stored]))) != (now := _algorithm(whole)):
        raise UsageError(f"{run_dir} was trained with {before}, and cannot go on with {now}.")
    return whole


def _with_inherited(layers: list[ConfigLayer], trust: bool) -> ConfigLayer:
    """Returns the layers merged over the settings of the runs that `init_from` keys name."""
    given = merge(layers)
    if isinstance(source := given.values.get("init_from"), str | Path):
        layers = [earlier_runs.inherited_settings(str(source), given, trust), *layers]
    return merge([*earlier_runs.inherited_by_policies(merge(layers), trust), *layers])


def _algorithm(given: ConfigLayer) -> str:
    section = given.values.get("algo")
    return algorithm_name(section if isinstance(section, dict) else {})


def _check_variables(config: Config) -> None:
    """Raises `UsageError` for a variable that is not set, before anything has been started."""
    read_variables(config.model_dump(include={"env", "algo", "model", "policies", "callbacks"}))


def _only_keys_of(part: Any, whole: Any) -> Any:
    """Returns the keys of `part`, with the values that they have in `whole`."""
    if not (isinstance(part, dict) and isinstance(whole, dict)):
        return whole
    return {str(key): _only_keys_of(value, whole.get(key)) for key, value in part.items()}
