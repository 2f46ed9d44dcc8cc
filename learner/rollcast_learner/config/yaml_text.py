"""YAML 1.2, with the line of every key."""

import io
from collections.abc import Iterator
from typing import Any, TypeAlias

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.tokens import ScalarToken

from rollcast_common.errors import UsageError
from rollcast_common.store import Location

KeyPath: TypeAlias = tuple[str | int, ...]

# By what the parser's own words hold.
_PLAINER = {
    "'\\t'": "YAML does not allow a tab here. Indent with spaces",
    "'`'": "YAML does not allow a backtick here. If this is from Markdown, remove its fences",
}
_NO_BREAK_SPACE = "\u00a0"


class _Constructor(SafeConstructor):
    """Leaves dates as text, which YAML 1.2 does and JSON needs."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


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
        problem = f"{error.problem} {error.context or ''}".strip()
        problem = next((text for sign, text in _PLAINER.items() if sign in problem), problem)
        raise UsageError(f"{path}:{error.problem_mark.line + 1}: {problem}.") from None
    except (YAMLError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise UsageError(f"{path} is not YAML in UTF-8 or UTF-16: {reason}.") from None
    if not isinstance(values, dict | None):
        raise UsageError(f"{path}:1: a config is made of `key: value` lines, such as `steps: 1e6`.")

    origins: dict[KeyPath, str] = {}
    problems = []
    for keys, line in _key_lines(root, (), ()):
        if keys in origins:
            name = ".".join(map(str, keys))
            problems.append(f"{path}:{line}: {name} is also set at {origins[keys]}. Remove one.")
        origins.setdefault(keys, f"{path}:{line}")
    return values or {}, origins, problems


def _refuse_no_break_spaces(content: bytes, path: Location) -> None:
    """Text that is copied from a web page has them, and YAML takes them for part of a word."""
    for token in _yaml().scan(content):
        if isinstance(token, ScalarToken) and token.plain and _NO_BREAK_SPACE in token.value:
            raise UsageError(
                f"{path}:{token.start_mark.line + 1}: {token.value!r:.60} holds a no-break space. "
                "Type a plain one in its place, or put the text in quotes."
            )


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
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(values, text)
    return text.getvalue()
