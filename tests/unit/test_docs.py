"""The docs name all that is public, and do not fall behind the code."""

import os
import re
import runpy
from pathlib import Path

import rollcast
from rollcast_learner.reporting.metrics import DIAGNOSTICS, RUN_METRICS, SIZES
from support.paths import ROOT

SOURCES = (
    "actor",
    "benchmarks",
    "common",
    "deploy",
    "docs",
    "examples",
    "learner",
    "proto",
    "tests",
)
PUBLIC_METHODS = {
    "Algorithm": "update observe exploration",
    "Batch": "discounts",
    "Callback": "on_episode_start on_episode_end on_update on_evaluation",
    "Evaluation": "to_json",
    "Model": "forward",
    "Optimizer": "minimize",
    "Policy": "reset make_env export",
    "PolicyStore": "snapshot load configure",
    "RunState": "stop",
    "Schedule": "at",
}


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs/api.md").read_text()
    names = [*rollcast.__all__]
    for owner, methods in PUBLIC_METHODS.items():
        assert all(hasattr(getattr(rollcast, owner), name) for name in methods.split()), owner
        names += methods.split()
    assert [name for name in names if not re.search(rf"[`.]{name}\b", page)] == []


def test_the_settings_page_is_current():
    page = runpy.run_path(str(ROOT / "docs/settings.py"))["page"]
    assert (ROOT / "docs/settings.md").read_text() == "\n".join(page()) + "\n", "make settings"


def test_every_metric_is_documented():
    page = (ROOT / "docs/metrics.md").read_text()
    names = [metric.name for metric in RUN_METRICS] + list(DIAGNOSTICS | SIZES)
    assert [name for name in names if f"`{name}`" not in page] == []


def text_files():
    """The project's own, found without git, which a source archive lacks."""
    files = [path for path in ROOT.iterdir() if path.is_file() and not path.name.startswith(".")]
    for source in SOURCES:
        for folder, inner, names in os.walk(ROOT / source):
            inner[:] = [name for name in inner if not re.match(r"\.|__|node_modules", name)]
            files += [Path(folder, name) for name in names]
    return {
        path: data.decode(errors="replace")
        for path in files
        if b"\0" not in (data := path.read_bytes())
    }


def prose(markdown):
    return re.sub(r"(?ms)^```.*?^```", "", markdown)


def anchors(markdown):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(markdown))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_and_references_to_the_docs_lead_somewhere():
    files, broken = text_files(), []
    for path, text in files.items():
        links = [
            (ROOT, name) for name in re.findall(r"(?<![\w/])docs/[\w-]+\.\w+(?:#[\w-]+)?", text)
        ]
        if path.suffix == ".md":
            links += [(path.parent, name) for name in re.findall(r"\]\(([^):]+)\)", prose(text))]
        for base, link in links:
            name, _, anchor = link.partition("#")
            target = Path(os.path.normpath(base / name)) if name else path
            if not target.exists() or (anchor and anchor not in anchors(files.get(target, ""))):
                broken.append(f"{path.relative_to(ROOT)}: {link}")
    assert ROOT / "README.md" in files
    assert broken == []
