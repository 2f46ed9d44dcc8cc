"""Writes the dashboards in `dashboards/`. Run it with `make dashboards`."""

import json
from pathlib import Path

from learning_rows import LEARNING
from methods_rows import METHODS
from panels import SOURCE
from system_rows import SYSTEM

FOLDER = Path(__file__).with_name("dashboards")
GRID_WIDTH = 24

VARIABLES = [
    {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"},
    {
        "type": "query",
        "name": "run",
        "label": "Run",
        "datasource": SOURCE,
        "query": "label_values(rollcast_run_info, run)",
        "refresh": 2,  # Whenever the time range changes.
        "sort": 1,
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    },
]


def dashboard(name, description, rows):
    panels, top = [], 0
    for row in rows:
        width, height = GRID_WIDTH // len(row), 4 if row[0]["type"] == "stat" else 8
        for column, one in enumerate(row):
            place = {"x": column * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": place, **one})
        top += height
    return {
        "uid": f"rollcast-{name}",
        "title": f"Rollcast: {name}",
        "description": description,
        "tags": ["rollcast"],
        "schemaVersion": 39,
        "time": {"from": "now-30m", "to": "now"},
        "refresh": "10s",
        "graphTooltip": 1,  # One crosshair for all panels.
        "links": [
            {"type": "dashboards", "tags": ["rollcast"], "includeVars": True, "keepTime": True}
        ],
        "templating": {"list": VARIABLES},
        "panels": panels,
    }


def files():
    """Each file's name and text."""
    boards = [
        ("learning", "Is it learning?", LEARNING),
        ("system", "What is slowing it?", SYSTEM),
        ("methods", "How are its replay, curiosity and demonstrations doing?", METHODS),
    ]
    return {f"{one[0]}.json": json.dumps(dashboard(*one), indent=2) + "\n" for one in boards}


if __name__ == "__main__":
    for file_name, content in files().items():
        (FOLDER / file_name).write_text(content)
