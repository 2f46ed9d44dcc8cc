"""Checks merged settings, and reports every mistake with its origin and a suggestion."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import UnionType
from typing import Any, TypeAlias, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from rollcast_common.errors import UsageError, suggest
from rollcast_common.process.quantities import read_duration
from rollcast_learner.algorithms import BUILT_IN, find_algorithm
from rollcast_learner.app.config.layers import ConfigLayer
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.config.task import CurriculumConfig, PolicyConfig
from rollcast_learner.training.config import DEFAULT_ALGORITHM, algorithm_name

Model = TypeVar("Model", bound=BaseModel)
EnvLookup: TypeAlias = Callable[[str], object]
"""Raises `UsageError` for the name of an env that does not exist."""

# These are the names that other trainers have for our keys.
_OTHER_NAMES = {
    "learning_rate": "algo.lr",
    "discount": "algo.gamma",
    "lambda": "algo.gae_lambda",
    "n_steps": "algo.unroll_length",
    "n_epochs": "algo.epochs",
    "ent_coef": "algo.entropy",
    "vf_coef": "algo.value_weight",
    "clip_range": "algo.clip",
    "net_arch": "model.hidden",
    "algorithm": "algo",
    "buffer_size": "algo.replay.capacity",
    "learning_starts": "algo.replay.warmup",
    "target_kl": "algo.max_kl",
    "total_timesteps": "steps",
    "num_envs": "envs",
    "n_envs": "envs",
    "timesteps": "steps",
    "num_workers": "actors",
    "num_env_runners": "actors",
    "train_batch_size": "algo.batch_size",
    "entropy_coeff": "algo.entropy",
    "env_config": "env.kwargs",
}
_NOT_KEYS = ("resume", "force", "token")
_PLAIN_MESSAGES = {
    "model_type": "should be a mapping of keys to values",
    "dict_type": "should be a mapping of keys to values",
    "list_type": "should be a list",
    "tuple_type": "should be a list",
    "int_parsing": "should be a whole number",
    "int_from_float": "should be a whole number",
    "float_parsing": "should be a number",
    "path_type": "should be a path",
}


def validate(layer: ConfigLayer, find_env: EnvLookup | None = None) -> Config:
    """Returns the config, or raises one `UsageError` that lists every problem."""
    problems, env = [], layer.values.get("env")
    name = env.get("id") if isinstance(env, dict) else None
    # Shipped code is found from its own folder, when the env is built.
    if find_env and isinstance(name, str) and not layer.values.get("ship"):
        try:
            find_env(name.strip())
        except UsageError as error:
            problems.append(f"{layer.origin(('env', 'id'))}: {error}")
    return validate_as(Config, layer, problems)


def validate_as(kind: type[Model], layer: ConfigLayer, also: Sequence[str] = ()) -> Model:
    """Does the same for any model. `also` lists problems that were found elsewhere."""
    problems, model = list(layer.problems), None
    try:
        model = kind.model_validate(layer.values)
    except ValidationError as invalid:
        for error in invalid.errors():
            problems.append(f"{layer.origin(error['loc'])}: {_describe(error, layer.values, kind)}")
    problems += also
    if len(problems) > 1:
        raise UsageError("\n  ".join([f"The config has {len(problems)} problems:", *problems]))
    if problems or model is None:
        raise UsageError(problems[0])
    return model


def key_for(word: str) -> str | None:
    """Returns the config key that a word is the whole or the end of, or another trainer's for."""
    keys = [key for name in (DEFAULT_ALGORITHM, *BUILT_IN) for key in _keys(Config, "", name)]
    fitting = [key for key in keys if f".{key}".endswith(f".{word}")]
    nearest = min(fitting, key=lambda key: (key.count("."), "algo." not in key), default=None)
    return _OTHER_NAMES.get(word, nearest)


def _describe(error: ErrorDetails, values: dict[str, Any], kind: type[BaseModel]) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        hint = _suggest_key(key, values) if kind is Config else suggest(key, _keys(kind, "", ""))
        return f"there is no setting {key if key.isprintable() else repr(key)}.{hint}"
    if error["type"] == "missing":
        return f"{key} is missing."
    message = _PLAIN_MESSAGES.get(error["type"], error["msg"])
    message = message.removeprefix("Value error, ").removeprefix("Input ")
    if not message.startswith("should"):
        subject = "" if message.startswith(f"{key} ") else f"{key}: "
        return f"{subject}{message}{'' if message.endswith(('.', '?')) else '.'}"
    given = "" if isinstance(error["input"], dict) else f", but is {error['input']!r:.60}"
    is_time = key == "steps" and isinstance(error["input"], str) and read_duration(error["input"])
    return f"{key} {message}{given}.{' For a time, give --max-seconds.' * bool(is_time)}"


def _suggest_key(key: str, values: dict[str, Any]) -> str:
    if key == "sweep":
        return " It is for `rollcast sweep`."
    if key in _NOT_KEYS:
        return f" Give --{key} or ROLLCAST_{key.upper()} instead."
    for heading, kind in (("policies", PolicyConfig), ("curricula", CurriculumConfig)):
        named = values.get(heading)
        for name, own in named.items() if isinstance(named, dict) else ():
            if not key.startswith(prefix := f"{heading}.{name}."):
                continue
            if (inner := key.removeprefix(prefix)).startswith(("algo.", "model.")):
                algo = own.get("algo")
                return _suggest_key(inner, own if algo and "name" in algo else values)
            return suggest(inner, kind.model_fields)
    algo = values.get("algo")
    name = algorithm_name(algo) if isinstance(algo, dict) else DEFAULT_ALGORITHM
    known = list(_keys(Config, "", DEFAULT_ALGORITHM))
    with suppress(UsageError):
        known = list(_keys(Config, "", name))
    section, _, word = key.rpartition(".")
    for other in BUILT_IN:
        if section == "algo" and word in find_algorithm(other).Config.model_fields:
            return f" It belongs to {other}, and this run uses {name}."
    # Of equal words, the one in the same section wins, then the outermost, and then the first.
    known.reverse()
    known.sort(key=lambda full: (full.rpartition(".")[0] == section, -full.count(".")))
    meanings = {full.rpartition(".")[2]: full for full in known} | _OTHER_NAMES
    close = difflib.get_close_matches(word.lower().replace("-", "_"), meanings, n=1)
    return f" Did you mean {meanings[close[0]]}?" if close else ""


def _keys(section: type[BaseModel], prefix: str, algorithm: str) -> Iterator[str]:
    """Yields every dotted key under a section, with those of this algorithm under `algo`."""
    for name, field in section.model_fields.items():
        yield prefix + name
        inner = find_algorithm(algorithm).Config if prefix + name == "algo" else field.annotation
        for kind in get_args(inner) if isinstance(inner, UnionType) else [inner]:
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from _keys(kind, f"{prefix}{name}.", algorithm)
