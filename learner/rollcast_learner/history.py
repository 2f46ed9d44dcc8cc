"""All that a run leaves behind, and how it is picked up again."""

import logging
from pathlib import Path
from typing import Any

from rollcast_common.steps import Episodes
from rollcast_learner import limits
from rollcast_learner.checkpoints import directory
from rollcast_learner.checkpoints.directory import RunDirectory
from rollcast_learner.checkpoints.format import Checkpoint, PolicyState
from rollcast_learner.checkpoints.keeper import Keeper, load_newest
from rollcast_learner.checkpoints.starts import Starts
from rollcast_learner.config.run import Config
from rollcast_learner.reporting.records import Records
from rollcast_learner.reporting.stats import Stats

log = logging.getLogger("rollcast")


def restore(path: Path, config: Config, stats: Stats, starts: Starts) -> Checkpoint | None:
    """Load the newest checkpoint, and set the counters to it. Writes nothing."""
    checkpoint = load_newest(path / directory.CHECKPOINTS)
    if checkpoint is None:
        log.info("%s has no checkpoint to resume, so the run starts from the beginning.", path)
        return None
    before = Config.model_validate(checkpoint.config)
    stats.set_state(checkpoint.run["stats"])
    starts.continue_from(**checkpoint.run["starts"])
    log.info("Resuming %s at step %s.", path, f"{stats.steps:,}")
    old, new = (c.algo.lr.at(limits.progress(c, stats)) for c in (before, config))
    if f"{old:.3g}" != f"{new:.3g}":
        log.info("The learning rate was %.3g, and under the new settings is %.3g.", old, new)
    return checkpoint


class History:
    """Writes the run directory, from where `resumed` left off."""

    def __init__(
        self,
        run_dir: RunDirectory,
        config: Config,
        stats: Stats,
        starts: Starts,
        resumed: Checkpoint | None,
    ) -> None:
        self.path = path = run_dir.path
        self._run_dir = run_dir
        self._stats = stats
        self._starts = starts
        starts.keep_in(path / directory.STARTS_FILE)
        # A summary marks a learner that has exited.
        (path / directory.SUMMARY_FILE).unlink(missing_ok=True)
        self.write_config(config, settled=resumed is not None)
        self.records = Records(path, stats, resumed.run["record_sizes"] if resumed else {})
        self.keeper = Keeper(path / directory.CHECKPOINTS, config.checkpoint, stats)

    def write_config(self, config: Config, settled: bool = True) -> None:
        """Until the spaces are known, defaults that depend on them are left out."""
        self._config: dict[str, Any] = config.model_dump(mode="json", exclude={"run_dir"})
        if not settled:
            for key in config.algo.image_defaults.keys() - config.algo.model_fields_set:
                del self._config["algo"][key]
        self._run_dir.write_config(self._config)

    def add_episodes(self, episodes: Episodes, actor: int, policy: str) -> None:
        self.records.write_episodes(episodes, actor, policy)
        if log.isEnabledFor(logging.DEBUG):
            ended = zip(episodes.returns, episodes.lengths, strict=True)
            for number, (earned, length) in enumerate(ended, self._stats.episodes + 1):
                log.debug(
                    "Episode %d: return %g, length %d, actor %d.", number, earned, length, actor
                )
        self._stats.add_episodes(episodes)

    def save(self, policies: dict[str, PolicyState]) -> None:
        run = {
            "stats": self._stats.get_state(),
            "starts": self._starts.to_json(),
            "record_sizes": self.records.flush(),
        }
        self.keeper.save(Checkpoint(self._config, run, policies), self._starts.incarnation)

    def close(self) -> None:
        try:
            self.keeper.close()
        finally:
            self.records.close()
