"""The callbacks of the page on monitoring."""

import rollcast


class Lives(rollcast.Callback):
    def on_episode_start(self, episode):
        episode.data["lives"] = episode.info["lives"]

    def on_episode_end(self, episode):
        return {"lives_lost": episode.data["lives"] - episode.info["lives"]}


class Plateau(rollcast.Callback):
    def __init__(self, patience):
        self.patience, self.stale = patience, 0

    def on_evaluation(self, run):
        best = run.metrics["eval_return"] == run.metrics["best_eval_return"]
        self.stale = 0 if best else self.stale + 1
        if self.stale == self.patience:
            run.stop()
