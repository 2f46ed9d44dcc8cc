"""A use of the policy store: a frozen opponent that takes the weights of the player's past selves.

`past_selves.yaml` shows the config. The snapshots are in each checkpoint, so a resumed run goes on
with the same ones.
"""

import random

import rollcast


class PastSelves(rollcast.Callback):
    def __init__(self, every=10, keep=5, player="player", opponent="opponent"):
        self.every, self.keep, self.player, self.opponent = every, keep, player, opponent

    def on_update(self, run):
        store, updates = run.policies, int(run.metrics["updates"])
        if updates % self.every == 0:
            store.snapshots[f"update {updates}"] = store.snapshot(self.player)
            for oldest in list(store.snapshots)[: -self.keep]:
                del store.snapshots[oldest]
            store.load(self.opponent, random.choice(list(store.snapshots.values())))
        return {"past_selves": len(store.snapshots)}
