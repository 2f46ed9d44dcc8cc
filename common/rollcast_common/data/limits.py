"""Limits on the memory that one side can make the other use. docs/security.md lists them."""

MAX_MESSAGE_BYTES = 1 << 30
HANDSHAKE_BYTES = 8 << 20
"""The bytes that an actor's message may hold besides the experience of its groups."""
MAX_CONNECTIONS = 10_000
HELLO_SECONDS = 30

MAX_SLOTS = 1 << 16
"""The most envs of one actor, and the most slots of all its groups together."""
MAX_GROUPS = 1024
MAX_UNROLL_PARTS = 256
MAX_AGENT_TYPES = 256
MAX_POLICIES = 64
MAX_OPPONENTS = 256
MAX_SEATS = 64
MAX_UNPLAYED = 1000
"""The most episodes, for each row of a group, of agents that never acted and so have no row."""

MAX_LEAVES = 1024
MAX_NESTING = 16
MAX_AXES = 8
MAX_NAME = 1024
MAX_STACK = 256
MAX_OBSERVATION_BYTES = 256 << 20
"""The largest observation as the policy sees it, including stacked frames."""
MAX_OBSERVED_CHOICES = 1 << 26
"""The most choices, summed over all discrete elements of an observation."""
MAX_ACTION_CHOICES = 1 << 20

MAX_SHIPPED_BYTES = 256 << 20
"""The most bytes that `--ship` sends, before compression."""
MAX_SHIPPED_FILES = 20_000
MAX_CODE_FILES = 1024
"""The most source files whose checksums an actor reports."""
MAX_REPORT = 20_000
"""The most characters in an actor's report of a failure."""
MAX_METRICS = 100
MAX_METRIC_NAME = 100
MAX_VIDEO_BYTES = 64 << 20
