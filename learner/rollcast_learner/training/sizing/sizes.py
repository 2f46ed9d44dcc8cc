"""The rule that gives a policy's sizes for a number of envs. It reads no clock.

A run learns once for each batch, and an env fills its part of a batch one step after another. So
more envs shorten the run only if each gives fewer steps to a batch, and if the larger batch gets
more gradient steps. docs/scale.md describes the rule for users.
"""

import math
from dataclasses import dataclass, replace

from rollcast_common.data.contract import Contract
from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.training.config import TrainerConfig
from rollcast_learner.training.sizing.replay import replay_choices

SHORTEST_UNROLL = 8
LEAST_LAG, MOST_LAG = 4, 24
"""Bounds on the batches that may be collected at a time, unless `flow.max_lag` says otherwise."""

# Recurrent state is trained through one unroll, and no further back.
_SHORTEST_RECURRENT_UNROLL = 32
# A batch starts at up to this many times the default, and then grows with the run, of which it
# stays a small share. Unrolls lengthen with it, up to a point, as value targets need late in a run.
_FIRST_GROWTH = 8
_SHARE_OF_RUN = 1 / 128
_LONG_UNROLL = 32
_FEWEST_UPDATES = 64
# A run with epochs begins with half batches, until it has had the steps of this many whole ones.
_FIRST_BATCHES = 16
# Later, its batch is about this share of the steps so far, however small the fleet.
_LEAST_SHARE_OF_RUN = 1 / 256
_MOST_LATE_GROWTH = 32
_MANY_ACTIONS = 5
_SMALLEST_MINIBATCH = 256
_MOST_MINIBATCHES = 16
_MOST_STEPS = 128
_EPOCHS = (16, 12, 8, 6, 4, 3, 2)
# An algorithm that takes one gradient step on a batch gets this many from one unroll of all envs.
_UPDATES_PER_UNROLL = 8
_MOST_LR_SCALE = 2
# A fleet that is this little short of a size gets that size.
_SLACK = 1.15


@dataclass(frozen=True)
class Sizes:
    """The settings that follow the fleet. All but `lr_scale` are named as in the config."""

    unroll_length: int
    batch_size: int
    epochs: int
    minibatches: int
    lr_scale: float
    """What `algo.lr` is multiplied by."""
    max_lag: int
    replay_ratio: float | None = None
    replay_batch_size: int | None = None

    @property
    def batch_columns(self) -> int:
        return self.batch_size // self.unroll_length

    def applied_to(self, algo: AlgoConfig) -> AlgoConfig:
        """Returns the policy's `algo` section with these sizes in it."""
        values = vars(self) | {"lr": algo.lr.scaled(self.lr_scale)}
        changed = {key: values[key] for key in algo.sized_keys if values[key] != getattr(algo, key)}
        if (replay := algo.replay_settings) and self.replay_ratio:
            chosen = {"ratio": self.replay_ratio, "batch_size": self.replay_batch_size}
            changed["replay"] = replay.model_copy(update=chosen)
        return algo.model_copy(update=changed)

    def __str__(self) -> str:
        passes = f", {self.epochs} epochs of {self.minibatches} minibatches"
        replay = (
            f", a replay ratio of {self.replay_ratio or 0:.2g} at {self.replay_batch_size} rows"
        )
        return (
            f"batches of {self.batch_size:,} rows in unrolls of {self.unroll_length}"
            + passes * (self.epochs * self.minibatches > 1)
            + f", {self.lr_scale:g} times the learning rate" * (self.lr_scale != 1)
            + replay * bool(self.replay_ratio)
            + f", lag up to {self.max_lag}"
        )


