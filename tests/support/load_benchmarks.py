"""Loads the benchmark scripts that it is given, and prints the help of each that has one.

They share this process, so that torch is imported once. It is not that of the tests, because the
scripts change `sys.path`, patch classes and have names such as `learning`.
"""

import ast
import importlib
import json
import runpy
import sys
from pathlib import Path

import pytest


def load(script):
    source = script.read_text()
    importlib.import_module(script.stem)
    for node in ast.walk(ast.parse(source)):  # Some import Rollcast only inside their functions.
        if isinstance(node, ast.ImportFrom) and node.module.startswith("rollcast"):
            exec(ast.unparse(node), {})
    if "argparse" in source:
        sys.argv = [str(script), "--help"]
        with pytest.raises(SystemExit, match=r"^0$"):
            runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    scripts = [Path(word) for word in sys.argv[1:]]
    sys.path[0] = str(scripts[0].parent)
    for script in scripts:
        load(script)

    import learning
    import reporting

    # These replace methods of the actor and the learner by name.
    reporting.switch_the_actor()
    reporting.CountUpdates("unused", 1)

    # The page has one place for each table that `make learning` rewrites.
    results = json.loads(learning.RESULTS.read_text())
    for table in (learning.table, learning.delayed_table):
        learning.with_table(learning.PAGE.read_text(), table(results))
