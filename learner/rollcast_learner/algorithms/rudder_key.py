"""The key `algo.rudder`, which PPO and IMPALA have. The trainer builds the transform from it."""

from typing import ClassVar

from rollcast_learner.algorithms.policy_gradient import VTraceConfig
from rollcast_learner.core.config.rudder import RudderConfig


class VTraceConfigWithRudder(VTraceConfig):
    fixed_keys: ClassVar[tuple[str, ...]] = (*VTraceConfig.fixed_keys, "rudder_units")

    rudder: RudderConfig | None = None
    """Redistribute delayed rewards: `true`, or its settings. It implies `whole_episodes`."""

    @property
    def trains_on_episodes(self) -> bool:
        return self.whole_episodes or self.rudder is not None

    @property
    def rudder_units(self) -> int | None:
        """The only setting of RUDDER on which the shapes of its weights depend."""
        return self.rudder.units if self.rudder else None
