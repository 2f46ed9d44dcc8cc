"""Builds a trainer for each of a run's policies, as soon as that policy's spaces are known."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch

from rollcast_common.data.spaces import Spaces
from rollcast_common.envs.spec import DEFAULT_POLICY
from rollcast_common.errors import RollcastError, UsageError
from rollcast_common.logs import log
from rollcast_common.user_code import references
from rollcast_common.user_code.callbacks import PolicySnapshot
from rollcast_learner.core.collectives import LostRankError
from rollcast_learner.core.component import split_segments
from rollcast_learner.core.config.env import EnvConfig
from rollcast_learner.core.diagnosis import Evidence, diagnose
from rollcast_learner.core.stats import RunStats
from rollcast_learner.demonstrations.finding import open_datasets
from rollcast_learner.models.sb3_import import SB3Policy
from rollcast_learner.serving.messages import PolicyRequested
from rollcast_learner.storage.format import PolicyState, weights_sha256
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training import hardware
from rollcast_learner.training.config import PoliciesConfig, TrainerConfig
from rollcast_learner.training.memory_estimate import check_queue
from rollcast_learner.training.ranks import SINGLE_RANK, RankGroup
from rollcast_learner.training.sizing.rounds import fit_rounds
from rollcast_learner.training.trainer import Trainer


class UnfitSpacesError(UsageError):
    """No policy can be built for an actor's spaces. The actor is rejected, and the run goes on."""


