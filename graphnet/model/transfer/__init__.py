"""Transfer learning: a new head on a trained backbone, and the settings that fine-tune it."""

from graphnet.model.transfer.defaults import fine_tuning_rate
from graphnet.model.transfer.new_head import Transfer

__all__ = ["Transfer", "fine_tuning_rate"]
