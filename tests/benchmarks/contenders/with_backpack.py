"""BackPACK's exact Gauss-Newton diagonal, for a stack of dense layers and ReLUs."""

import warnings
from collections import OrderedDict

import torch
from backpack import backpack, extend
from backpack.extensions import DiagGGNExact
from torch import nn

from .with_torch import to_torch

warnings.filterwarnings("ignore", "Full backward hook")  # about how BackPACK uses PyTorch


def module(node, weights):
    if node["op"] == "relu":
        return nn.ReLU()  # BackPACK reads its input, so not in place
    names = f"{node['name']}.weight", f"{node['name']}.bias"
    linear = nn.Linear(*weights[names[0]].shape)
    linear.weight, linear.bias = (nn.Parameter(to_torch(name, weights[name])) for name in names)
    return linear


class Curvature:
    def __init__(self, workload, weights):
        modules = {node["name"]: module(node, weights) for node in workload.spec["nodes"]}
        self.network = extend(nn.Sequential(OrderedDict(modules)))
        self.criterion = extend(nn.CrossEntropyLoss())

    def curvature(self, x, y):
        self.network.zero_grad()
        with backpack(DiagGGNExact()):
            self.criterion(self.network(x), y).backward()
        return {name: p.diag_ggn_exact.numpy().T for name, p in self.network.named_parameters()}

    def epoch(self, x, y):
        batches = list(zip(torch.from_numpy(x), torch.from_numpy(y).long(), strict=True))
        return lambda: [self.curvature(*batch) for batch in batches]
