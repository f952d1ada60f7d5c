"""Trains a small residual net on MNIST in PyTorch, and exports it as PyTorch does.

python -m tests.benchmarks.onnx_residual mnist/ residual.onnx
"""

import sys
from pathlib import Path

import torch
from torch import nn

from graphnet.data.idx import read_idx

EPOCHS, BATCH = 2, 128


def normed(inputs: int, filters: int, kernel: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(inputs, filters, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters))


class Block(nn.Module):
    def __init__(self, inputs: int, filters: int, stride: int):
        super().__init__()
        self.first, self.second = normed(inputs, filters, 3, stride), normed(filters, filters, 3, 1)
        self.skip = nn.Identity() if stride == 1 else normed(inputs, filters, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.second(self.first(x).relu()) + self.skip(x)).relu()


def main(folder: str, out: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    x = torch.tensor(read_idx(Path(folder), "train", "images"))[:, None] / 255
    y = torch.tensor(read_idx(Path(folder), "train", "labels")).long()
    blocks = Block(16, 16, 1), Block(16, 32, 2), Block(32, 64, 2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    net = nn.Sequential(normed(1, 16, 3, 2), nn.ReLU(), *blocks, *head)
    batches = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(x)).split(BATCH)]
    optimizer = torch.optim.AdamW(net.parameters())
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=len(batches))
    for rows in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
        optimizer.step()
        rates.step()
    names = {"input_names": ["image"], "output_names": ["logits"]}
    torch.onnx.export(net.eval(), (x[:1],), out, **names, dynamic_axes={"image": [0]}, dynamo=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
