"""Models: making, training, asking, saving and loading them."""

from graphnet.training.api import compare, compile, from_onnx, load, profile, render
from graphnet.training.fitting.checkpoints import Checkpoints
from graphnet.training.fitting.examples import Examples
from graphnet.training.fitting.history import History
from graphnet.training.inspection.comparison import Comparison
from graphnet.training.model import Model
from graphnet.training.pictures import plot
from graphnet.training.running.steps import NodeTrace
from graphnet.training.saving.files import is_model_file
from graphnet.training.state.report import Report

__all__ = [
    "Checkpoints",
    "Comparison",
    "Examples",
    "History",
    "Model",
    "NodeTrace",
    "Report",
    "compare",
    "compile",
    "from_onnx",
    "is_model_file",
    "load",
    "plot",
    "profile",
    "render",
]
