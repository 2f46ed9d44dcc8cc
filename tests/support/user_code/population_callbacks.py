"""Callbacks that make it visible whose weights a member of a population has."""

import math
import time
from pathlib import Path

import rollcast


class Birthmark(rollcast.Callback):
    """Writes the exponent of the first learning rate into a weight, and reports that weight.

    The rates are too low to change it. `ruinous` is an exponent at which the first update fails.
    While there is a file `hold`, updates from `held_from` on wait.
    """

    def __init__(self, ruinous=None, held_from=math.inf):
        self.ruinous, self.held_from = ruinous, held_from

    def on_update(self, run):
        snapshot, updates = run.policies.snapshot(), run.metrics["updates"]
        exponent = round(-math.log10(run.metrics["learning_rate"]))
        bias = snapshot.weights[min(key for key in snapshot.weights if key.endswith("bias"))]
        if updates == 1 and abs(bias[0]) < 1:
            assert exponent != self.ruinous, "=ruined"
            bias[0] = exponent
            run.policies.load("default", snapshot)
        while updates >= self.held_from and Path("hold").exists():
            Path("held").touch()
            time.sleep(0.05)
        return {"mark": round(float(bias[0])), "exponent": exponent}
