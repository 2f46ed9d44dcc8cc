"""Reads config files with the line of every key, and writes them."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from rollcast_common.errors import UsageError
from rollcast_common.storage.locations import Location
from rollcast_learner.core.config.yaml_dialect import (
    MAX_FILE_BYTES,
    LimitError,
    check_limits,
    new_yaml,
)

KeyPath: TypeAlias = tuple[str | int, ...]

STORED_HEADER = "# Written by Rollcast. To run it again: rollcast train config.yaml\n"
_QUOTING_NOTE = "# Words such as no, off and None are text only in quotes.\n"
# Release 0.1.0 stored such words without quotes and without that note, and they were text.
_WORDS_ARE_TEXT = re.compile(
    rf"(?s)\W*{re.escape(STORED_HEADER[2:-1])}(?!.*{re.escape(_QUOTING_NOTE[:-1])})".encode()
)


def read_file(path: Location) -> tuple[dict[str, Any], dict[KeyPath, str], list[str]]:
    """Returns a file's values, the `file:line` of each key, and a message for each repeated key."""
    try:
        content = _read(path)
        check_limits(content)
        values = new_yaml(words_are_text=bool(_WORDS_ARE_TEXT.match(content))).load(content)
        root = new_yaml().compose(content)
    except OSError as error:
        raise UsageError(f"Cannot read the config {path}: {error.strerror}.") from None
    except MarkedYAMLError as error:
        problem = f"{error.problem} {error.context or ''}".strip()
        if "'\\t'" in problem:
            problem = "YAML does not allow a tab here. Indent with spaces"
        raise UsageError(f"{path}:{error.problem_mark.line + 1}: {problem}.") from None
    except (YAMLError, ValueError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise UsageError(f"{path} is not YAML in UTF-8 or UTF-16: {reason}.") from None
    if values is None:
        raise UsageError(f"{path}:1: the file has no settings. Was it saved?")
    if not isinstance(values, dict):
        raise UsageError(f"{path}:1: a config is made of `key: value` lines, such as `steps: 1e6`.")

    origins: dict[KeyPath, str] = {}
    problems = []
    for keys, line in _key_lines(root, (), ()):
        if keys in origins:
            name = ".".join(map(str, keys))
            problems.append(f"{path}:{line}: {name} is also set at {origins[keys]}. Remove one.")
        origins.setdefault(keys, f"{path}:{line}")
    return values, origins, problems


def _read(path: Location) -> bytes:
    if not isinstance(path, Path):
        return path.read_bytes()
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES and not content.startswith(STORED_HEADER.encode()):
            raise UsageError(
                f"{path} is over {MAX_FILE_BYTES >> 20} MiB, the limit for a config. Keep data in "
                "a file of its own, and pass the env its path."
            )
        return content + file.read()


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
    """Reads a flag's value as a file would have it, or as text if it is not YAML."""
    try:
        check_limits(text)
        return new_yaml().load(text)
    except LimitError as error:
        raise UsageError(f"The value {text[:30]}... is refused: {error.problem}.") from None
    except (YAMLError, ValueError, TypeError):
        return text


def write(values: dict[str, Any]) -> str:
    new_yaml().dump(values, text := io.StringIO())
    return text.getvalue()


def write_stored(values: dict[str, Any]) -> str:
    """Returns the text of the config.yaml in a run directory."""
    return STORED_HEADER + _QUOTING_NOTE + write(values)
