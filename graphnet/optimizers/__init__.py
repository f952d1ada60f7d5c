"""The built-in optimizers. Importing a family registers it, as any plugin."""

from graphnet.optimizers import adaptive, descent, second_order

__all__ = ["adaptive", "descent", "second_order"]
