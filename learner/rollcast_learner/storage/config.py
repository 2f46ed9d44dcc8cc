"""The keys that say where a run is stored, and how much of it."""

from typing import Annotated

from pydantic import Field

from rollcast_learner.core.config.section import (
    Count,
    KeyGroup,
    NonNegative,
    PathOrUrl,
    Positive,
    Section,
)


class CheckpointConfig(Section):
    """When to save, besides at the end. Each interval that is set applies."""

    every_steps: Count | None = None
    """Steps between checkpoints."""
    every_updates: Count | None = None
    """Updates between checkpoints."""
    every_seconds: Positive | None = 300
    """Seconds between checkpoints."""
    keep: Count = 5
    """How many of the newest checkpoints to keep."""


class StorageConfig(Section):
    """How large a run's records grow, and how a run directory in a bucket is kept."""

    thin_records: bool = True
    """Record ever fewer episodes and reports in a very long run. False keeps every one."""
    lease_seconds: Annotated[float, Field(ge=1, le=3600)] = 20
    """In S3: how long a learner that has died keeps the next one out."""
    retry_seconds: NonNegative = 600
    """How long a learner that is stopping tries to save while S3 is unreachable."""


class RunDirConfig(KeyGroup):
    """The run directory, and what is kept in it."""

    checkpoint: CheckpointConfig = CheckpointConfig()
    storage: StorageConfig = StorageConfig()
    run_dir: PathOrUrl | None = None
    """A folder, or `s3://bucket/prefix`. Default: `runs/<env>-<timestamp>`."""
