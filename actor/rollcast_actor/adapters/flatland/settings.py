"""Reads Flatland's `env.kwargs`, in which Flatland's own arguments keep their names."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from rollcast_common.errors import UsageError, suggest

# These settings fix the spaces, which cannot change during a run.
_SHAPING_SPACES = ("tree_depth", "by_route", "status")


def _number(default: float | None, least: float = -math.inf, most: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (least, most)})


@dataclass(frozen=True, kw_only=True)
class FlatlandSettings:
    """docs/flatland.md describes each setting."""

    width: int = _number(30, 1)
    height: int = _number(30, 1)
    max_num_cities: int = _number(2, 2)
    grid_mode: bool = False
    max_rails_between_cities: int = _number(2, 1)
    max_rail_pairs_in_city: int = _number(2, 1)
    p_level_free: float = _number(0.0, 0, 1)
    episodes_per_map: int = _number(1, 1)

    number_of_agents: int = _number(3, 1)
    speed_ratio_map: dict[float, float] | None = None
    malfunction_rate: float = _number(0.0, 0)
    min_duration: int = _number(20, 0)
    max_duration: int = _number(50, 0)
    timetable: bool = True
    horizon: int | None = _number(None, 2)

    tree_depth: int = _number(2, 1, 6)
    predictor_depth: int = _number(30, 0)
    by_route: bool = False
    status: bool = False

    arrival_reward: float = _number(1.0)
    deadlock_reward: float = _number(-1.0)
    timeout_reward: float = _number(-0.5)
    delay_reward: float = _number(-0.01)
    flatland_reward: float = _number(0.0)

    def updated(self, given: Mapping[str, Any]) -> "FlatlandSettings":
        """Returns a copy with these values, or raises one `UsageError` with every problem."""
        fields = {one.name: one for one in dataclasses.fields(self)}
        values, problems = {}, []
        for name, value in given.items():
            if name not in fields:
                hint = suggest(str(name), fields) or f" There are {', '.join(fields)}."
                problems.append(f"Flatland has no setting {name!r}.{hint}")
                continue
            try:
                values[name] = _read(fields[name], value)
            except ValueError as error:
                problems.append(f"Flatland's {name} should be {error}, not {value!r}.")
        settings = dataclasses.replace(self, **values)
        if settings.min_duration > settings.max_duration:
            problems.append(
                f"Flatland's min_duration should be at most max_duration, {settings.max_duration}."
            )
        if problems:
            raise UsageError("\n".join(problems))
        return settings

    def for_lesson(self, parameters: Mapping[str, Any]) -> "FlatlandSettings":
        """Returns a copy with a lesson's parameters, rounded where whole numbers are needed."""
        whole = {one.name for one in dataclasses.fields(self) if one.type in (int, int | None)}
        settings = self.updated(
            {
                name: round(value) if name in whole and isinstance(value, float) else value
                for name, value in parameters.items()
            }
        )
        for name in _SHAPING_SPACES:
            if getattr(settings, name) != getattr(self, name):
                raise UsageError(
                    f"A lesson cannot change Flatland's {name}, which fixes the model's inputs. "
                    "Set it in env.kwargs."
                )
        return settings


def _read(setting: dataclasses.Field[Any], value: Any) -> Any:
    """Returns the checked value, or raises a `ValueError` that says what it should be."""
    if value is None and setting.default is None:
        return None
    if setting.name == "speed_ratio_map":
        return _read_speeds(value)
    if setting.type is bool:
        if not isinstance(value, bool):
            raise ValueError("true or false")
        return value
    least, most = setting.metadata["range"]
    whole = setting.type is not float
    is_number = type(value) in (int, float) and math.isfinite(value)
    if not (is_number and least <= value <= most) or (whole and value % 1):
        bounds = f" from {least}" * math.isfinite(least) + f" to {most}" * math.isfinite(most)
        raise ValueError(f"a {'whole ' * whole}number{bounds}")
    return int(value) if whole else float(value)


def _read_speeds(value: Any) -> dict[float, float]:
    """Reads `speed_ratio_map`, whose keys are text because the settings travel as JSON."""
    wanted = ValueError(
        "a map from speeds of 1/20 to 1 to shares that add up to 1, such as {1/1: 0.7, 1/2: 0.3}"
    )
    try:
        shares = {float(Fraction(speed)): float(share) for speed, share in value.items()}
    except (ArithmeticError, AttributeError, TypeError, ValueError):
        raise wanted from None
    total = sum(shares.values())
    if not abs(total - 1) <= 0.02 or not all(0.05 <= s <= 1 and shares[s] >= 0 for s in shares):
        raise wanted
    return {speed: share / total for speed, share in shares.items()}
