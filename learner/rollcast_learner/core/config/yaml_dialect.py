"""How Rollcast's YAML differs from ruamel's, and the limits on a document."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import Scanner
from ruamel.yaml.tag import Tag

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
