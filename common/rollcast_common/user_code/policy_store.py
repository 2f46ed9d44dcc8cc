"""The interface through which a user's code reads and changes the policies of a live run."""

import os
from dataclasses import dataclass
from typing import Any, Protocol

from rollcast_common.data.spaces import Arrays, Spaces


@dataclass(frozen=True, eq=False)
class PolicySnapshot:
    """A copy of a policy's model with its normalisers. It has no optimiser state."""

    spaces: Spaces
    weights: Arrays


class PolicyStore(Protocol):
    """The run's policies, by name. A callback on the learner reaches it as `run.policies`.

    `load` and `configure` check their arguments at once. They take effect between updates, once the
    callback has returned, and on all ranks together.
    """

    snapshots: dict[str, PolicySnapshot]
    """Whatever is put here is saved in each checkpoint, and is back when the run is resumed."""

    def snapshot(self, policy: str = "default") -> PolicySnapshot:
        """Returns a copy of the policy's present weights."""

    def load(
        self,
        policy: str,
        source: PolicySnapshot | str | os.PathLike[str],
        source_policy: str | None = None,
    ) -> None:
        """Gives a policy the weights of a snapshot, or of a run directory or checkpoint.

        A frozen policy's actors get them at once, and a trained policy's with its next update.

        Args:
            source_policy: Which policy to take from a run. Default: the one of the same name, or
                the only one.
        """

    def configure(self, policy: str = "default", **settings: Any) -> None:
        """Changes `algo` settings of the type `Schedule`, such as `lr`, for the rest of the run."""
