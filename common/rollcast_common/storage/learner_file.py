"""`learner.json`, the file in a run directory that tells actors where the learner listens."""

import json
from dataclasses import asdict, dataclass, fields

LEARNER_FILE = "learner.json"


@dataclass(frozen=True)
class LearnerInfo:
    address: str | None = None
    """The learner's address. It is None while the learner starts, and after it has stopped."""
    finished: str | None = None
    """The reason why the run is over, or None."""
    holder: str | None = None
    """The id of the learner that holds the lease on a run in a bucket."""
    lease_seconds: float | int = 0
    renewals: int = 0
    """The count of lease renewals. It gives each renewal new content, and so a new ETag."""

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self), indent=2).encode() + b"\n"

    @staticmethod
    def recognizes(content: bytes) -> bool:
        """True if a learner wrote this content, as opposed to another file of the same name."""
        return b'"lease_seconds"' in content and b'"renewals"' in content

    @classmethod
    def from_bytes(cls, content: bytes) -> "LearnerInfo":
        """Parses the file. Content that cannot be understood gives the defaults."""
        try:
            given = json.loads(content)
            known = {f.name: (given[f.name], f.type) for f in fields(cls) if f.name in given}
            fitting = all(isinstance(value, kind) for value, kind in known.values())  # type: ignore[arg-type]
        except (ValueError, TypeError):
            return cls()
        return cls(**{name: value for name, (value, _) in known.items()}) if fitting else cls()
