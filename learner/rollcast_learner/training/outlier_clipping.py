"""Clips rewards and observations that lie far outside all the others, before they are trained on.

One such value would otherwise stay in the normalisers, the replay and RUDDER for the rest of the
run. Each value is compared with the range of those accepted so far. What lies too far outside is
clipped, so that it is still a large value of the right sign, whatever its size was. The range
follows values that keep coming, so a goal bonus and observations that grow are learned as they are.

Clipping runs on the host, before a batch is uploaded. Every rank keeps its own ranges.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rollcast_common.data.contract import history_name
from rollcast_common.data.spaces import Array, Leaf, LeafKind, Spaces
from rollcast_common.data.steps import PADDING
from rollcast_common.data.unrolls import Unroll
from rollcast_common.logs import log
from rollcast_learner.core.serials import column_origins
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.preprocessing import find_images

REWARD_REACH = 100
"""A reward is clipped once it lies this many widths of the known range outside that range."""
_REWARD_GROWTH = 10
# Observations are clipped this many widths outside. The normaliser clips its output sooner, so a
# policy sees no change.
_OBSERVATION_MARGIN = 10
# An observation is reported once it lies this many widths outside.
_REPORTED_MARGIN = 200
# The normaliser clips a value that is in fewer rows than this share, however large it is.
_RARE_SHARE = 0.01
# Each batch adds its share of outlying rows to the evidence, up to the first figure. When the
# evidence reaches the second figure, the outlying values are accepted as real.
_MAX_EVIDENCE, _ENOUGH_EVIDENCE = 0.05, 0.1
# A space's declared bounds are ignored if they are further apart, as they may stand for infinity.
_WIDEST_BOUNDS = 1000
_SAMPLED_ROWS = 101
_MAX_REMEMBERED = 100_000


class OutlierClipper:
    """Clips the outliers in one policy's batches. It must see each batch once, in order."""

    def __init__(
        self, spaces: Spaces, model: ModelConfig, known_rewards: tuple[float, float] | None = None
    ) -> None:
        self.rewards = RewardRange(known_rewards)
        # The model scales all elements of an image alike, so they share one range too.
        images = {image.leaf.name for image in find_images(spaces, model)}
        self._observations = [
            _ObservationRange(leaf, model.normalize_observations and leaf.name not in images)
            for leaf in spaces.observation
            if leaf.kind is LeafKind.BOX and leaf.dtype.itemsize > 1 and leaf.size
        ]

    def clip(self, unrolls: list[Unroll]) -> None:
        """Replaces the arrays that hold outliers with clipped copies."""
        self.rewards.clip(unrolls)
        for observation in self._observations:
            observation.clip(unrolls)


