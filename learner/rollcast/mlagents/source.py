"""A YAML or JSON file as a tree of entries, each with its line."""

from dataclasses import dataclass, field
from pathlib import Path

from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from rollcast_common.errors import UsageError
from rollcast_learner.core.config import yaml_text
from rollcast_learner.core.config.yaml_dialect import new_yaml


@dataclass(eq=False)
class Entry:
    """A key and its value, or an item of a list, which goes by the list's key."""

    file: Path
    line: int
    key: str
    value: "str | list[Entry] | dict[str, Entry] | None"
    """A scalar stays text until its key says what it is. ML-Agents reads YAML 1.1, in which `no`
    is false, and yet a behaviour may be called `No` or `1e3`."""
    replaced: "list[Entry]" = field(default_factory=list)
    """Keys that this mapping has again further down. ML-Agents takes the last."""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def mapping(self) -> "dict[str, Entry]":
        return self.value if isinstance(self.value, dict) else {}

    @property
    def children(self) -> "list[Entry]":
        return self.value if isinstance(self.value, list) else list(self.mapping.values())


def read(path: Path) -> Entry:
    # For its errors. Its values will not do: of a repeated key, they have the first.
    yaml_text.read_file(path)
    root = new_yaml().compose(path.read_bytes())
    if not isinstance(root, MappingNode) or not root.value:
        raise UsageError(f"{path}:1: the file has no settings. Give one that ML-Agents reads.")
    return _entry(path, path.name, root, root)


def _entry(path: Path, key: str, start: Node, node: Node) -> Entry:
    entry = Entry(path, start.start_mark.line + 1, key, None)
    if isinstance(node, SequenceNode):
        entry.value = [_entry(path, key, item, item) for item in node.value]
    elif isinstance(node, MappingNode):
        own: dict[str, Entry] = {}
        inherited: dict[str, Entry] = {}
        for name, value in node.value:
            child = _entry(path, str(name.value).strip(), name, value)
            if child.key == "<<":
                for base in child.value if isinstance(child.value, list) else [child]:
                    inherited = base.mapping | inherited
                continue
            if child.key in own:
                entry.replaced.append(own[child.key])
            own[child.key] = child
        entry.value = inherited | own
    elif node.tag != "tag:yaml.org,2002:null":
        entry.value = node.value
    return entry
