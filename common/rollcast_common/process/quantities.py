"""Reads counts and durations as people type them."""

import re
from decimal import Decimal

_NUMBER = r"[0-9]{1,3}(?:,[0-9]{3})+|[0-9]+(?:_[0-9]+)*(?:\.[0-9]+)?|\.[0-9]+"
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}
_SECONDS: dict[str, int | Decimal] = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    "ms": Decimal("0.001"),
}
_LONGEST = 40


def read_count(text: str) -> int | None:
    """Returns the whole number in `500k`, `2.5M` or `1,000,000`, or None for any other text."""
    if not (found := re.fullmatch(rf"({_NUMBER}) ?([kmbg]?)", text.strip().lower())):
        return None
    if len(text) > _LONGEST or (found[2] and "," in text):  # `1,500k` may mean one and a half.
        return None
    number = Decimal(found[1].replace(",", "")) * _MULTIPLES[found[2]]
    return int(number) if number == int(number) else None


def read_duration(text: str) -> float | None:
    """Returns the seconds in `90s`, `2h` or `1h30m`, or None for any other text."""
    part, text = r"([0-9]+(?:\.[0-9]+)?) ?([a-z]+) ?", text.strip().lower()
    if len(text) > _LONGEST or not re.fullmatch(f"(?:{part})+", text):
        return None
    parts = re.findall(part, text)
    if any(unit not in _SECONDS for _, unit in parts):
        return None
    return float(sum(Decimal(number) * _SECONDS[unit] for number, unit in parts))


def read_seconds(text: str) -> float | None:
    """Returns a duration, or a count of seconds such as `3,600`. There, `m` means minutes."""
    return read_count(text) if (duration := read_duration(text)) is None else duration
