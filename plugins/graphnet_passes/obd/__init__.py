"""Optimal Brain Damage: rank the weights, cut the least salient, retrain, repeat."""

from graphnet_passes.obd import criteria, distillation, pruning

__all__ = ["criteria", "distillation", "pruning"]
