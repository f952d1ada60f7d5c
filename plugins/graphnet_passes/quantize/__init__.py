"""Post-training quantization to int8: the pass `quantize` and its command."""

from graphnet_passes.quantize.quantization import Quantize, QuantizeCommand

__all__ = ["Quantize", "QuantizeCommand"]
