"""The built-in ops, losses and initializers. Importing a family registers it, as any plugin."""

from graphnet.ops import (
    activations,
    arithmetic,
    attention,
    convolution,
    functions,
    initializers,
    layers,
    losses,
    noise,
    normalization,
    pooling,
    recurrent,
    shaping,
    upsampling,
)

__all__ = [
    "activations",
    "arithmetic",
    "attention",
    "convolution",
    "functions",
    "initializers",
    "layers",
    "losses",
    "noise",
    "normalization",
    "pooling",
    "recurrent",
    "shaping",
    "upsampling",
]
