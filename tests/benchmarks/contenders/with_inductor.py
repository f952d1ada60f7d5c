"""PyTorch under `torch.compile`. Its imports stay out of the eager contender's memory."""

import torch
import torch._inductor.compile_fx  # otherwise imported on first use, inside the timed first step

from .with_torch import Autocast, Eager


class Compiled(Eager):
    def __init__(self, workload, weights):
        super().__init__(workload, weights)
        # Dynamo cannot trace `nn.LSTM` or `nn.GRU`, so it must break the graph around them.
        whole = not any(node["op"] in ("lstm", "gru") for node, _ in self.layers)
        # Forward and backward only: a compiled update is no quicker than the fused one.
        self.loss = torch.compile(self.loss, fullgraph=whole, dynamic=False)


class CompiledAutocast(Compiled, Autocast):
    pass
