"""Slows a run that only has to keep going, so that it leaves the cores to other tests."""

import time


class Pause:
    def on_update(self, run):
        time.sleep(0.08)
