"""Optimal Brain Damage: rank the weights, cut the least salient, retrain, repeat."""

from graphnet_passes.obd import criteria, pruning

__all__ = ["criteria", "pruning"]
