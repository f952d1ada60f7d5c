"""Models: making, training, asking, saving and loading them."""

from graphnet.training.api import compare, compile, from_onnx, load, profile, render
from graphnet.training.checkpoints import Checkpoints
from graphnet.training.comparison import Comparison
from graphnet.training.examples import Examples
from graphnet.training.files import is_model_file
from graphnet.training.history import History
from graphnet.training.model import Model
from graphnet.training.pictures import plot
from graphnet.training.report import Report
from graphnet.training.steps import NodeTrace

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