@dataclass
class Policies:
    """The run's trainers, by the name of their policy. All ranks build them in the same order."""

    config: PoliciesConfig
    stats: RunStats
    seeds: SeedAllocator
    local_actors: bool
    """True if the learner starts its actors on its own machine."""
    ranks: RankGroup = SINGLE_RANK
    is_consistent: bool = True
    """False if an update has failed halfway. Such weights must not be saved."""

    def __post_init__(self) -> None:
        config = self.config
        self.trainers: dict[str, Trainer] = {}
        self.interrupted: Callable[[], bool] = lambda: False
        """Returns True once the user has asked the run to stop."""
        self.env = config.env
        """The run's env. If the config names none, it is that of the first actor that fits."""
        self.initial_weights: dict[str, PolicySnapshot | SB3Policy] = {}
        """What policies that are not built yet will start from."""
        config.refuse_frozen_config()
        self._device = hardware.choose_device(config.device)
        # A mistyped name should fail now, and not be blamed on each actor that joins.
        for own in (settings := [config, *map(config.for_policy, config.policies)]):
            named = own.model.encoder, own.model.custom, *own.algo.transform_names
            for reference in filter(None, named):
                references.resolve(reference)
        for path in {
            path for own in settings if own.demonstrations for path in own.demonstrations.path
        }:
            open_datasets([path])

    @property
    def only_default(self) -> bool:
        """True if the run has exactly one policy, and the config does not name it."""
        return list(self.trainers) == [DEFAULT_POLICY] and not self.config.policies

    def resolved_config(self) -> PoliciesConfig:
        """Returns the config with the env, and the only policy's defaults, as far as known."""
        own = self.trainers[DEFAULT_POLICY].config if self.only_default else self.config
        known = {"env": self.env, "algo": own.algo, "model": own.model}
        return self.config.model_copy(update=known)

    def trainer_for(self, name: str, spaces: Spaces, resumed: PolicyState | None = None) -> Trainer:
        """Returns the policy's trainer. If it exists already, it may be for other spaces."""
        if name not in self.trainers:
            self.trainers[name] = self._build(name, spaces, resumed)
            self.initial_weights.pop(name, None)
            self._describe(name)
        return self.trainers[name]

    def trainer_for_actor(self, request: PolicyRequested) -> Trainer:
        """As `trainer_for`, but raises `UnfitSpacesError` if the trainer cannot be built."""
        try:
            trainer = self.trainer_for(request.name, request.spaces)
        except LostRankError:
            raise
        except RollcastError as error:
            raise UnfitSpacesError(error) from None
        except Exception as error:
            message = f"No model can be built for {request.spaces}: {error!r}"
            raise UnfitSpacesError(message) from None
        if trainer.spaces == request.spaces and not self.env.id:
            self.env = EnvConfig(**{k: getattr(request.env, k) for k in EnvConfig.model_fields})
            self.stats.info |= {"env": request.env.id}
        return trainer

    @contextmanager
    def changing_weights(self) -> Iterator[None]:
        """Leaves `is_consistent` False if the block raises."""
        self.is_consistent = False
        yield
        self.is_consistent = True

    def refresh_diagnostics(self) -> None:
        """Takes the metrics of each policy's latest update, and looks why it may not learn."""
        stats, config = self.stats, self.config
        sources = [config.init_from, *(policy.init_from for policy in config.policies.values())]
        began_trained = stats.best.weights_were_replaced or any(sources)
        for name, trainer in self.trainers.items():
            own = stats.training.policy(name)
            own.diagnostics = trainer.diagnostics()
            evidence = Evidence(
                own.steps,
                own.updates,
                stats.training.progress,
                stats.all_envs,
                own.episodes,
                stats.traffic.reward_ranges.get(name),
                own.diagnostics,
                should_rise=not (stats.fleet.multi_agent or began_trained or trainer.imitation),
            )
            own.diagnosis = (
                None if trainer.frozen or trainer.config.algo.offline else diagnose(evidence)
            )

    def weights_sha256(self) -> str | None:
        """Returns one fingerprint of all policies' weights."""
        weights = {
            key if name == DEFAULT_POLICY else f"{name}/{key}": array
            for name, trainer in self.trainers.items()
            for key, array in trainer.algorithm.policy.copy_weights().items()
        }
        return weights_sha256(weights) if weights else None

    def _build(self, name: str, spaces: Spaces, resumed: PolicyState | None) -> Trainer:
        config: TrainerConfig = self.config.for_policy(name)
        updates = self.stats.training.updates
        # This comes first, since a model for such observations might not fit into memory either.
        row_bytes = sum(leaf.nbytes for leaf in spaces.observation)
        check_queue(row_bytes * config.algo.batch_size, config, at_least=True)
        config = fit_rounds(config.for_spaces(spaces))
        assert config.seed is not None
        # Policies must not start out alike, whichever is built first.
        own_seed = 0 if name == DEFAULT_POLICY else zlib.crc32(name.encode())
        _seed_torch(config.seed + updates + own_seed, self._device)
        with self.ranks.failing_together():
            shards = resumed.data if resumed else []
            if self.ranks.is_leader:  # Its segments are still on the disk.
                shards = [split_segments(shard)[0] for shard in shards]
            loaded = sum(array.nbytes for shard in shards for array in shard.values())
            frozen, device = self.config.is_frozen(name), self._device
            trainer = Trainer(config, spaces, device, self.seeds, self.local_actors, frozen, loaded)
            if resumed:
                trainer.set_state(resumed)
                trainer.set_data(resumed.data, self.ranks.rank, self.ranks.size)
            elif name in self.initial_weights:
                _start_from(trainer, self.initial_weights[name])
            elif self.config.init_from and not updates:
                source = self.config.init_from
                log.warning("%s has no policy %s, so that starts afresh.", source, name)
        self.ranks.broadcast_module(trainer.algorithm)
        torch.set_num_threads(trainer.threads)
        if trainer.imitation:
            with trainer.stream():
                untrained = not resumed and name not in self.initial_weights
                trainer.imitation.begin(trainer.buffer, untrained, self.interrupted)
        return trainer

    def _describe(self, name: str) -> None:
        trainer, stats, device = self.trainers[name], self.stats, self._device
        stats.training.policy(name)
        stats.info |= {"device": str(device), "inference": trainer.plan.inference}
        if device.type == "cuda":
            stats.training.read_device_memory = partial(torch.cuda.memory_reserved, device)
        count = sum(p.numel() for p in trainer.algorithm.policy.parameters())
        what = trainer.config.algo.name + f" policy {name}" * (not self.only_default)
        log.info(
            f"{'Running the frozen' if trainer.frozen else 'Training'} {what} on {device} with "
            f"{trainer.threads} thread(s), {count:,} parameters and seed {trainer.config.seed}."
        )
        log.info("The model: %s.", "; ".join(trainer.algorithm.policy.describe()))


def _seed_torch(seed: int, device: torch.device) -> None:
    """`torch.manual_seed` would also reseed the caller's other devices, for good."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def _start_from(trainer: Trainer, source: PolicySnapshot | SB3Policy) -> None:
    if isinstance(source, SB3Policy):
        trainer.load_weights(source.weights_for(trainer.algorithm.policy))
        return
    if source.spaces != trainer.spaces and not trainer.can_load(source.weights):
        if source.spaces.without_critic() == trainer.spaces.without_critic():
            raise UsageError(
                "The critic of init_from sees other inputs than this run's. Give the same --algo, "
                "algo.team_size and model.critic_only as that run had."
            )
        raise UsageError(
            "The weights of init_from are for other spaces than the env's. Start without them, or "
            f"give an env that fits.\n  The weights: {source.spaces}\n  The env: {trainer.spaces}"
        )
    trainer.load_weights(source.weights)
