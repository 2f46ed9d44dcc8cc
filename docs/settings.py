"""Prints docs/settings.md from the config's types. `make settings` runs it."""

import ast
import inspect
import json
import textwrap
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from types import UnionType
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from rollcast.sweeps.config import SweepConfig
from rollcast_learner.algorithms import BUILT_IN, find_algorithm
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.config.section import Section
from rollcast_learner.core.config.task import CurriculumConfig, PolicyConfig
from rollcast_learner.core.schedule import Schedule
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.defaults import RULES

HEAD = """\
# Settings

Every config key, generated from the types by `make settings`. [Configuration](configuration.md)
says where to set them."""


def shown(value: Any) -> str:
    plain = to_jsonable_python(value)
    if isinstance(plain, dict) and "start" in plain:
        plain = {"start": plain["start"], "end": plain["end"]}
    return "`" + json.dumps(plain).replace('"', "") + "`"


def _other_defaults(section: BaseModel) -> dict[str, dict[str, Any]]:
    if isinstance(section, ModelConfig):
        return {f"for `{name}`": find_algorithm(name).Config.model_defaults for name in BUILT_IN}
    return {
        "with large images": getattr(section, "image_defaults", {}),
        "with small images": getattr(section, "small_image_defaults", {}),
        "in self-play": getattr(section, "self_play_defaults", {}),
        "with only continuous actions": getattr(section, "continuous_defaults", {}),
    }


@cache
def _field_docstrings(kind: type[Section]) -> dict[str, str]:
    """Pydantic could read these too, but would do so at every start of a learner."""
    found = {}
    for pair in pairwise(ast.parse(inspect.getsource(kind)).body[0].body):
        match pair:
            case ast.AnnAssign(ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                found[key] = text
    return found


def _description(kind: type[BaseModel], key: str) -> str | None:
    """A subclass that only changes a default inherits the description."""
    texts = (_field_docstrings(each).get(key) for each in kind.mro() if issubclass(each, Section))
    return next(filter(None, texts), None)


def _required(kind: type[BaseModel]) -> dict[str, None]:
    return {key: None for key, field in kind.model_fields.items() if field.is_required()}


def table(title: str, section: BaseModel, skipped: set[str]) -> Iterator[str]:
    yield f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|"
    yield from rows(section, "", skipped)


def rows(section: BaseModel, prefix: str, skipped: set[str]) -> Iterator[str]:
    for key, field in type(section).model_fields.items():
        description = _description(type(section), key)
        if key in skipped or not description:
            continue
        value, kind = getattr(section, key), field.annotation
        kinds = get_args(kind) if isinstance(kind, UnionType) else [kind]
        inner = [
            k for k in kinds if isinstance(k, type) and issubclass(k, Section) and k is not Schedule
        ]
        default = shown(value)
        for case, others in _other_defaults(section).items():
            if key in others:
                default += f"; {case} {shown(others[key])}"
        if isinstance(section, ModelConfig) and key in RULES:
            default += f"; for `ppo`, `impala`, `poca` and `bc` {RULES[key]}"
        if key == "gamma" and getattr(section, "adapts_gamma", False):
            default = default.replace(shown(value), "`auto`")
        if key in getattr(section, "open_keys", ()):
            default = f"`auto`, [from](scale.md#how-a-run-sizes-itself) {default}"
        if not (inner and value):
            yield f"| `{prefix}{key}` | {default} | {' '.join(description.split())} |"
        for nested in inner:
            yield from rows(
                value or nested.model_construct(**_required(nested)), f"{prefix}{key}.", set()
            )


def algorithm_tables() -> Iterator[str]:
    """An algorithm that shares most of its rows with an earlier one lists only the others."""
    earlier: dict[str, dict[str, str]] = {}
    for name in BUILT_IN:
        own = {row.split()[1]: row for row in rows(find_algorithm(name).Config(), "", set())}
        shared = {n: {k for k in own if own[k] == other.get(k)} for n, other in earlier.items()}
        like = max(shared, key=lambda n: len(shared[n]) - len(earlier[n].keys() - own), default="")
        same = shared[like] if like and 2 * len(shared[like]) > len(own) else set()
        yield f"\n## `algo`, with `name: {name}`\n"
        if same:
            sections = {k.split(".")[0] + "`" for k in own}
            lacks = [k for k in earlier[like] if k not in own and k not in sections]
            top = [k for k in lacks if k.split(".")[0] + "`" not in lacks]
            without = f", without {', '.join(top)}," if top else ""
            link = f"[`{like}`](#algo-with-name-{like})"
            yield textwrap.fill(f"The keys of {link}{without} apply. These differ or are new:", 105)
            yield ""
        yield "| Key | Default | Meaning |\n|---|---|---|"
        yield from (row for key, row in own.items() if key not in same)
        earlier[name] = own


def page() -> Iterator[str]:
    config = Config()
    sections = {key: value for key, value in config if isinstance(value, BaseModel)}
    sections["model"] = ModelConfig()
    yield HEAD
    yield from table("Top level", config, set(sections))
    for key, section in sections.items():
        if key != "algo":
            yield from table(f"`{key}`", section, set())
    own = table("`policies.NAME`", PolicyConfig(), set())
    yield from (row for row in own if not row.startswith(("| `curiosity.", "| `demonstrations.")))
    yield from table("`curricula.NAME`", CurriculumConfig.model_construct(parameters={}), set())
    yield from table("`sweep`", SweepConfig.model_construct(parameters={}), set())
    yield from algorithm_tables()


if __name__ == "__main__":
    print(*page(), sep="\n")
