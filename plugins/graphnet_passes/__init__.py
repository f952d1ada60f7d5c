"""The built-in passes. graphnet finds them by entry point, and they use only its public names."""

from graphnet_passes import (
    batch_norm,
    bins,
    clip,
    compress,
    dropout,
    fold,
    members,
    obd,
    pretrain,
    quantize,
    recalibrate,
)

__all__ = [
    "batch_norm",
    "bins",
    "clip",
    "compress",
    "dropout",
    "fold",
    "members",
    "obd",
    "pretrain",
    "quantize",
    "recalibrate",
]
