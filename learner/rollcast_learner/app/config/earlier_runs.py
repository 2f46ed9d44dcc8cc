"""The settings that a run takes from earlier ones: the run it resumes, or starts from."""

import shlex
from contextlib import suppress
from pathlib import Path

from rollcast_common.errors import RollcastError, UsageError
from rollcast_common.storage.locations import locate, wrap_os_errors
from rollcast_learner.app.config.layers import ConfigLayer
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.run_files import CHECKPOINTS, CONFIG_FILE, RUNS
from rollcast_learner.models.defaults import RULES
from rollcast_learner.models.sb3_file import is_sb3_file
from rollcast_learner.models.sb3_import import SB3Policy
from rollcast_learner.storage import finding
from rollcast_learner.storage.format import Checkpoint
from rollcast_learner.storage.sharing import ENV_KEYS, MODEL_KEYS, SHARED, named_code, refuse_code


def run_exists(run_dir: str) -> bool:
    with wrap_os_errors(f"Cannot read {run_dir}"):
        return (locate(run_dir) / CONFIG_FILE).is_file() or bool(_newest_checkpoint(run_dir))


def stored_settings(run_dir: str) -> ConfigLayer | None:
    """Returns a run's config file or, if that is gone, the copy in its newest checkpoint."""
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


def run_to_resume(given: ConfigLayer, file: Path | None) -> str:
    if run_dir := given.values.get("run_dir"):
        return str(run_dir)
    if file and file.name == CONFIG_FILE and (file.parent / "checkpoints").is_dir():
        return str(file.parent)
    raise UsageError(f"--resume needs --run-dir, to know which run to continue.{newest_run_hint()}")


def inherited_settings(source: str, given: ConfigLayer, trust: bool) -> ConfigLayer:
    """Returns the model of the run at `source`, and its env unless another is given."""
    if is_sb3_file(source):
        settings = SB3Policy(source).settings()
        return ConfigLayer(settings, {(key,): source for key in settings})
    checkpoint = finding.find_checkpoint(source)
    theirs = checkpoint.config
    env = given.values.get("env")
    keys = ["model"] if isinstance(env, dict) and env.get("id") else ["model", "env"]
    values = {key: theirs[key] for key in keys}
    if checkpoint.run.get(SHARED) and not trust:
        refuse_code(source, named_code(theirs, MODEL_KEYS + ENV_KEYS * ("env" in values)))
    if len(checkpoint.policies) == 1 and "hidden" not in theirs["model"]:
        fitted = _trained_with(checkpoint, *checkpoint.policies).model
        values["model"] = fitted.model_dump(mode="json", include=set(RULES)) | theirs["model"]
    if "env" in values and theirs.get("policies") and not given.values.get("policies"):
        sourceless = dict.fromkeys(("init_from", "init_policy", "demonstrations"))
        values["policies"] = {name: own | sourceless for name, own in theirs["policies"].items()}
        values["policy_of"] = theirs["policy_of"]
    if "env" in values and theirs.get("self_play"):
        values["self_play"] = {"teams": theirs["self_play"]["teams"]}
    return ConfigLayer(values, {(key,): source for key in values})


def inherited_by_policies(given: ConfigLayer, trust: bool) -> list[ConfigLayer]:
    """Returns the model of each policy's `init_from`, and for a frozen policy its algorithm."""
    if not isinstance(policies := given.values.get("policies"), dict):
        return []
    # The lowest layer decides the order, and the first policy that matches an agent gets it.
    layers = [ConfigLayer({"policies": {name: {} for name in policies}}, {})]
    for name, own in policies.items():
        if isinstance(own, dict) and isinstance(source := own.get("init_from"), str | Path):
            checkpoint = finding.find_checkpoint(source)
            if checkpoint.run.get(SHARED) and not trust:
                refuse_code(source, named_code(checkpoint.config, MODEL_KEYS))
            their_name = finding.pick_policy(
                checkpoint.policies, own.get("init_policy"), str(source), like=name
            )
            theirs = _trained_with(checkpoint, their_name)
            values = theirs.model_dump(mode="json", include={"model", "algo"})
            if not own.get("frozen"):
                del values["algo"]
            layers.append(
                ConfigLayer({"policies": {name: values}}, {("policies", name): str(source)})
            )
    return layers


def refuse_replacing_source(config: Config, run_dir: str) -> None:
    """Refuses a --force that would delete the weights that the new run starts from."""
    sources = [config.init_from, *(policy.init_from for policy in config.policies.values())]
    for source in filter(None, sources):
        if finding.belongs_to(source, run_dir):
            raise UsageError(
                f"--force would delete {source}, which the new run starts from. Give another "
                "--run-dir, or --resume to continue that run."
            )


def working_directory_hint(run_dir: str) -> str:
    """Returns a line that says where the run's paths start from, or "" if that is here."""
    with suppress(RollcastError):
        if (home := Path(finding.find_checkpoint(run_dir).run["working_directory"])) != Path.cwd():
            return f"\nThe run was begun in {home}. If its code is there, resume it from there."
    return ""


def newest_run_hint() -> str:
    """Returns a sentence, with a leading space, that names the newest run, or else ""."""
    newest = max(RUNS.glob(f"*/{CONFIG_FILE}"), key=lambda path: path.stat().st_mtime, default=None)
    return f" The newest here is --run-dir {shlex.quote(str(newest.parent))}" if newest else ""


def _trained_with(checkpoint: Checkpoint, policy: str) -> Config:
    """Returns a policy's settings, with the defaults that followed from its spaces."""
    config = Config.model_validate(checkpoint.config).for_policy(policy)
    return config.for_spaces(checkpoint.policies[policy].spaces)


def _newest_checkpoint(run_dir: str) -> Checkpoint | None:
    folder = locate(run_dir) / CHECKPOINTS
    return finding.load_newest(folder) or finding.load_newest(folder, finding.BEST)
