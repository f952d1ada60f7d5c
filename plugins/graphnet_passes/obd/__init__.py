"""The `obd` pass: rank the weights, cut the least salient, retrain, repeat."""

from graphnet_passes.obd import command, criteria, distillation, pruning, surgeon, views

__all__ = ["command", "criteria", "distillation", "pruning", "surgeon", "views"]
