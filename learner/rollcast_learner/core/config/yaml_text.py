"""Reads and writes Rollcast's YAML, with the line of every key and limits on a document's size."""

import io
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import Scanner
from ruamel.yaml.tag import Tag

from rollcast_common.errors import UsageError
from rollcast_common.storage.locations import Location

MAX_DEPTH = 64
MAX_FILE_BYTES = 4 << 20
_MAX_REPEATED = 100_000
_CHARACTERS_PER_VALUE = 100

BARE_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("yes", "Yes", "YES", "on", "On", "ON"), True),
    **dict.fromkeys(("no", "No", "NO", "off", "Off", "OFF"), False),
    "None": None,
}
"""People write these for true, false and null, although YAML 1.2 reads them as text."""
_BARE_WORD = "!bare-word"
KeyPath: TypeAlias = tuple[str | int, ...]

STORED_HEADER = "# Written by Rollcast. To run it again: rollcast train config.yaml\n"
_QUOTING_NOTE = "# Words such as no, off and None are text only in quotes.\n"
# Release 0.1.0 stored such words without quotes and without that note, and they were text.
_WORDS_ARE_TEXT = re.compile(
    rf"(?s)\W*{re.escape(STORED_HEADER[2:-1])}(?!.*{re.escape(_QUOTING_NOTE[:-1])})".encode()
)


class BareWord(str):
    """One of `BARE_WORDS`, written without quotes. What it means depends on where it goes."""


class LimitError(MarkedYAMLError):
    """The document is too deep, or its aliases make it too large."""


class Resolver(VersionedResolver):
    """Tells bare words from quoted text. Text such as `no` is therefore written in quotes."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and implicit[0] and value in BARE_WORDS:
            return Tag(suffix=_BARE_WORD)
        return super().resolve(kind, value, implicit)


class _Scanner(Scanner):
    """Takes a tab for a space anywhere but in the indentation, as YAML 1.2 does."""

    _last_line = -1

    def scan_to_next_token(self) -> None:
        reader = self.reader
        super().scan_to_next_token()
        while reader.peek() == "\t":
            blanks = 1
            while reader.peek(blanks) in " \t":
                blanks += 1
            if reader.line != self._last_line and reader.peek(blanks) not in "#\r\n\0":
                break
            reader.forward(blanks)
            super().scan_to_next_token()
        self._last_line = reader.line


class _Constructor(SafeConstructor):
    """Leaves dates as text, which YAML 1.2 does and JSON needs."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)
_Constructor.add_constructor(_BARE_WORD, lambda _, node: BareWord(node.value))


class _Representer(SafeRepresenter):
    """Writes a bare word that was never resolved as text."""


_Representer.add_representer(BareWord, lambda self, word: self.represent_str(str(word)))


def new_yaml(words_are_text: bool = False) -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner, yaml.Resolver = _Scanner, VersionedResolver if words_are_text else Resolver
    yaml.Constructor, yaml.Representer = _Constructor, _Representer
    # Repeated keys are reported by `read_file`, together with every other mistake.
    yaml.allow_duplicate_keys = True
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    return yaml


def check_limits(content: bytes | str) -> None:
    """Raises `LimitError` before anything is built, by counting what each alias stands for."""
    anchors: dict[str, tuple[int, int]] = {}
    unclosed: list[tuple[str | None, int, int]] = [(None, 0, 0)]  # Anchor, values and levels.
    repeated = 0
    for event in new_yaml().parse(content):
        anchor, size, levels = None, 0, 0
        if isinstance(event, CollectionStartEvent):
            unclosed.append((event.anchor, 1, 0))
        elif isinstance(event, CollectionEndEvent):
            anchor, size, levels = unclosed.pop()
            levels += 1
        elif isinstance(event, ScalarEvent):
            anchor, size = event.anchor, 1 + len(event.value) // _CHARACTERS_PER_VALUE
        elif isinstance(event, AliasEvent):
            size, levels = anchors.get(event.anchor, (1, 0))
            repeated += size
        if anchor:
            anchors[anchor] = size, levels
        parent, total, deepest = unclosed.pop()
        if len(unclosed) + levels > MAX_DEPTH:
            problem = f"lists and mappings may be nested at most {MAX_DEPTH} deep"
            raise LimitError(problem=problem, problem_mark=event.start_mark)
        if repeated > _MAX_REPEATED:
            problem = f"aliases may repeat at most {_MAX_REPEATED:,} values in all"
            raise LimitError(problem=problem, problem_mark=event.start_mark)
        unclosed.append((parent, total + size, max(deepest, levels)))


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
        _refuse_toml(path, content)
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
        _refuse_toml(path, content)
        raise UsageError(f"{path}:1: a config is made of `key: value` lines, such as `steps: 1e6`.")

    origins: dict[KeyPath, str] = {}
    problems = []
    for keys, line in _key_lines(root, (), ()):
        if keys in origins:
            name = ".".join(map(str, keys))
            problems.append(f"{path}:{line}: {name} is also set at {origins[keys]}. Remove one.")
        origins.setdefault(keys, f"{path}:{line}")
    return values, origins, problems


def _refuse_toml(path: Location, content: bytes) -> None:
    with suppress(ValueError, RecursionError):
        if tomllib.loads(content.decode("utf-8-sig")) or path.name.endswith(".toml"):
            raise UsageError(
                f"{path} is TOML, and a config is YAML. Write `steps: 1e6` for `steps = 1e6`, and "
                "`algo:` with indented keys below it for `[algo]`."
            )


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
