"""Pictures of a network."""

from graphnet.render.files import draw

__all__ = ["draw"]
