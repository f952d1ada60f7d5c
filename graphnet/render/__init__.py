"""Pictures of a network and of its training."""

from graphnet.render.diagram import Blocks
from graphnet.render.drawing import draw, draw_overlay, draw_schedule, preview

__all__ = ["Blocks", "draw", "draw_overlay", "draw_schedule", "preview"]
