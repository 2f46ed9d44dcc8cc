"""`rollcast check-env`, which shows how an env would be trained, and what would go wrong."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from rollcast_actor.adapters.registry import find_env
from rollcast_actor.envs.batch import AgentGroup, EnvBatch, Steps
from rollcast_actor.pool.env_pool import EnvPool, check_env
from rollcast_actor.pool.profiling import measure_cost
from rollcast_actor.pool.seed_check import IGNORES_SEEDS, SeedCheck
from rollcast_actor.pool.sizing import PoolSizer
from rollcast_actor.rollout.evaluation import ActFn, BatchActFn, make_act_fn, make_batch_act_fn
from rollcast_common.data.spaces import Array, LeafKind, Spaces
from rollcast_common.data.steps import Episodes, Step
from rollcast_common.data.unrolls import column_bytes
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.envs.spec import MAX_CHOSEN_ENVS, EnvSpec
from rollcast_common.envs.unity import is_unity
from rollcast_common.errors import RollcastError, UsageError, wrap_user_errors
from rollcast_learner.algorithms import build_algorithm
from rollcast_learner.algorithms.base import Algorithm
from rollcast_learner.app.config.launch import PRESETS, prepare_launch
from rollcast_learner.app.config.layers import ConfigLayer, setting_layers
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.batch import make_batch
from rollcast_learner.core.bottleneck import MeasuredLoad, worthwhile_actors
from rollcast_learner.core.screening import MAX_MAGNITUDE, fully_masked_action
from rollcast_learner.cuda.graphs import example_unroll
from rollcast_learner.demonstrations.dataset import check_spaces
from rollcast_learner.demonstrations.finding import open_datasets
from rollcast_learner.models.acting import ActingModule, TorchPolicy
from rollcast_learner.models.export.acting_graph import export_graph
from rollcast_learner.models.export.converter import ExportError
from rollcast_learner.serving.shipping import as_shipped
from rollcast_learner.training.sizing.outlook import outlook
from rollcast_learner.training.sizing.sizes import SizeRule

_REPLAYED_STEPS = 20
_LONG_EPISODE = 2000
_CPU = torch.device("cpu")
# An update is timed on at most this much experience.
_TIMED_BYTES = 8e6


def config_for(name: str, settings: list[str]) -> Config:
    """Returns the config for `name`, which is a config file, a preset or an env."""
    layers, presets = setting_layers({}, settings), [path.stem for path in PRESETS.iterdir()]
    if name.lower().endswith((".yaml", ".yml")) or name in presets:
        return prepare_launch(Path(name), layers, find_env=find_env).config
    layers = [*layers, ConfigLayer.from_setting("env.id", name, "ENV")]
    return prepare_launch(None, layers, find_env=find_env).config


class _Findings(dict[str, str]):
    """Keeps the first problem of each kind, under a key that names the kind."""

    fatal = False

    def error(self, kind: str, text: str) -> None:
        self.fatal = True
        self.setdefault(kind, f"Error: {text}")

    def warning(self, kind: str, text: str) -> None:
        self.setdefault(kind, f"Warning: {text}")


def check(config: Config, seconds: float) -> int:
    """Prints a report. Returns the exit status: 1 if training would fail, and else 0."""
    with as_shipped(config, Path.cwd()) as spec:
        if spec is None:
            raise UsageError("The config names no env.")
        return _check(config, spec, seconds)


def _check(config: Config, spec: EnvSpec, seconds: float) -> int:
    findings = _Findings()
    seeds, curriculum = SeedCheck(), config.fixed_curriculum(config.lesson or 0)
    with closing(EnvPool(spec, 1, spawn=False, curriculum=curriculum)) as pool:
        (envs,) = pool.batches(1)
        with wrap_user_errors(f"{spec.id} could not be reset"):
            envs.reset_groups(0)
            envs.check_policies(spec.policies)
        seeds.examine(envs)
        with wrap_user_errors(f"{spec.id} could not be reset"):
            steps = envs.reset_groups(0)
        print(spec.id)
        if config.self_play:
            print("\nTeams at the start", *envs.seats(), sep="\n  ")
        modules: dict[str, ActingModule] = {}

        def act_for(_: int, group: AgentGroup) -> ActFn:
            if (name := config.policy_name(group.agent_type)) not in modules:
                modules[name] = _show_policy(config, name, group, findings)
            runner = TorchPolicy(modules[name])
            return make_act_fn(runner, modules[name].contract, group.slots, [0], exploration=1)

        act = make_batch_act_fn(envs, act_for)
        act(steps)  # This builds and shows the policies of the agents that are there at first.
        try:
            with wrap_user_errors(f"{spec.id} failed", RollcastError):
                report = _play(envs, act, seconds, findings)
                print("\nUnder the untrained policy", *report, sep="\n  ")
                if not is_unity(spec.id):  # A player takes its seed only when it starts.
                    _check_seeding(envs, act, findings)
        except RollcastError as error:
            findings.error("failed", str(error))
    if seeds.needs_second_copy and not findings.fatal:
        check_env(spec, 0, curriculum, seeds.examine)
    if not (findings.fatal or envs.multi_agent or is_unity(spec.id)):
        lines = forecast(config, spec, envs.groups[0].spaces, curriculum)
        print("\nEach actor", *lines, sep="\n  ")
    if seeds.ignores_seeds:
        findings.pop("seeding", None)
        findings.warning("seeding", IGNORES_SEEDS.format(name=spec.id))
    print("", *findings.values() or ["No problems found."], sep="\n")
    return int(findings.fatal)


def _show_policy(config: Config, name: str, group: AgentGroup, findings: _Findings) -> ActingModule:
    """Builds the untrained policy, and prints its spaces and its model."""
    spaces, own = group.spaces, config.for_policy(name)
    whose = f" of the policy {name}" * bool(group.agent_type or config.policies)
    print(f"\nSpaces{whose}", *spaces.observation, *spaces.action, sep="\n  ")
    if mask := spaces.mask:
        print(f"  an action mask of {mask.size} flags")
    if own.demonstrations and not config.is_frozen(name):
        try:
            for dataset in open_datasets(own.demonstrations.path, spaces):
                check_spaces(dataset, spaces)
        except UsageError as error:
            findings.error("demonstrations", str(error))
    module = build_algorithm(own.algo, own.model, spaces, _CPU).policy
    size = f"{sum(p.numel() for p in module.parameters()):,} parameters"
    print(f"\nModel{whose}", *module.describe(), size, sep="\n  ")
    try:
        export_graph(module)
    except ExportError as error:
        if config.self_play:
            findings.error("opponents", "self_play needs a model that exports to ONNX.")
        findings.warning(
            "export",
            f"The model does not export to ONNX ({error}), so inference will be central and "
            "`rollcast export` will fail. Avoid Python branches on the values of tensors.",
        )
    return module


def _play(envs: EnvBatch, act: BatchActFn, seconds: float, findings: _Findings) -> list[str]:
    """Plays for some seconds, checks every step, and returns lines on speed and episodes."""
    latest, steps, rows, busy, end = envs.reset_groups(0), 0, 0, 0.0, time.monotonic() + seconds
    varied, rewarded, ended = False, False, Episodes([], [])
    first: dict[tuple[int, str], Array] = {}
    while True:
        for index, step in latest.items():
            _check_step(envs.groups[index].spaces, step, steps, findings)
            rewarded = rewarded or bool(step.reward.any())
            for name, seen in step.observation.items():
                varied = varied or (seen != first.setdefault((index, name), seen[0].copy())).any()
        if findings.fatal:
            return [f"stopped at step {steps}"]
        if steps >= _REPLAYED_STEPS and time.monotonic() >= end:
            break
        actions, start = act(latest), time.perf_counter()
        latest = envs.step_groups(actions)
        busy, steps = busy + time.perf_counter() - start, steps + 1
        rows += sum(len(step.kind) for step in latest.values())

    for group in envs.groups:
        ended.returns += group.episodes.ended.returns
        ended.lengths += group.episodes.take().lengths
    if not ended.returns and steps >= _LONG_EPISODE:
        findings.warning(
            "endless",
            f"No episode ended in {steps:,} steps, and returns are reported only when one does. "
            "Set env.max_episode_steps.",
        )
    if not rewarded:
        findings.warning(
            "unrewarded",
            f"Every reward in {steps:,} steps was 0. If random play never earns any, shape the "
            "reward or start with an easier task.",
        )
    if not varied:
        findings.warning(
            "constant", "The observation never changed. Return the current one from step."
        )
    report = [f"{rows / busy:,.0f} steps/s on one core, stepping {envs.count} env(s) alone"]
    if ended.returns:
        report.append(
            f"{len(ended.returns):,} episodes, of {np.mean(ended.lengths):,.0f} steps and a return "
            f"of {np.mean(ended.returns):.4g} on average"
        )
    return report


def _check_step(spaces: Spaces, step: Step, number: int, findings: _Findings) -> None:
    for name, rows in {**step.observation, "reward": step.reward}.items():
        if not (np.abs(rows, dtype=np.float64) <= MAX_MAGNITUDE).all():
            findings.error(
                name,
                f"{name} is NaN, infinite or huge at step {number}. Such steps are not trained on; "
                "clip the value, or end the episode before it blows up.",
            )
    if step.mask is not None and (part := fully_masked_action(spaces, step.mask, step.kind)):
        findings.warning(
            "mask",
            f"The action mask forbids every choice of {part} at step {number}. That part then "
            "takes its first choice, and is not trained. If the episode is over there, end it.",
        )
    for leaf in spaces.observation:
        rows = step.observation[leaf.name].reshape(-1, leaf.size)
        if ((rows < leaf.low) | (rows > leaf.high)).any():
            report = findings.warning if leaf.kind is LeafKind.BOX else findings.error
            report(
                leaf.name,
                f"{leaf.name} leaves its space at step {number}, ranging from {rows.min():g} to "
                f"{rows.max():g}. Widen the space, or mend the observation.",
            )


def _check_seeding(envs: EnvBatch, act: BatchActFn, findings: _Findings) -> None:
    """Plays the same actions twice from the same seed, and warns if the steps differ."""

    def fingerprint(steps: Steps) -> list[bytes]:
        arrays = ((*step.observation.values(), step.reward, step.mask) for step in steps.values())
        return [rows.tobytes() for each in arrays for rows in each if rows is not None]

    steps, record = envs.reset_groups(1), []
    for _ in range(_REPLAYED_STEPS):
        record.append((fingerprint(steps), act(steps)))
        steps = envs.step_groups(record[-1][1])
    steps = envs.reset_groups(1)
    for seen, actions in record:
        if fingerprint(steps) != seen:
            findings.warning(
                "seeding",
                "The same seed and actions gave different steps, so --seed cannot repeat a run. "
                "Call super().reset(seed=seed), and draw from self.np_random.",
            )
            return
        steps = envs.step_groups(actions)


def forecast(
    config: Config, spec: EnvSpec, spaces: Spaces, curriculum: CurrentLesson | None
) -> Iterator[str]:
    """Yields lines on one actor of a single-agent env, and on how many are worth starting."""
    envs, steps_per_second, description = _measure_actor(config, spec, curriculum)
    yield f"{description}, about {steps_per_second:,.0f} steps/s"
    config = config.for_spaces(spaces)
    algorithm = build_algorithm(config.algo, config.model, spaces, _CPU)
    if algorithm.needs or config.sync:
        return
    contract, length = algorithm.policy.contract, config.algo.unroll_length
    rule = SizeRule.for_config(config, contract)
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
