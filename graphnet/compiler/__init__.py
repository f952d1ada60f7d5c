"""From a layer graph to ordered schedules: lower, differentiate, simplify, fuse, order."""

from graphnet.compiler.curvature import lower_curvature, lower_sampled_curvature
from graphnet.compiler.lower import (
    lower_evaluation,
    lower_gradients,
    lower_prediction,
    lower_trace,
    lower_training,
)
from graphnet.compiler.objective import Feed
from graphnet.compiler.program import Program
from graphnet.compiler.schedule import Schedule, build_schedule
from graphnet.compiler.step import Phase, Step

__all__ = [
    "Feed",
    "Phase",
    "Program",
    "Schedule",
    "Step",
    "build_schedule",
    "lower_curvature",
    "lower_evaluation",
    "lower_gradients",
    "lower_prediction",
    "lower_sampled_curvature",
    "lower_trace",
    "lower_training",
]
