"""A class's name tells a reader which class is meant, anywhere in the source."""

import ast
from collections import defaultdict

from support.paths import ROOT

# Names that more than one class may have, each with its reason.
SHARED: dict[str, str] = {}


def test_no_two_classes_share_a_name_without_a_reason():
    files = defaultdict(list)
    for path in (
        p for top in ("common", "actor", "learner") for p in ROOT.glob(f"{top}/rollcast*/**/*.py")
    ):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                files[node.name.lstrip("_")].append(str(path.relative_to(ROOT)))
    assert "Config" in files
    repeated = {name: paths for name, paths in files.items() if len(paths) > 1}
    assert repeated.keys() == SHARED.keys(), repeated
