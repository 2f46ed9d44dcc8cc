"""Files that repeat what the code says, and must not fall behind it."""

import runpy
import tomllib
from pathlib import Path

from rollcast_learner.reporting.metrics import DIAGNOSTICS, RUN_METRICS

ROOT = Path(__file__).parent.parent


def project(path):
    return tomllib.loads((ROOT / path).read_text())["project"]


def test_the_slim_actor_is_a_subset_of_the_whole():
    whole, slim = project("pyproject.toml"), project("actor/pyproject.toml")
    assert slim["version"] == whole["version"]
    assert set(slim["dependencies"]) < set(whole["dependencies"])
    assert slim["optional-dependencies"].items() <= whole["optional-dependencies"].items()


def test_the_settings_page_is_current():
    page = runpy.run_path(str(ROOT / "docs/settings.py"))["page"]
    assert (ROOT / "docs/settings.md").read_text() == "\n".join(page()) + "\n", "make settings"


def test_every_metric_is_documented():
    page = (ROOT / "docs/metrics.md").read_text()
    names = [metric.name for metric in RUN_METRICS] + list(DIAGNOSTICS)
    assert [name for name in names if f"`{name}`" not in page] == []
