"""Opens the database that holds a study, and explains its failures without its password."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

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
