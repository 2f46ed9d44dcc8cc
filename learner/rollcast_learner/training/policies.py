"""The run's trainers: built when their spaces are known, and offered to the serving side."""

import dataclasses
import logging
import zlib
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from rollcast_common.data.spaces import Array, Arrays, Spaces
from rollcast_common.data.unrolls import Unroll
from rollcast_common.envs.policy_mapping import DEFAULT_POLICY
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import RollcastError, UsageError
from rollcast_common.user_code import references
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.collectives import LostRankError
from rollcast_learner.core.config.env import EnvConfig
from rollcast_learner.core.stats import RunStats
from rollcast_learner.models.images import find_images
from rollcast_learner.serving.policy import PolicySpec
from rollcast_learner.storage.finding import find_checkpoint, pick_policy
from rollcast_learner.storage.format import Checkpoint, PolicyState, weights_sha256
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training import hardware, limits
from rollcast_learner.training.ranks.group import SINGLE_RANK, RankGroup
from rollcast_learner.training.sizing.rounds import fit_rounds
from rollcast_learner.training.trainer import Trainer

log = logging.getLogger("rollcast")

# In some envs an agent that is trained joins late. It is given up on after either of these.
_FROZEN_EPISODES = 1000
_FROZEN_SECONDS = 60


class UnfitSpacesError(UsageError):
    """No policy can be made for an actor's spaces. That is its loss, and not the learner's."""