@dataclass(frozen=True)
class SizeRule:
    """Chooses the keys in `open_keys`, and keeps all others as `algo` has them."""

    algo: AlgoConfig
    open_keys: frozenset[str]
    max_lag: int | None = None
    """`flow.max_lag`, if the user gave it."""
    recurrent: bool = False
    most_rows: float = math.inf
    """The largest batch that fits into memory."""
    step_limit: float = math.inf
    """The steps at which the run will stop, for each rank."""
    ends_at_a_score: bool = False
    """If not, a small fleet's steps are taken to be a budget, and each gets more epochs."""
    continuous_actions: int = 0
    """With any, it gets more still: after few epochs, a policy settles on a poor way of moving."""
    fits_least_batch: bool = False
    """True if a small fleet's batch may differ from the default."""
    counts_updates: bool = False
    """True if the run is limited by its updates, whose size then must not grow with its length."""
    open_replay_keys: frozenset[str] = frozenset()
    ranks: int = 1

    @classmethod
    def for_config(
        cls, config: TrainerConfig, contract: Contract, most_rows: float = math.inf, ranks: int = 1
    ) -> "SizeRule":
        """Returns the rule of the policy whose own config this is."""
        lag = int(config.flow.overlap) if config.sync else config.flow.max_lag
        steps, to_score = (config.steps or math.inf) / ranks, config.stop_at is not None
        recurrent, continuous = bool(contract.state), contract.normal_noise
        algo, keys = config.algo, config.open_keys
        fits = {"unroll_length", "batch_size", "epochs"} <= keys and config.defaults > 1
        rule = cls(algo, keys, lag, recurrent, most_rows, steps, to_score, continuous, fits)
        return replace(
            rule,
            counts_updates=bool(config.updates),
            open_replay_keys=config.open_replay_keys,
            ranks=ranks,
        )

    @property
    def shortest_unroll(self) -> int:
        """About half of the steps over which an advantage looks ahead."""
        algo = self.algo
        if "unroll_length" not in self.open_keys:
            return algo.unroll_length
        horizon = 1 / max(1e-6, 1 - algo.gamma * getattr(algo, "gae_lambda", 1))
        least = _SHORTEST_RECURRENT_UNROLL if self.recurrent else SHORTEST_UNROLL
        return min(algo.unroll_length, max(least, _power_of_two(horizon / 2)))

    def choices(self, envs: float, steps: float = 0, fixed_length: bool = False) -> list[Sizes]:
        """Returns the sizes for this many envs, from the most work for the learner to the least.

        Args:
            envs: Those that collect for this policy, on one rank.
            steps: Those that the policy has been trained on, for each rank.
            fixed_length: Whether an actor cannot change the length of its unrolls.
        """
        algo, envs = self.algo, max(1.0, envs)
        length = algo.unroll_length if fixed_length else self._unroll_length(envs, steps)
        if replay := algo.replay_settings:
            batch = self._batch_size(envs, length, steps, updates=2)
            fresh = (
                length,
                batch,
                1,
                1,
                self._lr_scale(batch, steps),
                self._lag(envs * length / batch),
            )
            totals = (count * self.ranks for count in (envs, self.step_limit, self.most_rows))
            return [
                Sizes(*fresh, *s) for s in replay_choices(replay, self.open_replay_keys, *totals)
            ]
        if "epochs" in algo.sized_keys:
            batch = self._batch_size(envs, length, steps, updates=1)
            options = [(batch, *passes) for passes in self._passes(batch, length, envs, steps)]
        else:
            counts = [_UPDATES_PER_UNROLL >> n for n in range(_UPDATES_PER_UNROLL.bit_length())]
            batches = (self._batch_size(envs, length, steps, updates) for updates in counts)
            options = [(batch, 1, 1) for batch in dict.fromkeys(batches)]
        all_rows = envs * length
        return [
            Sizes(
                length, rows, epochs, parts, self._lr_scale(rows, steps), self._lag(all_rows / rows)
            )
            for rows, epochs, parts in options
        ]

    def useful_envs(self, noise_scale: float) -> float:
        """Returns the number of envs beyond which more would hardly shorten the run.

        The updates that a run needs go as 1 + noise scale / batch (McCandlish et al., 2018). At a
        batch of twice the noise scale, twice the envs save only a sixth of the time.
        """
        updates = 1 if "epochs" in self.algo.sized_keys else _UPDATES_PER_UNROLL
        return 2 * max(noise_scale, self.algo.batch_size) * updates / self.shortest_unroll

    @property
    def _has_usual_epochs(self) -> bool:
        """False with large images, whose CNN overfits a batch sooner. Their sizes change less."""
        usual = type(self.algo).model_fields["epochs"].default
        return bool(getattr(self.algo, "epochs", 1) == usual)

    @property
    def _most_batch(self) -> float:
        return min(self.most_rows, self.step_limit / _FEWEST_UPDATES)

    @property
    def _fits_batch(self) -> bool:
        return self.fits_least_batch and self._has_usual_epochs

    def _late_growth(self, steps: float) -> int:
        """Returns how many times larger batches and minibatches are after this many steps.

        A better policy has a noisier gradient, and with the first sizes its score would level off.
        """
        rows = min(steps * _LEAST_SHARE_OF_RUN, self._most_batch)
        growth = min(_MOST_LATE_GROWTH, _power_of_two(rows / self.algo.batch_size))
        return growth if self._fits_batch and not self.counts_updates else 1

    def _least_batch(self, steps: float) -> int:
        """Many continuous actions make gradients noisy. With few, half batches learn sooner."""
        usual = self.algo.batch_size
        if not self._fits_batch:
            return usual
        growth = self._late_growth(steps)
        if self.continuous_actions >= _MANY_ACTIONS:
            return usual * max(2, growth) if 2 * usual <= self._most_batch else usual
        early = steps < _FIRST_BATCHES * usual and not usual % (2 * self.algo.unroll_length)
        return usual // 2 if early else usual * growth

    def _unroll_length(self, envs: float, steps: float) -> int:
        algo, shortest = self.algo, self.shortest_unroll
        filling = self._least_batch(steps) / envs
        if "batch_size" in self.open_keys:
            filling = max(filling, min(_LONG_UNROLL, steps * _SHARE_OF_RUN / envs))
        wanted = max(shortest, min(algo.unroll_length, _power_of_two(filling * math.sqrt(2))))
        lengths = range(wanted, algo.unroll_length + 1)
        return next(length for length in lengths if not algo.batch_size % length)

    def _batch_size(self, envs: float, length: int, steps: float, updates: int) -> int:
        """Returns a batch of which one unroll of every env fills `updates`."""
        usual = self.algo.batch_size
        if "batch_size" not in self.open_keys:
            return usual
        fleet_rows = envs * length * _SLACK
        rows = min(fleet_rows / updates, max(_FIRST_GROWTH * usual, steps * _SHARE_OF_RUN))
        if self.max_lag is not None:  # Every env must be able to collect within the lag.
            rows = max(rows, fleet_rows / max(1, self.max_lag / 2))
        rows = min(rows, self._most_batch)
        return max(self._least_batch(steps), _round_size(rows / length) * length)

    def _passes(self, batch: int, length: int, envs: float, steps: float) -> list[tuple[int, int]]:
        """Epochs and minibatches, of which the last make as many gradient steps as the defaults.

        Epochs are given up first. Time goes with the rows, and progress with the gradient steps.
        """
        algo = self.algo
        usual_epochs, usual_parts = getattr(algo, "epochs", 1), getattr(algo, "minibatches", 1)
        parts, epochs = usual_parts, [usual_epochs]
        if "minibatches" in self.open_keys:
            smallest = _SMALLEST_MINIBATCH * self._late_growth(steps)
            most = min(batch / smallest, max(_MOST_MINIBATCHES, 8 * parts))
            parts = max(
                parts, _power_of_two(min(most, batch // length) if self.recurrent else most)
            )
        if "epochs" in self.open_keys:
            raised = self._has_usual_epochs
            most = max(usual_epochs, raised * min(2 * usual_epochs, _MOST_STEPS / parts))
            fewest = usual_epochs * usual_parts / parts
            plentiful = (
                self.ends_at_a_score or envs * _SLACK * SHORTEST_UNROLL >= 2 * algo.batch_size
            )
            on_a_budget = min(8 if self.continuous_actions else 4, usual_epochs)
            fewest = max(fewest, 2 if plentiful else on_a_budget)
            epochs = [count for count in _EPOCHS if fewest <= count <= most] or epochs
        passes = [(count, parts) for count in epochs]
        # A recurrent model's time does go with its gradient steps, each of which loops over time.
        if self.recurrent or "epochs" not in self.open_keys:
            while parts > usual_parts and epochs[-1] * parts > usual_epochs * usual_parts:
                passes.append((epochs[-1], parts := parts // 2))
        return passes

    def _lr_scale(self, batch: int, steps: float) -> float:
        """Adam's step may grow with the root of the batch (Hilton, Cobbe and Schulman, 2021).

        With epochs it grows faster, but only if `max_kl` lowers a rate that proves too high.
        """
        has_epochs = "epochs" in self.algo.sized_keys
        if "lr" not in self.open_keys or (has_epochs and not getattr(self.algo, "max_kl", None)):
            return 1
        least = max(self.algo.batch_size, self._least_batch(steps))
        growth = max(1, batch / least) ** (1 if has_epochs else 0.5)
        return float(round(min(_MOST_LR_SCALE, growth), 1))

    def _lag(self, batches: float) -> int:
        """Returns a lag with room for two unrolls of every env, of which one fills `batches`."""
        if self.max_lag is not None:
            return self.max_lag
        wanted = 2 * batches / _SLACK + 2
        return min(MOST_LAG, max(LEAST_LAG, 1 << math.ceil(math.log2(wanted))))


def _power_of_two(most: float) -> int:
    return 1 << int(math.log2(max(1, most)))


def _round_size(most: float) -> int:
    """The largest of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on, up to `most`."""
    power = _power_of_two(most)
    return power * 3 // 2 if most >= power * 1.5 else power
