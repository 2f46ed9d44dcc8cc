"""The sizes of a `--sync` run, which follow from its number of envs alone."""

import logging
import math
from dataclasses import replace

from rollcast_common.logs import log
from rollcast_learner.training.config import TrainerConfig
from rollcast_learner.training.sizing.replay import replay_choices
from rollcast_learner.training.sizing.sizes import SizeRule


def fit_rounds(config: TrainerConfig) -> TrainerConfig:
    """Returns a `--sync` config with a batch that is the same number of unrolls from every env.

    A fleet that fills more than the default batch also gets the sizes that the user left open.
    """
    algo, envs = config.algo, (config.actors or 1) * config.envs_per_actor
    if not config.sync:
        return config
    if config.auto_size and (replay := algo.replay_settings):
        # No clock may decide, so the replay gets the least work that the rule allows.
        limits = envs, config.steps or math.inf, math.inf
        chosen = replay_choices(replay, replay.open_keys, *limits)[-1]._asdict()
        algo = algo.model_copy(update={"replay": replay.model_copy(update=chosen)})
    elif config.auto_size and algo.open_keys and envs > algo.batch_columns:
        rule = SizeRule(algo, algo.open_keys, max_lag=0, recurrent=bool(config.model.recurrent))
        # Actors wait for each update, so it gets no more than a middling amount of work.
        choices = rule.choices(envs)
        sizes = choices[len(choices) // 2] if "epochs" in algo.open_keys else choices[-1]
        if "batch_size" in algo.open_keys:
            columns = min(sizes.batch_columns, max(envs, algo.batch_size // sizes.unroll_length))
            sizes = replace(sizes, batch_size=columns * sizes.unroll_length)
        algo = sizes.applied_to(algo)
    size = -(-algo.batch_columns // envs) * envs * algo.unroll_length
    if size != config.algo.batch_size:
        log.log(
            logging.WARNING if "batch_size" in config.algo.model_fields_set else logging.INFO,
            f"algo.batch_size is raised from {config.algo.batch_size} to {size}, so that each "
            f"round has whole unrolls of {envs} envs.",
        )
        algo = algo.model_copy(update={"batch_size": size})
    return config.model_copy(update={"algo": algo})
