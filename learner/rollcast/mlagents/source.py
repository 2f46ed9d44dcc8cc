"""Parses a YAML or JSON file into a tree of settings that know their lines."""

from dataclasses import dataclass, field
from pathlib import Path

from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from rollcast_common.errors import UsageError
from rollcast_learner.core.config import yaml_text
from rollcast_learner.core.config.yaml_dialect import new_yaml


@dataclass(eq=False)
class Setting:
    """A key and its value. An item of a list has the list's key."""

    file: Path
    line: int
    key: str
    value: "str | list[Setting] | dict[str, Setting] | None"
    """A scalar stays text until its key says what it is. ML-Agents reads YAML 1.1, in which `no`
    is false, and yet a behaviour may be called `No` or `1e3`."""
    replaced: "list[Setting]" = field(default_factory=list)
    """Earlier settings of keys that this mapping repeats. ML-Agents takes the last."""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def mapping(self) -> "dict[str, Setting]":
        return self.value if isinstance(self.value, dict) else {}

    @property
    def children(self) -> "list[Setting]":
        return self.value if isinstance(self.value, list) else list(self.mapping.values())


def read_file(path: Path) -> Setting:
    # This is only for its errors. Its values would keep the first of a repeated key.
    yaml_text.read_file(path)
    root = new_yaml().compose(path.read_bytes())
    if not isinstance(root, MappingNode) or not root.value:
        raise UsageError(f"{path}:1: the file has no settings. Give one that ML-Agents reads.")
    return _parse(path, path.name, root, root)


def _parse(path: Path, key: str, start: Node, node: Node) -> Setting:
    entry = Setting(path, start.start_mark.line + 1, key, None)
    if isinstance(node, SequenceNode):
        entry.value = [_parse(path, key, item, item) for item in node.value]
    elif isinstance(node, MappingNode):
        own: dict[str, Setting] = {}
        inherited: dict[str, Setting] = {}
        for name, value in node.value:
            child = _parse(path, str(name.value).strip(), name, value)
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
