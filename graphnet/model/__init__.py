"""Models: making, training, asking, saving and loading them."""

from graphnet.model.api import compare, compile, from_onnx, load, profile
from graphnet.model.checkpoints import Checkpoints
from graphnet.model.examples import Examples
from graphnet.model.inspection.comparison import Comparison
from graphnet.model.model import Model
from graphnet.model.pictures import plot, render
from graphnet.model.saving.files import is_model_file
from graphnet.state.report import Report
from graphnet.train.history import History
from graphnet.train.steps import NodeTrace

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
