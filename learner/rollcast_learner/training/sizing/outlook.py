"""What a larger fleet would do for one policy, and which settings stand in its way."""

import math

from rollcast_learner.core.bottleneck import Outlook
from rollcast_learner.training.config import TrainerConfig
from rollcast_learner.training.sizing.sizes import MOST_LAG, SizeRule, Sizes

_ANY_FLEET = 1 << 24


def outlook(
    rule: SizeRule,
    sizes: Sizes,
    config: TrainerConfig,
    *,
    envs: float,
    row_bytes: float,
    noise_scale: float | None = None,
    headroom: float = 1,
    prefix: str = "",
) -> Outlook:
    """Returns the outlook of a policy that has these sizes for this many envs.

    Args:
        noise_scale: The gradient's, in rows for each rank, if it is known.
        headroom: How many times more rows the learner could take with less work on each.
        prefix: What the policy's `algo` keys begin with in the config.
    """
    largest = rule.choices(_ANY_FLEET)[-1]
    rows = min(
        max(1, largest.max_lag) * largest.batch_size, config.flow.max_queue_bytes / row_bytes
    )
    follows = "batch_size" in rule.open_keys and not rule.algo.replay_settings
    # Until the noise scale is known, the batch that the rule starts with stands in for it.
    useful = rule.useful_envs(noise_scale or largest.batch_size / 2) if follows else math.inf
    return Outlook(
        envs=envs,
        useful_envs=useful,
        room=rows / largest.unroll_length,
        headroom=headroom,
        more_room=_more_room(rule, sizes, config, envs * sizes.unroll_length, row_bytes, prefix),
        less_work=_less_work(rule, sizes, prefix),
    )


def _more_room(
    rule: SizeRule, sizes: Sizes, config: TrainerConfig, rows: float, row_bytes: float, prefix: str
) -> str:
    """Names every setting that keeps these rows from being collected at once."""
    if config.sync:
        return "" if config.flow.overlap else "set flow.overlap=true"
    settings = ["flow.max_lag=auto"] * (rule.max_lag is not None)
    given = [key for key in ("batch_size", "unroll_length") if key not in rule.open_keys]
    can_follow = config.auto_size and rule.algo.can_follow_fleet
    if (too_small := 2 * rows > MOST_LAG * sizes.batch_size) and can_follow:
        settings += [f"{prefix}algo.{key}=auto" for key in given]
    elif too_small:
        columns = math.ceil(4 * rows / MOST_LAG / sizes.unroll_length)
        settings.append(f"{prefix}algo.batch_size={columns * sizes.unroll_length}")
    if (needed := 4 * max(rows, sizes.batch_size) * row_bytes) > config.flow.max_queue_bytes:
        settings.append(f"flow.max_queue_bytes={1 << math.ceil(math.log2(needed))}")
    return f"set {' and '.join(settings)}" if settings else ""


def _less_work(rule: SizeRule, sizes: Sizes, prefix: str) -> str:
    if rule.algo.replay_settings:
        return f"lower {prefix}algo.replay.ratio"
    return f"set {prefix}algo.epochs={sizes.epochs // 2}" if sizes.epochs > 1 else ""
