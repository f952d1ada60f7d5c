"""Pictures of a network."""

from graphnet.render.files import draw, draw_saliency

__all__ = ["draw", "draw_saliency"]
