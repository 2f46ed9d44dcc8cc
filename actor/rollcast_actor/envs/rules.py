"""Lists every way in which `env.legacy` changes how an env is treated."""

from dataclasses import dataclass
from typing import Protocol


class _EnvSettings(Protocol):
    @property
    def legacy(self) -> bool: ...


@dataclass(frozen=True)
class EnvRules:
    """A run that Rollcast 0.1.0 began resumes under the rules that it was trained with."""

    strict_masks: bool = True
    """True if a mask is refused when its order is ambiguous, a key is unknown, or it comes late."""
    call_mask_method: bool = True
    """True if an env's `action_masks()` method is a source of masks."""
    report_raw_returns: bool = True
    """True if returns are reported as they were before Gymnasium's NormalizeReward."""
    refuse_misleading_setups: bool = True
    """True if an env is refused when its evaluations or reported returns would be wrong."""

    @staticmethod
    def of(spec: _EnvSettings) -> "EnvRules":
        return EnvRules(False, False, False, False) if spec.legacy else DEFAULT_RULES


DEFAULT_RULES = EnvRules()
