"""The parts of a config that go to the user's own code, and so may hold secrets."""

from typing import Any

from rollcast_common.user_code.references import is_reference


def holds_arguments(values: Any) -> bool:
    """True if nested settings have `kwargs`, or arguments for a wrapper or a callback."""
    if isinstance(values, list):
        return any(map(holds_arguments, values))
    return isinstance(values, dict) and any(
        bool(inner) if key == "kwargs" or is_reference(str(key)) else holds_arguments(inner)
        for key, inner in values.items()
    )


def without_arguments(env: dict[str, Any]) -> dict[str, Any]:
    """What acting needs of an `env` section: its id, and how its observations are prepared."""
    wrappers = [next(iter(entry)) if holds_arguments(entry) else entry for entry in env["wrappers"]]
    return {"id": env["id"], "wrappers": wrappers}
