"""Pictures of a network and of its training."""

from graphnet.render.diagram import Blocks
from graphnet.render.views import draw, draw_saliency, draw_schedule, preview

__all__ = ["Blocks", "draw", "draw_saliency", "draw_schedule", "preview"]
