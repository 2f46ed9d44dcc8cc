"""An environment parameter's value: a number, or a sampler in any of its spellings."""

import math
from typing import Any

from rollcast.mlagents.reader import Section, items, number
from rollcast.mlagents.report import Ledger, Verdict
from rollcast.mlagents.source import Entry

_KINDS = ("constant", "uniform", "gaussian", "multirangeuniform", "multirange_uniform")


def read_value(ledger: Ledger, entry: Entry) -> Any:
    if not isinstance(entry.value, dict):
        return number(ledger, entry)
    sampler = Section(ledger, [entry], "in a sampler")
    # Up to 0.17, the key has a hyphen and the sampler's parameters stand beside it.
    key = "sampler-type" if "sampler-type" in entry.value else "sampler_type"
    if not sampler.require(key):
        return 0
    kind = sampler.word(key, _KINDS, "constant")
    given = sampler
    if key == "sampler_type" and sampler.require("sampler_parameters"):
        given = sampler.section("sampler_parameters")
    given.note(Verdict.DROPPED, "Samplers have no seeds of their own, only the run's.", "seed")

    def any_number(key: str, default: float) -> float:
        return given.number(key, default, low=-math.inf)

    if kind == "constant":
        return any_number("value", 0)
    if kind == "gaussian":
        return {"gaussian": [any_number("mean", 1), given.number("st_dev", 1)]}
    if kind == "uniform":
        bounds = [any_number("min_value", 0), any_number("max_value", 1)]
        if bounds[0] > bounds[1]:
            ledger.refuse(entry, "min_value ({}) should be at most max_value ({}).".format(*bounds))
        return {"uniform": bounds}
    intervals = items(ledger, given.find("intervals"))
    return {"ranges": [_interval(ledger, interval) for interval in intervals] or [[0, 1]]}


def _interval(ledger: Ledger, entry: Entry) -> list[float]:
    ledger.read(entry)
    pair = [number(ledger, bound) for bound in entry.children]
    if len(pair) != 2 or pair[0] > pair[1] or entry.mapping:
        ledger.refuse(entry, "intervals should be pairs of low and high, like [[1, 2], [5, 8]].")
    return pair