class Policies:
    def __init__(
        self,
        config: Config,
        stats: RunStats,
        starts: SeedAllocator,
        local_actors: bool,
        ranks: RankGroup = SINGLE_RANK,
    ) -> None:
        self._ranks = ranks
        self.config = config
        """With the env, and the defaults that depend on its spaces, once those are known."""
        self.trainers: dict[str, Trainer] = {}
        self._given = config
        self._configs: dict[str, Config] = {}
        self._sources: dict[str, PolicyState] = {}
        self._others_data: dict[str, list[Arrays]] = {}
        self._warned = False
        self._frozen_since: float | None = None
        config.refuse_frozen_config()
        self._stats = stats
        self._starts = starts
        self._local_actors = local_actors
        self._device = hardware.choose_device(config.device)
        # A mistyped name should fail now, and not be held against each actor that comes.
        for own in (config, *(config.for_policy(name) for name in config.policies)):
            for reference in filter(None, (own.model.encoder, own.model.custom)):
                references.resolve(reference)

    @property
    def settled(self) -> bool:
        """Whether `config.algo` has the defaults of the run's only policy."""
        return list(self.trainers) == [DEFAULT_POLICY] and not self._given.policies

    def refresh_diagnostics(self) -> None:
        for name, trainer in self.trainers.items():
            self._stats.training.policy(name).diagnostics = trainer.diagnostics()

    def refuse_if_none_is_trained(self) -> None:
        """Raises if only frozen policies have played for long, and the config names no other."""
        given, stats = self._given, self._stats
        names = [*self.trainers, *given.policies]
        if not (
            self.trainers and stats.fleet.actors and all(given.is_frozen(name) for name in names)
        ):
            self._frozen_since = None
            return
        since = self._frozen_since = self._frozen_since or stats.training.seconds
        episodes = sum(score.episodes.count for score in stats.training.policies.values())
        if episodes >= _FROZEN_EPISODES or stats.training.seconds - since >= _FROZEN_SECONDS:
            given.refuse_if_all_frozen(self.trainers)

    def warn_of_unused(self) -> None:
        if self._warned or not any(
            score.episodes.count for score in self._stats.training.policies.values()
        ):
            return
        self._warned, given = True, self._given
        named = [*given.policies, *(name for c in given.curricula.values() for name in c.policy)]
        unused = [name for name in dict.fromkeys(named) if name and name not in self.trainers]
        if all(given.is_frozen(name) for name in self.trainers):
            log.warning("Every agent so far has a frozen policy, so nothing is being trained.")
        if unused:
            log.warning("No agent has had the policy %s yet. Check `agents`.", " or ".join(unused))

    def states(self) -> dict[str, PolicyState]:
        """With the other ranks' experience as of the last `confer`."""
        return {
            name: dataclasses.replace(
                trainer.get_state(), data=[trainer.get_data(), *self._others_data.get(name, ())]
            )
            for name, trainer in self.trainers.items()
        }

    def weights_sha256(self) -> str | None:
        """Of all policies together."""
        weights = {
            key if name == DEFAULT_POLICY else f"{name}/{key}": array
            for name, trainer in self.trainers.items()
            for key, array in trainer.algorithm.policy.copy_weights().items()
        }
        return weights_sha256(weights) if weights else None

    def confer(self) -> None:
        """Before a checkpoint, on every rank: the leader gets their experience, and checks them."""
        for name, trainer in self.trainers.items():
            if not self._ranks.is_leader:
                self._ranks.send_arrays(trainer.get_data(), 0)
                continue
            self._others_data[name] = [*map(self._ranks.receive_arrays, range(1, self._ranks.size))]
        if self._ranks.size == 1 or len(set(self._ranks.all_gather(self.weights_sha256()))) == 1:
            return
        if self._ranks.is_leader:
            log.warning(
                "The ranks' weights have drifted apart, and all take rank 0's. The model or the "
                "algorithm keeps something of its own batches, as batch normalisation does."
            )
        for trainer in self.trainers.values():
            self._ranks.broadcast_module(trainer.algorithm)

    def start_from(self, resumed: Checkpoint | None) -> None:
        """Go on from a checkpoint. Without one, read `init_from` while it is sure to be there."""
        if resumed:
            for name, state in resumed.policies.items():
                self._add(name, state.spaces, state)
        elif source := self.config.init_from:
            checkpoint = find_checkpoint(source)
            self._sources |= checkpoint.policies
            steps = checkpoint.run["stats"]["steps"]
            log.info("Starting from the weights of %s at its step %s.", source, f"{steps:,}")
        for name, own in self.config.policies.items():
            if own.init_from and name not in self.trainers:
                checkpoint = find_checkpoint(own.init_from)
                theirs = pick_policy(checkpoint.policies, own.init_policy, own.init_from, like=name)
                self._sources[name] = checkpoint.policies[theirs]
                log.info("The policy %s starts from %s in %s.", name, theirs, own.init_from)

    def trainer_for(self, name: str, spaces: Spaces) -> Trainer:
        """The policy's trainer. One that exists already may be for other spaces."""
        return self.trainers.get(name) or self._add(name, spaces, None)

    def offer(
        self, name: str, spaces: Spaces, env: EnvSpec, prepare_batch: Callable[[list[Unroll]], None]
    ) -> PolicySpec:
        """For the first actor of a policy. Raises `UnfitSpacesError` if it is to be refused."""
        try:
            trainer = self.trainer_for(name, spaces)
        except LostRankError:
            raise
        except RollcastError as error:
            raise UnfitSpacesError(error) from None
        except Exception as error:
            raise UnfitSpacesError(f"No model can be built for {spaces}: {error!r}") from None
        if trainer.spaces == spaces and not self.config.env.id:
            named = EnvConfig(**{key: getattr(env, key) for key in EnvConfig.model_fields})
            self.config = self.config.model_copy(update={"env": named})
        config, algo, frozen = self.config, self._configs[name].algo, self.config.is_frozen(name)
        training_exploration = trainer.algorithm.policy.training_exploration
        self._stats.info |= {"env": config.env.id or ""}
        return PolicySpec(
            name=name,
            env=config.env.spec() or env,
            contract=trainer.algorithm.policy.contract,
            unroll_length=algo.unroll_length,
            shortest_unroll=trainer.size_rule.shortest_unroll,
            sizes=trainer.sizes,
            inference=trainer.plan.inference,
            graph=trainer.plan.graph,
            make_policy=trainer.plan.make_policy,
            cheap=trainer.plan.cheap,
            row_seconds=trainer.plan.row_seconds,
            snapshot=trainer.snapshot(),
            progress=limits.progress(config, self._stats.training),
            exploration=partial(_steady, training_exploration)
            if frozen
            else trainer.algorithm.exploration,
            frozen=frozen,
            evaluation_exploration=training_exploration * frozen,
            prepare_batch=prepare_batch,
        )

    def _add(self, name: str, spaces: Spaces, state: PolicyState | None) -> Trainer:
        config = self._given.for_policy(name)
        _check_size(spaces, config)
        if any(image.large for image in find_images(spaces, config.model)):
            config = config.model_copy(update={"algo": config.algo.for_images()})
        config = fit_rounds(config)
        assert config.seed is not None
        # Policies must not start out alike, whichever is built first.
        own_seed = zlib.crc32(name.encode()) * (name != DEFAULT_POLICY)
        torch.manual_seed(config.seed + self._stats.training.updates + own_seed)
        if config.sync:
            torch.set_num_threads(1)  # The initial weights' rounding depends on it.
        with self._ranks.failing_together():
            loaded = sum(
                a.nbytes for shard in (state.data if state else ()) for a in shard.values()
            )
            parts = spaces, self._device, self._starts, self._local_actors
            trainer = Trainer(config, *parts, frozen=config.is_frozen(name), loaded_bytes=loaded)
            if name in self._sources:
                state = _inherit(trainer.get_state(), self._sources[name])
            elif config.init_from and not (state or self._stats.training.updates):
                log.warning("%s has no policy %s, so that starts afresh.", config.init_from, name)
            if state:
                trainer.set_state(state)
                trainer.set_data(state.data, self._ranks.rank, self._ranks.size)
        self._ranks.broadcast_module(trainer.algorithm)
        self._configs[name], self.trainers[name] = config, trainer
        algo = config.algo if self.settled else self._given.algo
        self.config = self.config.model_copy(update={"algo": algo})
        self._stats.training.policy(name)

        self._stats.info |= {"device": str(self._device), "inference": trainer.plan.inference}
        if self._device.type == "cuda":
            self._stats.training.read_device_memory = partial(
                torch.cuda.memory_reserved, self._device
            )

        policy = trainer.algorithm.policy
        torch.set_num_threads(trainer.threads)
        log.info(
            "%s %s%s on %s with %d thread(s), %s parameters and seed %d.",
            "Running the frozen" if config.is_frozen(name) else "Training",
            config.algo.name,
            f" policy {name}" * (not self.settled),
            self._device,
            torch.get_num_threads(),
            f"{sum(p.numel() for p in policy.parameters()):,}",
            config.seed,
        )
        log.info("The model: %s.", "; ".join(policy.describe()))
        return trainer


