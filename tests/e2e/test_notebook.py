"""The example notebook runs in a real kernel, and the page for newcomers as one script."""

import re
from pathlib import Path

import pytest

from support.paths import EXAMPLES, ROOT
from support.processes import csv_rows


def test_the_notebook_does_the_whole_job(monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(Path("jupyter").absolute()))
    notebook = nbformat.read(EXAMPLES / "battery.ipynb", as_version=4)
    checks = (
        "assert result.baseline.interval[0] > 0, result\n"
        "assert result.metrics['traded'] > 6 and history.updates['custom/settled'][-1] == 1\n"
        "assert rollcast.load_policy('battery-policy')(cheap_and_empty) == 2"
    )
    notebook.cells.append(nbformat.v4.new_code_cell(checks))
    nbclient.NotebookClient(notebook, timeout=200).execute()

    def outputs_of(code):
        return next(cell.outputs for cell in notebook.cells if code in cell.source)

    shown = outputs_of("rollcast.train(")
    (view,) = (output.data for output in shown if output.output_type == "display_data")
    assert "<polyline" in view["text/html"] and view["text/plain"].startswith("100%")
    assert not any("steps/s" in output.get("text", "") for output in shown)
    assert "image/png" in outputs_of("rollcast.plot(")[-1].data
    (run,) = Path("runs").iterdir()
    assert len(csv_rows(run / "evaluations.csv")) == 1
    assert all(Path(name).is_file() for name in ("battery.pdf", "battery.onnx"))
    assert Path("battery-policy/results.json").is_file()


def test_the_snippets_for_users_of_other_libraries_run(start):
    snippets = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/migrating.md").read_text())
    Path("script.py").write_text("\n".join(snippets))
    assert (
        len(snippets) == 3 and "On the same seeds, random" in start("python", "script.py").exits()
    )
