"""Refuses a sweep whose keys cannot change in the middle of a run."""

from typing import Any

from pydantic import ValidationError

from rollcast.sweeps.config import Range, SweepConfig
from rollcast_common.errors import UsageError
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.schedule import Schedule


def check_population(sweep: SweepConfig, example: Config) -> None:
    """`example` is the config of any one member."""
    changeable = _changeable_keys(example)
    for key, values in sweep.parameters.items():
        if not (setting := setting_of(key)) or setting not in changeable:
            raise UsageError(
                f"search: pbt cannot vary {key}, which is fixed once a run has begun. It can vary "
                f"{', '.join(changeable)}. For other keys, set search: tpe."
            )
        whole = dict(_schedule(example, setting))
        for value in (values.low, values.high) if isinstance(values, Range) else values:
            _check_value(key, value if key == setting else whole | {key.split(".")[-1]: value})
    if sweep.metric == "best_eval_return":
        raise UsageError(
            "search: pbt cannot rank by best_eval_return, which may belong to weights that a "
            "member has given up. Rank by eval_return."
        )


def setting_of(key: str) -> str | None:
    """Returns `algo.lr` for `algo.lr` and for `algo.lr.start`, and likewise for a policy's keys."""
    parts = key.split(".")
    length = 4 if parts[0] == "policies" else 2
    return ".".join(parts[:length]) if len(parts) >= length else None


def _changeable_keys(config: Config) -> list[str]:
    sections = {"algo": config.algo} | {
        f"policies.{name}.algo": config.for_policy(name).algo
        for name in config.policies
        if not config.is_frozen(name)
    }
    return [
        f"{section}.{key}"
        for section, algo in sections.items()
        for key, value in algo
        if isinstance(value, Schedule)
    ]


def _schedule(config: Config, setting: str) -> Any:
    parts = setting.split(".")
    algo = config.for_policy(parts[1]).algo if parts[0] == "policies" else config.algo
    return getattr(algo, parts[-1])


def _check_value(key: str, value: Any) -> None:
    try:
        Schedule.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise UsageError(f"sweep.parameters: a value of {key} does not fit: {problem}.") from None
