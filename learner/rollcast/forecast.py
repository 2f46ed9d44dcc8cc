"""Predicts for `rollcast check-env` how many actors would help, by the rule that a run uses."""

import time
from collections.abc import Iterator
from contextlib import closing

import torch

from rollcast_actor.pool.env_pool import EnvPool
from rollcast_actor.pool.profiling import measure_cost
from rollcast_actor.pool.sizing import PoolSizer
from rollcast_common.data.spaces import Spaces
from rollcast_common.data.unrolls import column_bytes
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.envs.spec import MAX_CHOSEN_ENVS, EnvSpec
from rollcast_learner.algorithms import build_algorithm
from rollcast_learner.algorithms.base import Algorithm
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.batch import make_batch
from rollcast_learner.core.bottleneck import MeasuredLoad, worthwhile_actors
from rollcast_learner.cuda.graph_check import example_unroll
from rollcast_learner.models.images import find_images
from rollcast_learner.training.sizing.outlook import outlook
from rollcast_learner.training.sizing.sizes import SizeRule

_CPU = torch.device("cpu")
# An update is timed on at most this much experience.
_TIMED_BYTES = 8e6


def forecast(
    config: Config, spec: EnvSpec, spaces: Spaces, curriculum: CurrentLesson | None
) -> Iterator[str]:
    """Yields lines on one actor of a single-agent env, and on how many are worth starting."""
    envs, steps_per_second, description = _measure_actor(config, spec, curriculum)
    yield f"{description}, about {steps_per_second:,.0f} steps/s"
    if any(image.large for image in find_images(spaces, config.model)):
        config = config.model_copy(update={"algo": config.algo.for_images()})
    algorithm = build_algorithm(config.algo, config.model, spaces, _CPU)
    if algorithm.needs or config.sync:
        return
    contract, length = algorithm.policy.contract, config.algo.unroll_length
    rule = SizeRule.for_config(config, recurrent=bool(contract.state))
    row_bytes = column_bytes(contract, length) / length
    # These sizes take the least work for each row. The run uses them once its fleet is large.
    sizes = rule.choices(4 * rule.algo.batch_size)[-1]
    training = steps_per_second * sizes.epochs * _epoch_seconds(algorithm, row_bytes)
    expected = outlook(rule, sizes, config, envs=envs, row_bytes=row_bytes)
    load = MeasuredLoad(1, [expected], None, training, serving=0, central=False, sync=False)
    bound, actors = worthwhile_actors(load)
    beyond = {
        "training": "a learner on this machine's CPU has no time for more",
        "credit": "the settings let no more envs collect at a time",
    }.get(bound, "more may help too, which the run tells from its gradients")
    yield f"up to about {max(1, round(actors)):,} such actor(s) would shorten the run; {beyond}"


def _measure_actor(
    config: Config, spec: EnvSpec, curriculum: CurrentLesson | None
) -> tuple[int, float, str]:
    """Returns the envs that an actor would run, its steps per second, and its choice in words."""
    with closing(EnvPool(spec, config.envs_per_actor, spawn=False, curriculum=curriculum)) as pool:
        sizer = PoolSizer(pool, 0 if config.envs or config.sync else MAX_CHOSEN_ENVS, cores=1)
        if not config.sync:
            sizer.measure(0)
        count, overlapping = pool.count, max(1, sizer.stepping.processes if sizer.stepping else 0)
        if not pool.has_vector_form():
            overlapping = count if spec.vectorize == "subprocess" else overlapping
            pool.resize(1, 0)
        cost = measure_cost(pool.batches(1)[0], 0)
    seconds = max(cost.compute, (cost.compute + cost.stall + cost.wait) / overlapping, 1e-9)
    return count, 1 / seconds, str(sizer.stepping or f"{count} env(s)")


def _epoch_seconds(algorithm: Algorithm, row_bytes: float) -> float:
    """Returns the seconds that one epoch of an update takes for each row."""
    config, policy = algorithm.config, algorithm.policy
    columns = int(max(1, min(config.batch_size, _TIMED_BYTES / row_bytes) // config.unroll_length))
    unroll = example_unroll(policy, config.unroll_length, columns, seed=0)
    batch, times = make_batch(unroll, policy.contract, _CPU), []
    for _ in range(2):
        began = time.perf_counter()
        algorithm.update(batch, 0.0)
        times.append(time.perf_counter() - began)
    rows: int = columns * config.unroll_length * getattr(config, "epochs", 1)
    return min(times) / rows
