"""A callback that records when each update ends."""

import json
import time
from pathlib import Path
from typing import Any


class UpdateTimes:
    def __init__(self, path: str) -> None:
        self._path = Path(path)

    def on_update(self, run: Any) -> None:
        now, metrics = time.time(), run.metrics
        with self._path.open("a") as file:
            print(json.dumps([now, metrics["steps"], metrics["mean_return"]]), file=file)
