"""Readable ids for the cases of parametrised tests."""

import enum

import pytest


def cases(names, values_by_id):
    """Works as `pytest.mark.parametrize` does, but takes a mapping from each id to its values."""
    return pytest.mark.parametrize(names, list(values_by_id.values()), ids=list(values_by_id))


def id_of(name, value):
    """Returns an id for a value that means nothing without its name, as in `overlap=True`."""
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, int | float):
        return f"{name}={value}"
    return None
