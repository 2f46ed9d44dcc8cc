"""The section `algo.rudder`. It is here because algorithms declare it and a transform reads it."""

from typing import Annotated

from pydantic import Field

from rollcast_learner.core.config.section import Count, Fraction, NonNegative, Positive, Section


class RudderConfig(Section):
    weight: Fraction = 0.5
    """The most that the redistributed reward counts for in an advantage."""
    quality_threshold: Fraction = 0.2
    """An episode whose return is predicted with this relative error or more keeps its rewards."""
    trace: Fraction = 0.5
    """How much of a step's redistributed reward also counts for the step before."""
    early_weight: NonNegative = 0.5
    """The weight of the predictor's errors before the last step. Lower it if returns are noisy."""
    units: Count = 16
    """The units of the predictor's LSTM."""
    lr: Positive = 0.04
    """The predictor's learning rate."""
    steps: Count = 16
    """The predictor's gradient steps in each update."""
    episodes: Count = 8
    """New episodes in each such step, and as many lessons."""
    lessons: Annotated[int, Field(ge=0)] = 64
    """How many of the worst predicted episodes each learner keeps to learn from again."""
