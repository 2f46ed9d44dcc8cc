"""YAML 1.2, with the line of every key."""

import io
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.tokens import ScalarToken

from rollcast_common.errors import UsageError
from rollcast_common.store import Location

KeyPath: TypeAlias = tuple[str | int, ...]

_NO_BREAK_SPACE = "this line has a no-break space, as web pages do. Type a plain one"
# What pasted text brings with it. The parser's own error is obscure, and often for a later line.
_PASTED = {
    rb"[^#]*\xc2\xa0": _NO_BREAK_SPACE,
    rb"\s*```": "this line is a Markdown fence. Delete it",
    rb"\s*//": "neither JSON nor YAML has // comments. Delete it",
}


class _Constructor(SafeConstructor):
    """Leaves dates as text, which YAML 1.2 does and JSON needs."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class _Representer(SafeRepresenter):
    """Quotes text that `read_file` would otherwise refuse."""

    def represent_text(self, text: str) -> Any:
        style = '"' if "\u00a0" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Representer.add_representer(str, _Representer.represent_text)


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    # They are reported by `read_file`, together with every other mistake.
    yaml.allow_duplicate_keys = True
    return yaml


def read_file(path: Location) -> tuple[dict[str, Any], dict[KeyPath, str], list[str]]:
    """A config file's values, the `file:line` of each key, and its duplicate keys as problems."""
    try:
        content = path.read_bytes()
        _refuse_no_break_spaces(content, path)
        values, root = _yaml().load(content), _yaml().compose(content)
    except OSError as error:
        raise UsageError(f"Cannot read the config {path}: {error.strerror}.") from None
    except MarkedYAMLError as error:
        _refuse_pasted(content, path)
        problem = f"{error.problem} {error.context or ''}".strip()
        if "'\\t'" in problem:
            problem = "YAML does not allow a tab here. Indent with spaces"
        raise UsageError(f"{path}:{error.problem_mark.line + 1}: {problem}.") from None
    except (YAMLError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise UsageError(f"{path} is not YAML in UTF-8 or UTF-16: {reason}.") from None
    if not isinstance(values, dict | None):
        _refuse_pasted(content, path)
        raise UsageError(f"{path}:1: a config is made of `key: value` lines, such as `steps: 1e6`.")

    origins: dict[KeyPath, str] = {}
    problems = []
    for keys, line in _key_lines(root, (), ()):
        if keys in origins:
            name = ".".join(map(str, keys))
            problems.append(f"{path}:{line}: {name} is also set at {origins[keys]}. Remove one.")
        origins.setdefault(keys, f"{path}:{line}")
    return values or {}, origins, problems


def _refuse_pasted(content: bytes, path: Location) -> None:
    for number, line in enumerate(content.splitlines(), 1):
        for pattern, problem in _PASTED.items():
            if re.match(pattern, line):
                raise UsageError(f"{path}:{number}: {problem}.") from None


def _refuse_no_break_spaces(content: bytes, path: Location) -> None:
    """Outside quotes, where YAML would silently take one for a part of a key or a value."""
    for token in _yaml().scan(content):
        if isinstance(token, ScalarToken) and token.plain and "\u00a0" in token.value:
            raise UsageError(f"{path}:{token.start_mark.line + 1}: {_NO_BREAK_SPACE}.")


def _key_lines(
    node: Node, keys: KeyPath, parents: tuple[Node, ...]
) -> Iterator[tuple[KeyPath, int]]:
    if node in parents:
        raise UsageError(f"Line {node.start_mark.line + 1} of the config contains itself.")
    if isinstance(node, MappingNode):
        for key, value in node.value:
            if key.value != "<<":
                yield (*keys, str(key.value)), key.start_mark.line + 1
                yield from _key_lines(value, (*keys, str(key.value)), (*parents, node))
    elif isinstance(node, SequenceNode):
        for index, item in enumerate(node.value):
            yield (*keys, index), item.start_mark.line + 1
            yield from _key_lines(item, (*keys, index), (*parents, node))


def read_value(text: str) -> Any:
    """A value from the command line, as a file would have it; text if it is not YAML."""
    try:
        return _yaml().load(text)
    except (YAMLError, ValueError):
        return text


def write(values: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(values, text)
    return text.getvalue()
