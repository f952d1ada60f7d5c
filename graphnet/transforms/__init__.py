"""Builds programs from a graph, and rewrites them: autodiff, curvature, simplification, MPI."""

from graphnet.transforms.curvature import lower_curvature, lower_sampled_curvature
from graphnet.transforms.lowering import (
    lower_evaluation,
    lower_gradients,
    lower_input_gradients,
    lower_prediction,
    lower_trace,
    lower_training,
)
from graphnet.transforms.objective import BatchFormat
from graphnet.transforms.program import Program

__all__ = [
    "BatchFormat",
    "Program",
    "lower_curvature",
    "lower_evaluation",
    "lower_gradients",
    "lower_input_gradients",
    "lower_prediction",
    "lower_sampled_curvature",
    "lower_trace",
    "lower_training",
]
