"""One start of a learner: its config, and what is not kept with the run."""

import re
import secrets
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rollcast_common.errors import RollcastError, UsageError, redaction, suggest
from rollcast_common.storage.locations import locate, wrap_os_errors
from rollcast_common.user_code import references
from rollcast_common.wire.channel import check_token
from rollcast_learner.app.config.bare_words import resolve_bare_words
from rollcast_learner.app.config.layers import ConfigLayer, EnvLookup, merge, validate
from rollcast_learner.app.config.policy_order import narrowest_first
from rollcast_learner.app.config.root import Config
from rollcast_learner.app.config.unity import apply_unity_defaults
from rollcast_learner.core.config.arguments import read_variables
from rollcast_learner.core.run_files import CHECKPOINTS, CONFIG_FILE, RUNS
from rollcast_learner.storage.finding import belongs_to, find_checkpoint, pick_policy
from rollcast_learner.storage.format import Checkpoint, migrate_config
from rollcast_learner.storage.series import BEST, load_newest
from rollcast_learner.training.config import algorithm_name

PRESETS = Path(__file__).with_name("presets")
DEFAULT_STEPS = 1_000_000
_ENV_NAME = re.compile(r"(-v\d+|\w\w:\w+)$")


@dataclass(frozen=True)
class Launch:
    config: Config
    resume: bool = False
    force: bool = False
    token: str | None = None
    given: dict[str, Any] = field(default_factory=dict)
    """The settings of the file and the flags, without what was inherited or settled."""


def prepare_launch(
    file: Path | None,
    overrides: Sequence[ConfigLayer],
    *,
    resume: bool = False,
    force: bool = False,
    token: str | None = None,
    find_env: EnvLookup | None = None,
) -> Launch:
    """Settle the config: `overrides` beat the file, which beats the config of a resumed run."""
    if resume and force:
        raise UsageError("--resume continues a run and --force replaces it. Give only one.")
    check_token(token)
    layers = [*([ConfigLayer.from_file(find_config(file))] if file else []), *overrides]
    started, given = False, merge(layers).values
    redaction.remember(redaction.find_secrets(given))
    if resume:
        run_dir = _run_to_resume(merge(layers), file)
        if stored := stored_settings(run_dir):
            started = True
            layers.insert(0, stored)
            stored.values = migrate_config(stored.values)
            before, now = (_algorithm(merge(some)) for some in (layers[:1], layers))
            if before != now:
                raise UsageError(
                    f"{run_dir} was trained with {before}, and cannot go on with {now}."
                )
        layers.append(ConfigLayer.from_setting("run_dir", run_dir, "--run-dir"))
    if not started and isinstance(source := merge(layers).values.get("init_from"), str | Path):
        layers.insert(0, _inherited(str(source), merge(layers)))
    if not started:
        layers[:0] = _inherited_by_policies(merge(layers))
    whole = merge(layers)
    redaction.remember(redaction.find_secrets(whole.values))
    if isinstance(ship := whole.values.get("ship"), str):
        references.set_search_folders(Path(ship).expanduser().resolve())
    whole.values = resolve_bare_words(
        whole.values, whole.values, layers[0].values if started else None
    )
    given = _as_in(whole.values, given)
    try:
        config = validate(whole, find_env)
        _check_variables(config)
        config = apply_unity_defaults(config)
    except UsageError as error:
        raise UsageError(f"{error}{_where_it_began(run_dir) if started else ''}") from None

    if force and config.run_dir:
        refuse_replacing_source(config, config.run_dir)

    settled: dict[str, object] = {}
    if not started and config.policies:
        settled["policies"] = narrowest_first(config.policies, whole.keys_sorted)
    if config.seed is None:
        settled["seed"] = secrets.randbelow(1 << 31)
    if not (config.steps or config.updates or config.max_seconds):
        settled["steps"] = DEFAULT_STEPS
    return Launch(config.model_copy(update=settled), resume, force, token, given)


def refuse_missing_run(launch: Launch) -> None:
    """For one run with local actors. Without a run or an env, the path is probably mistyped."""
    config = launch.config
    if launch.resume and config.run_dir and not config.env.id and not run_exists(config.run_dir):
        raise UsageError(f"There is no run to resume in {config.run_dir}.{_newest_run()}")


def refuse_replacing_source(config: Config, run_dir: str) -> None:
    """Refuse a --force that would delete the weights that the new run starts from."""
    sources = [config.init_from, *(policy.init_from for policy in config.policies.values())]
    for source in filter(None, sources):
        if belongs_to(source, run_dir):
            raise UsageError(
                f"--force would delete {source}, which the new run starts from. Give another "
                "--run-dir, or --resume to continue that run."
            )


