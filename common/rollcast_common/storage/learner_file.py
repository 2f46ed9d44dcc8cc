"""`learner.json`, in which a learner says where it is. Actors find it there."""

import json
from dataclasses import asdict, dataclass, fields

LEARNER_FILE = "learner.json"


@dataclass(frozen=True)
class LearnerInfo:
    address: str | None = None
    """Where the learner listens; None while it starts, and after it has stopped."""
    finished: str | None = None
    """Why the run is over, if it is."""
    holder: str | None = None
    """In a bucket, the learner that holds the lease."""
    lease_seconds: float | int = 0
    renewals: int = 0
    """Makes each renewal's content, and so its tag, a new one."""

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self), indent=2).encode() + b"\n"

    @staticmethod
    def recognizes(content: bytes) -> bool:
        """Whether a learner wrote this, and not somebody who has a file of the same name."""
        return b'"lease_seconds"' in content and b'"renewals"' in content

    @classmethod
    def from_bytes(cls, content: bytes) -> "LearnerInfo":
        """A file that cannot be understood says nothing."""
        try:
            given = json.loads(content)
            known = {f.name: (given[f.name], f.type) for f in fields(cls) if f.name in given}
            fitting = all(isinstance(value, kind) for value, kind in known.values())  # type: ignore[arg-type]
        except (ValueError, TypeError):
            return cls()
        return cls(**{name: value for name, (value, _) in known.items()}) if fitting else cls()