def _steady(amount: float, slots: range, _: float) -> Array:
    return np.full(len(slots), amount, np.float32)


def _check_size(spaces: Spaces, config: Config) -> None:
    """Before a model is built, which for such observations might not fit into memory itself."""
    row = sum(leaf.nbytes for leaf in spaces.observation)
    size = row * config.algo.batch_size
    if size > config.flow.max_queue_bytes:
        raise UnfitSpacesError(
            f"One batch takes over {size:,} bytes, and flow.max_queue_bytes is "
            f"{config.flow.max_queue_bytes:,}. Raise that, or lower algo.batch_size."
        )


def _inherit(fresh: PolicyState, theirs: PolicyState) -> PolicyState:
    """Another run's model with its normaliser, and the units of its value head."""
    tensors = {key: t for key, t in fresh.tensors.items() if not key.startswith("policy.")}
    for key, tensor in theirs.tensors.items():
        if key.startswith("policy.") or (key.startswith("returns.") and key in tensors):
            tensors[key] = tensor
    shapes = [{key: t.shape for key, t in each.items()} for each in (tensors, fresh.tensors)]
    if shapes[0] != shapes[1] and theirs.spaces != fresh.spaces:
        raise UsageError(
            "The weights of init_from are for other spaces than the env's. Start without them, or "
            f"give an env that fits.\n  The weights: {theirs.spaces}\n  The env: {fresh.spaces}"
        )
    return dataclasses.replace(fresh, tensors=tensors)