def run_exists(run_dir: str) -> bool:
    with wrap_os_errors(f"Cannot read {run_dir}"):
        return (locate(run_dir) / CONFIG_FILE).is_file() or bool(_newest_checkpoint(run_dir))


def stored_settings(run_dir: str) -> ConfigLayer | None:
    """A run's config file or, if that is gone, the copy in its newest checkpoint."""
    file = locate(run_dir) / CONFIG_FILE
    with wrap_os_errors(f"Cannot read {run_dir}"):
        if not file.is_file():
            if not (checkpoint := _newest_checkpoint(run_dir)):
                return None
            origin = f"the newest checkpoint of {run_dir}"
            return ConfigLayer(checkpoint.config, {(key,): origin for key in checkpoint.config})
    try:
        return ConfigLayer.from_file(file)
    except UsageError as error:
        with suppress(RollcastError, OSError):
            if _newest_checkpoint(run_dir):
                error.args = (
                    f"{error}\nMend that file, or move it away to resume with the settings of "
                    "the newest checkpoint.",
                )
        raise


def _newest_checkpoint(run_dir: str) -> Checkpoint | None:
    folder = locate(run_dir) / CHECKPOINTS
    return load_newest(folder) or load_newest(folder, BEST)


def find_config(file: Path) -> Path:
    """The file itself, or else the preset of that name."""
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


def _inherited(source: str, given: ConfigLayer) -> ConfigLayer:
    """The model that the weights are for, and their env unless another is named."""
    theirs = find_checkpoint(source).config
    env = given.values.get("env")
    keys = ["model"] if isinstance(env, dict) and env.get("id") else ["model", "env"]
    values = {key: theirs[key] for key in keys}
    if "env" in values and theirs.get("policies") and not given.values.get("policies"):
        sourceless = {"init_from": None, "init_policy": None}
        values["policies"] = {name: own | sourceless for name, own in theirs["policies"].items()}
        values["policy_of"] = theirs["policy_of"]
    return ConfigLayer(values, {(key,): source for key in values})


def _inherited_by_policies(given: ConfigLayer) -> list[ConfigLayer]:
    """The model that each policy's weights are for, and for a frozen one their algorithm."""
    if not isinstance(policies := given.values.get("policies"), dict):
        return []
    # The lowest layer decides the order, and the first policy that matches an agent gets it.
    layers = [ConfigLayer({"policies": {name: {} for name in policies}}, {})]
    for name, own in policies.items():
        if isinstance(own, dict) and isinstance(source := own.get("init_from"), str | Path):
            checkpoint = find_checkpoint(source)
            their_name = pick_policy(
                checkpoint.policies, own.get("init_policy"), str(source), like=name
            )
            theirs = Config.model_validate(checkpoint.config).for_policy(their_name)
            values = theirs.model_dump(mode="json", include={"model", "algo"})
            if not own.get("frozen"):
                del values["algo"]
            layers.append(
                ConfigLayer({"policies": {name: values}}, {("policies", name): str(source)})
            )
    return layers


def _check_variables(config: Config) -> None:
    """Raises `UsageError` for a variable that is not set, before anything has been started."""
    models = [config.model.kwargs, *(policy.model for policy in config.policies.values())]
    read_variables([config.env.kwargs, config.env.wrappers, config.callbacks, *models])


def _as_in(whole: Any, part: Any) -> Any:
    """The keys of `part`, with the values that they have in `whole`."""
    if not (isinstance(part, dict) and isinstance(whole, dict)):
        return whole
    return {str(key): _as_in(whole.get(key), value) for key, value in part.items()}


def _algorithm(given: ConfigLayer) -> str:
    section = given.values.get("algo")
    return algorithm_name(section if isinstance(section, dict) else {})


def _run_to_resume(given: ConfigLayer, file: Path | None) -> str:
    if run_dir := given.values.get("run_dir"):
        return str(run_dir)
    if file and file.name == CONFIG_FILE and (file.parent / "checkpoints").is_dir():
        return str(file.parent)
    raise UsageError(f"--resume needs --run-dir, to know which run to continue.{_newest_run()}")


def _where_it_began(run_dir: str) -> str:
    """A line on where the paths in its config start from, if that is not here."""
    with suppress(RollcastError):
        if (home := Path(find_checkpoint(run_dir).run["working_directory"])) != Path.cwd():
            return f"\nThe run was begun in {home}. If its code is there, resume it from there."
    return ""


def _newest_run() -> str:
    """A sentence, with a leading space; empty if there is none."""
    newest = max(RUNS.glob(f"*/{CONFIG_FILE}"), key=lambda path: path.stat().st_mtime, default=None)
    return f" The newest here is --run-dir {shlex.quote(str(newest.parent))}" if newest else ""
