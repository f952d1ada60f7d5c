"""A plugin file that brings trouble on rank 1, once the run has a checkpoint."""

import os
import signal
from pathlib import Path

import graphnet as gn


@gn.register("trouble")
class Trouble(gn.ArrayOp):
    def compute(self, xp, x):
        kind = Path("trouble.txt").read_text()
        if kind and os.environ.get("PMI_RANK") == "1" and Path("m.safetensors").exists():
            if kind == "raise":
                raise ValueError("out of luck")
            os.kill(os.getpid(), signal.Signals[kind])
        return x
