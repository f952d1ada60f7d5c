"""Makes a trained model faster: cut units, distil, quantize, and verify against the goal."""

from graphnet_passes.compress import compression, report

__all__ = ["compression", "report"]
