"""ONNX in and out, for graphs and arrays. It needs the extra `onnx`, so import it on first use."""

from importlib.util import find_spec

from graphnet.errors import GraphnetError

if find_spec("onnx") is None:
    raise GraphnetError("ONNX files need an extra: pip install 'graphnet-compiler[onnx]'")

from graphnet.onnx.reading import read_onnx
from graphnet.onnx.writing import write_onnx

__all__ = ["read_onnx", "write_onnx"]