class RewardRange:
    """The range of a policy's rewards, which grows tenfold when an actor repeats an outlier.

    Envs that get one at about the same step count as one, until each has had three. So a bonus soon
    counts in full, but not a glitch that hits all envs once or twice.
    """

    def __init__(self, known: tuple[float, float] | None) -> None:
        self.known = known
        """The lowest and highest reward that was accepted. Any thread may read it."""
        self.clipped = 0
        """How many rewards were clipped."""
        self._of_actor: dict[tuple[str, bool], _RewardOutlier] = {}
        """Each actor's latest outlier of each sign."""
        self._of_env: dict[tuple[int, bool], list[float]] = {}
        """Each env's last two outliers of each sign."""

    def limits(self, steps: int = 1) -> tuple[float, float]:
        """Returns the lowest and highest sum of this many rewards, none of them an outlier."""
        low, high = self.known or (0.0, 0.0)
        margin = REWARD_REACH * (high - low or 1)
        return steps * low - margin, steps * high + margin

    def clip(self, unrolls: list[Unroll]) -> None:
        rewards = np.concatenate([unroll.reward.ravel() for unroll in unrolls])
        if not self.known:
            self.known = 0.0, 0.0
            self._accept(*np.quantile(rewards, [0.25, 0.75], method="nearest"))
        if self.known[0] <= rewards.min() and rewards.max() <= self.known[1]:
            return
        low, high = self.limits()
        near = rewards[(low <= rewards) & (rewards <= high)]
        self._accept(near.min(initial=0), near.max(initial=0))
        for unroll in unrolls:
            self._accept_repeats(unroll)
        for unroll in unrolls:
            if (far := self._outliers(unroll)).any():
                if far[1:].any() and not self.clipped:
                    _report(unroll, "reward", unroll.reward[1:][far[1:]][0], *self.known)
                self.clipped += int(far[1:].sum())
                unroll.reward = unroll.reward.clip(*self.limits())

    def _outliers(self, unroll: Unroll) -> Array:
        low, high = self.limits()
        far: Array = (unroll.reward < low) | (unroll.reward > high)
        return far

    def _accept(self, *rewards: float) -> None:
        known = [*map(float, rewards), *(self.known or ())]
        self.known = min(known), max(known)

    def _accept_repeats(self, unroll: Unroll) -> None:
        far = self._outliers(unroll)
        far[0] = False  # Row 0 repeats the last row of the previous unroll.
        if len(self._of_env) > _MAX_REMEMBERED:
            self._of_actor, self._of_env = {}, {}
        # Outliers in consecutive steps count as one.
        rows, columns = np.nonzero(far[1:] & ~far[:-1])
        envs = column_origins(unroll) if len(rows) else []
        for reward, column in zip(unroll.reward[rows + 1, columns].tolist(), columns, strict=True):
            now = _RewardOutlier(reward, *envs[column])
            of_env, of_actor = (now.env, reward > 0), (unroll.actor, reward > 0)
            own, before = self._of_env.get(of_env, []), self._of_actor.get(of_actor)
            widest = self.limits()[reward > 0] / _REWARD_GROWTH
            if len(own) == 2:
                self._accept(min(reward, *own, widest, key=abs))
            elif before and now.repeats(before):
                self._accept(min(reward, before.value, widest, key=abs))
            self._of_env[of_env], self._of_actor[of_actor] = [*own[-1:], reward], now


class _RewardOutlier(NamedTuple):
    value: float
    env: int
    age: int
    """How many unrolls its env had sent before."""

    def repeats(self, other: "_RewardOutlier") -> bool:
        """True unless both look like one glitch that hit several envs at about the same step."""
        return self.env == other.env or abs(self.age - other.age) > 1 + self.age / 20


