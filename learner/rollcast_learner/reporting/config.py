"""The keys that say how a run reports its progress."""

from rollcast_learner.core.config.section import KeyGroup, Port, Positive


class ReportConfig(KeyGroup):
    metrics_port: Port | None = None
    """For Prometheus; 0 is any free port. Default: 9464, or any if that is taken."""
    report_seconds: Positive = 5.0
    """Seconds between lines of `metrics.jsonl`, TensorBoard and the log."""
    debug: bool = False
    """Log every episode."""
