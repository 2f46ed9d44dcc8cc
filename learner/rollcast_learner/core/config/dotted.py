"""Names nested settings by dotted keys, as `--set` does."""

from collections.abc import Iterator, Mapping
from typing import Any


def dotted_items(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value that is no mapping, under its whole key. `key` is that of `value`."""
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from dotted_items(inner, f"{key}.{name}" if key else str(name))
    else:
        yield key, value
