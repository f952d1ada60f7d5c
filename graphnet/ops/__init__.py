"""The built-in ops, losses and initializers. Importing a family registers it, as any plugin."""

from graphnet.ops import (
    activations,
    arithmetic,
    convolution,
    functions,
    initializers,
    layers,
    losses,
    noise,
    normalization,
    pooling,
    shaping,
)

__all__ = [
    "activations",
    "arithmetic",
    "convolution",
    "functions",
    "initializers",
    "layers",
    "losses",
    "noise",
    "normalization",
    "pooling",
    "shaping",
]
