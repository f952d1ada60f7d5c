"""Transfer learning: a trained trunk with a new last layer, and the settings that fine-tune it."""

from graphnet.model.transfer.new_head import Transfer
from graphnet.model.transfer.recipe import fine_tuning_rate

__all__ = ["Transfer", "fine_tuning_rate"]
