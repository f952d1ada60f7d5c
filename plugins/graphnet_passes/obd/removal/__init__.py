"""Levels that change a model's shapes: units and features leave the spec and the arrays."""

from graphnet_passes.obd.removal.levels import Features, Units

__all__ = ["Features", "Units"]
