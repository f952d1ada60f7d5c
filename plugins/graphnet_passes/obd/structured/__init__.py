"""Structured pruning: units and features leave the spec and the arrays."""

from graphnet_passes.obd.structured.levels import Features, Units

__all__ = ["Features", "Units"]