class _ObservationRange:
    """The range of one part of the observation, which grows once outliers are common."""

    def __init__(self, leaf: Leaf, by_element: bool) -> None:
        self._leaf = leaf
        self._shape = (leaf.size, 1) if by_element else (1, leaf.size)
        """The number of features, and of the elements that share each feature's range."""
        low, high = (bound.clip(-1e300, 1e300).reshape(self._shape) for bound in leaf.bounds())
        low, high = low.min(axis=1), high.max(axis=1)
        narrow = high - low <= _WIDEST_BOUNDS
        self._declared = np.where(narrow, low, np.inf), np.where(narrow, high, -np.inf)
        self._low = self._high = np.zeros(0)
        self._evidence = np.zeros(self._shape[0])
        self._envs: set[int] = set()
        """The envs that have sent an outlier. Only an env's later outliers are evidence."""
        self._reported = False

    def clip(self, unrolls: list[Unroll]) -> None:
        if not len(self._low):
            self._initialize(unrolls)
        suspects = [unroll for unroll in unrolls if not self._accept_near(unroll)]
        if suspects or self._evidence.any():
            self._weigh_evidence(suspects, sum(unroll.version.size for unroll in unrolls))
        for unroll in suspects:
            self._clip(unroll)

    def _initialize(self, unrolls: list[Unroll]) -> None:
        """Starts the range as the middle half of the first batch, which may hold outliers."""
        stride = max(1, sum(unroll.kind.size for unroll in unrolls) // _SAMPLED_ROWS) | 1
        sample = [self._values(u)[_every(stride, u.kind != PADDING)] for u in unrolls]
        rows = np.concatenate(sample)
        self._low = np.quantile(rows.min(axis=2), 0.25, axis=0, method="lower").astype(float)
        self._high = np.quantile(rows.max(axis=2), 0.75, axis=0, method="higher").astype(float)
        for unroll in unrolls:
            self._accept_near(unroll)

    def _values(self, unroll: Unroll) -> Array:
        """Returns this part of the observation as [T + 1, B, features, elements]."""
        return unroll.observation[self._leaf.name].reshape(*unroll.kind.shape, *self._shape)

    def _limits(self, widths: float = _OBSERVATION_MARGIN) -> tuple[Array, Array]:
        width = self._high - self._low
        margin = widths * np.where(width > 0, width, np.maximum(np.abs(self._high), 1))
        low, high = self._declared
        return np.minimum(self._low - margin, low), np.maximum(self._high + margin, high)

    def _accept_near(self, unroll: Unroll) -> bool:
        """Extends the range over the values within its margin. Returns True if all values are."""
        values, seen = self._values(unroll), unroll.kind != PADDING
        if not seen.all():
            if not seen.any():
                return True
            values = values[seen][:, None]
        # One axis at a time is many times faster on short rows.
        lowest, highest = values.min(axis=0).min(axis=(0, 2)), values.max(axis=0).max(axis=(0, 2))
        if (lowest >= self._low).all() and (highest <= self._high).all():
            return True
        low, high = self._limits()
        all_near = bool((lowest >= low).all() and (highest <= high).all())
        if not all_near:
            near = (values >= low[:, None]) & (values <= high[:, None])
            some = near.any(axis=(0, 1, 3))
            least = values.min(axis=(0, 1, 3), where=near, initial=highest.max())
            most = values.max(axis=(0, 1, 3), where=near, initial=lowest.min())
            lowest, highest = np.where(some, least, np.inf), np.where(some, most, -np.inf)
        self._low, self._high = np.minimum(self._low, lowest), np.maximum(self._high, highest)
        return all_near

    def _outliers(self, unroll: Unroll, widths: float = _OBSERVATION_MARGIN) -> Array:
        """Returns a mask in the shape of `_values`."""
        values, (low, high) = self._values(unroll), self._limits(widths)
        far: Array = (values < low[:, None]) | (values > high[:, None])
        far[unroll.kind == PADDING] = False
        return far

    def _weigh_evidence(self, suspects: list[Unroll], rows: int) -> None:
        """Widens the range of each feature whose outliers have been common for some batches."""
        share = sum(self._count_repeats(suspects), np.zeros_like(self._evidence)) / rows
        self._evidence += share.clip(max=_MAX_EVIDENCE) - _RARE_SHARE
        self._evidence.clip(0, _ENOUGH_EVIDENCE, out=self._evidence)
        real, (low, high) = self._evidence >= _ENOUGH_EVIDENCE, self._limits()
        self._low, self._high = np.where(real, low, self._low), np.where(real, high, self._high)

    def _count_repeats(self, suspects: list[Unroll]) -> Iterator[Array]:
        if len(self._envs) > _MAX_REMEMBERED:
            self._envs.clear()
        for unroll in suspects:
            # Row 0 repeats the last row of the previous unroll.
            far = np.asarray(self._outliers(unroll)[1:].any(axis=3))
            envs = np.array([env for env, _ in column_origins(unroll)])
            yield far[:, [env in self._envs for env in envs.tolist()]].sum(axis=(0, 1))
            self._envs.update(envs[far.any(axis=(0, 2))].tolist())

    def _clip(self, unroll: Unroll) -> None:
        name, values = self._leaf.name, self._values(unroll)
        if not self._reported and (far := self._outliers(unroll, _REPORTED_MARGIN)).any():
            self._reported = True
            where = np.unravel_index(far.argmax(), far.shape)
            feature = where[2]
            key = f"{name}[{feature}]" if self._shape[0] > 1 else name
            _report(unroll, key, values[where], self._low[feature], self._high[feature])
        unroll.observation = unroll.observation | {name: self._clipped(unroll.observation[name])}
        if self._leaf.stack:
            older = history_name(name)
            unroll.state = unroll.state | {older: self._clipped(unroll.state[older])}

    def _clipped(self, array: Array) -> Array:
        low, high = (limit[:, None] for limit in self._limits())
        clipped = np.empty_like(array, shape=(*array.shape[:2], *self._shape), order="C")
        np.clip(array.reshape(clipped.shape), low, high, out=clipped, casting="unsafe")
        return clipped.reshape(array.shape)


def _every(stride: int, chosen: Array) -> tuple[Array, ...]:
    return tuple(index[::stride] for index in np.nonzero(chosen))


def _report(unroll: Unroll, key: str, value: float, low: float, high: float) -> None:
    log.warning(
        f"{unroll.actor or 'An actor'} sent an outlier in {key}: {value:.4g}, where the others lay "
        f"between {low:.4g} and {high:.4g}. It is clipped for training. If such values keep "
        "coming, they are taken as real."
    )
