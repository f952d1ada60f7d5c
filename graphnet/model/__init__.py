"""`Model`, the functions that make one, and what it runs: fit, passes, checkpoints and files."""

from graphnet.model.api import compare, compile, from_onnx, from_torch, load, profile
from graphnet.model.checkpoints import Checkpoints
from graphnet.model.examples import Examples
from graphnet.model.inspection.comparison import Comparison
from graphnet.model.model import Model
from graphnet.model.saving.files import is_model_file

__all__ = [
    "Checkpoints",
    "Comparison",
    "Examples",
    "Model",
    "compare",
    "compile",
    "from_onnx",
    "from_torch",
    "is_model_file",
    "load",
    "profile",
]
