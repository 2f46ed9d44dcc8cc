"""The whole config of a run, made of the groups of keys that the components declare."""

from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationInfo, field_validator

from rollcast_common.envs.unity import is_unity
from rollcast_common.process import retries
from rollcast_learner.core.config.env import EnvConfig
from rollcast_learner.core.config.section import Positive, Section
from rollcast_learner.core.config.task import PolicyConfig
from rollcast_learner.reporting.config import ReportConfig
from rollcast_learner.serving.config import FleetConfig, NetworkConfig
from rollcast_learner.storage.config import RunDirConfig
from rollcast_learner.training.config import PoliciesConfig, TrainerConfig, policy_sections

KEY_ORDER = """
    env defaults algo model curiosity demonstrations reward_weight
    policies policy_of self_play curricula lesson
    checkpoint eval flow wire cuda cpu_graphs storage supervision tls
    steps updates max_seconds stop_at seed
    envs mixed_envs actors auto_size inference sync device threads actor_threads
    run_dir init_from ship ship_also host port advertise metrics_port report_seconds debug callbacks
    tracker
""".split()  # noqa: SIM905
"""The order in which keys are checked, written to config.yaml and listed in the docs."""


class _InKeyOrder:
    """Pydantic orders fields by their first annotation, starting from the last base class."""

    __annotations__ = dict.fromkeys(KEY_ORDER, Any)


class SupervisionConfig(Section):
    """For the actors that `rollcast train` starts. `actor` has flags of the same names."""

    hang_seconds: Positive | None = retries.HANG_SECONDS
    """How long one call of an env may take before its actor is restarted; null for no limit."""
    restarts: Annotated[int, Field(ge=0)] = retries.RESTARTS
    """How many times in a row an env is rebuilt, and a process restarted."""


class Config(PoliciesConfig, FleetConfig, NetworkConfig, RunDirConfig, ReportConfig, _InKeyOrder):
    """Everything that defines a run."""

    supervision: SupervisionConfig = SupervisionConfig()

    @field_validator("policies")
    @classmethod
    def _check_policies(cls, policies: dict[str, PolicyConfig], info: ValidationInfo) -> Any:
        if policies and {"algo", "model"} <= info.data.keys():
            common = info.data["algo"], info.data["model"]
            whole = {name: policy_sections(*common, policy) for name, policy in policies.items()}
            TypeAdapter(dict[str, TrainerConfig]).validate_python(whole)
        return policies

    @field_validator("demonstrations")
    @classmethod
    def _check_offline(cls, demonstrations: Any, info: ValidationInfo) -> Any:
        algo, bonus = info.data.get("algo"), demonstrations and demonstrations.gail
        if algo and algo.offline and (bonus or info.data.get("curiosity")):
            raise ValueError(
                f"{algo.name} learns from no reward, so it takes neither gail nor curiosity"
            )
        return demonstrations

    @field_validator("stop_at")
    @classmethod
    def _check_stop_at(cls, stop_at: float | None, info: ValidationInfo) -> float | None:
        algo, evaluation = info.data.get("algo"), info.data.get("eval")
        if stop_at is not None and algo and algo.offline and evaluation and not evaluation.enabled:
            raise ValueError(f"{algo.name} plays no episodes, so this needs eval.every_steps")
        return stop_at

    @field_validator("sync")
    @classmethod
    def _check_sync(cls, sync: bool, info: ValidationInfo) -> bool:
        if sync and info.data.get("policies"):
            raise ValueError("sync is for single-agent envs, so it cannot go with policies")
        if sync and (algo := info.data.get("algo")) and algo.offline:
            raise ValueError(f"sync is for actors, and {algo.name} needs none")
        if sync and info.data.get("self_play"):
            raise ValueError("sync is for single-agent envs, so it cannot go with self_play")
        if sync and is_unity(info.data.get("env", EnvConfig()).id):
            raise ValueError("sync is for single-agent envs, so it cannot go with a Unity env")
        if sync and info.data.get("actors", 1) is None:
            raise ValueError("sync needs actors (--actors N), to know whom a round waits for")
        return sync
