"""The keys that say how a run reports its progress."""

from typing import Annotated, Any, Literal

from pydantic import model_validator

from rollcast_learner.core.config.section import SWITCH, KeyGroup, Port, Positive, Section, Text


class TrackerConfig(Section):
    """`tracker: NAME` is short for `tracker: {name: NAME}`."""

    name: Literal["wandb", "mlflow"]
    """`wandb` or `mlflow`. Variables such as `WANDB_ENTITY` or `MLFLOW_TRACKING_URI` apply."""
    project: Text = "rollcast"
    """The project in Weights & Biases, or the experiment in MLflow."""
    group: Text | None = None
    """The group, or MLflow's parent run. Default: the folder's name of a sweep or of `--runs`."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class ReportConfig(KeyGroup):
    metrics_port: Port | None = None
    """The port for Prometheus; 0 is any free one. Default: 9464, or any if that is taken."""
    report_seconds: Positive = 5.0
    """Seconds between reports to `metrics.jsonl`, TensorBoard and the log."""
    debug: bool = False
    """Log every episode."""
    tracker: Annotated[TrackerConfig | None, SWITCH] = None
    """Send the config, metrics, videos and policy to `wandb` or `mlflow`."""
