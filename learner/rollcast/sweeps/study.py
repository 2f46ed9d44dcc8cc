"""Adapts Optuna: opens the database that holds a study, and samples the values of new trials."""

import json
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import optuna
from optuna import distributions
from optuna.exceptions import StorageInternalError
from optuna.samplers import PartialFixedSampler, RandomSampler, TPESampler
from optuna.storages import RDBStorage
from optuna.trial import TrialState
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from rollcast.sweeps.config import Point, Range, SweepConfig
from rollcast_common.errors import RollcastError, UsageError

_RETRIES = 2
_SQLITE_WAIT_SECONDS = 60
# These packages provide each driver without needing a compiler or a system library.
_DRIVERS = {
    "psycopg": "psycopg[binary]",
    "psycopg2": "psycopg2-binary",
    "MySQLdb": "mysqlclient",
    "pymysql": "pymysql",
}
_MOST_DRAWS = 1000


def open_database(url: str) -> RDBStorage:
    # The rest of such a password would be taken for the host, and then be named in the error.
    if url.count("@") > 1 and not url.startswith("sqlite"):
        raise UsageError("--storage has more than one @. In a user or a password, write it as %40.")
    try:
        for _ in range(_RETRIES):
            # Two machines that create the tables at once get in each other's way.
            with suppress(SQLAlchemyError, StorageInternalError):
                return _connect(url)
            time.sleep(1)
        return _connect(url)
    except ImportError as error:
        module = getattr(error.__cause__, "name", None) or error.name
        fix = f"pip install '{_DRIVERS[module]}'" if module in _DRIVERS else _cause(error)
        raise UsageError(f"--storage needs the database's driver: {fix}") from None
    except (ArgumentError, ValueError):  # Their text may quote the password.
        raise UsageError("--storage should be like postgresql://user:password@host/name.") from None
    except Exception as error:
        raise UsageError(f"Cannot open the sweep's database: {_cause(error)}") from None


@contextmanager
def wrap_database_errors() -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, StorageInternalError) as error:
        raise RollcastError(
            f"The sweep's database failed: {_cause(error)}\n"
            "Its trials here save and stop, and the same command goes on from there."
        ) from None


def _connect(url: str) -> RDBStorage:
    options: dict[str, Any] = {"pool_pre_ping": True}
    if url.startswith("sqlite"):
        options = {"connect_args": {"timeout": _SQLITE_WAIT_SECONDS}}
    # Optuna takes the URL for a format string.
    return RDBStorage(url.replace("{", "{{").replace("}", "}}"), engine_kwargs=options)


def _cause(error: Exception) -> str:
    return str(error.__cause__ or error).partition("\n")[0]


class Sampler:
    """Chooses trials' values. Listed ones are kept as JSON, as Optuna takes no lists or dicts."""

    def __init__(self, sweep: SweepConfig, study: optuna.Study) -> None:
        self._study = study
        self._distributions = {key: _distribution(v) for key, v in sweep.parameters.items()}
        self._listed = {key for key, v in sweep.parameters.items() if isinstance(v, list)}
        self._search = TPESampler(constant_liar=True) if sweep.search == "tpe" else RandomSampler()

    def begin(self, point: Point) -> tuple[optuna.Trial, Point]:
        """Returns a new trial, with sampled values for the keys that `point` lacks."""
        fixed = {key: json.dumps(v) if key in self._listed else v for key, v in point.items()}
        self._study.sampler = PartialFixedSampler(fixed, self._search)
        trial = self._study.ask(self._distributions)
        return trial, self._point(trial.params)

    def begin_another(self, tried: Collection[Point]) -> tuple[optuna.Trial, Point]:
        """Returns a trial of an untried point, drawn at random if the search repeats itself."""
        trial, point = self.begin({})
        if point not in tried:
            return trial, point
        repeat = self._study.tell(trial, state=TrialState.FAIL)
        draw = partial(RandomSampler().sample_independent, self._study, repeat)
        for _ in range(_MOST_DRAWS):
            point = self._point({key: draw(key, d) for key, d in self._distributions.items()})
            if point not in tried:
                break
        return self.begin(point)

    def _point(self, params: dict[str, Any]) -> Point:
        return {
            key: json.loads(params[key]) if key in self._listed else params[key]
            for key in self._distributions
        }


def _distribution(values: list[Any] | Range) -> distributions.BaseDistribution:
    if isinstance(values, list):
        return distributions.CategoricalDistribution([json.dumps(value) for value in values])
    if values.is_integer:
        return distributions.IntDistribution(int(values.low), int(values.high), values.log)
    return distributions.FloatDistribution(values.low, values.high, values.log)
