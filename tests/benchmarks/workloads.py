"""The networks to train. Each is one spec, from which every contender builds its own model."""

import inspect
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

CLASSES = 10


class Network:
    """Writes a spec's nodes in order. Each reads the one before it, and names its inputs."""

    def __init__(self, *shape: int):
        self.shape = list(shape)
        self.nodes: list[dict] = []
        self.last = "x"

    def add(self, op: str, *other_inputs: str, **options) -> None:
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append({"name": name, "op": op, "inputs": [self.last, *other_inputs], **options})
        self.last = name

    def dense_block(self, units: int) -> None:
        self.add("dense", units=units, bias=False)
        self.add("batch_norm")
        self.add("relu")
        self.add("dropout", rate=0.2)

    def conv_block(self, filters: int, kernel: int, padding: str) -> None:
        self.add("conv2d", filters=filters, kernel=kernel, padding=padding, bias=False)
        self.add("batch_norm")
        self.add("relu")

    def join(self, skip: str) -> None:
        self.add("batch_norm")
        self.add("add", skip)
        self.add("relu")

    def classifier(self, batch: int, optimizer="adam", lr=0.001, clip=True) -> dict:
        self.add("dense", units=CLASSES)
        return {
            "version": 1,
            "inputs": {"x": {"shape": self.shape}},
            "nodes": self.nodes,
            "loss": {"op": "cross_entropy"},
            "passes": [{"pass": "clip", "max_norm": 1}] if clip else [],
            "train": {"optimizer": {"name": optimizer, "lr": lr}, "batch_size": batch},
        }


def online(features=64, units=32):
    net = Network(features)
    net.add("dense", units=units)
    net.add("tanh")
    return net.classifier(batch=1, optimizer="sgd", lr=0.01, clip=False)


def tabular(features=30, first=128, second=64, batch=64):
    net = Network(features)
    net.dense_block(first)
    net.dense_block(second)
    return net.classifier(batch)


def lenet300(features=784, first=300, second=100, batch=128):
    return tabular(features, first, second, batch)


def wide(features=1024, first=2048, second=2048, batch=512):
    return tabular(features, first, second, batch)


def deep(features=128, units=128, blocks=8, batch=128):
    net = Network(features)
    net.add("dense", units=units)
    for _ in range(blocks):
        skip = net.last
        net.dense_block(units)
        net.add("dense", units=units, bias=False)
        net.join(skip)
    return net.classifier(batch)


def lenet5(first=20, second=50, units=500, batch=64):
    net = Network(28, 28, 1)
    for filters in first, second:
        net.conv_block(filters, kernel=5, padding="valid")
        net.add("max_pool", size=2)
    net.add("flatten")
    net.add("dense", units=units)
    net.add("relu")
    net.add("dropout", rate=0.2)
    return net.classifier(batch)


def resnet(first=32, second=64, batch=64):
    net = Network(32, 32, 3)
    for filters in first, second:
        net.conv_block(filters, kernel=3, padding="same")
        skip = net.last
        net.conv_block(filters, kernel=3, padding="same")
        net.add("conv2d", filters=filters, kernel=3, padding="same", bias=False)
        net.join(skip)
        net.add("max_pool", size=2)
    net.add("flatten")
    return net.classifier(batch)


@dataclass(frozen=True)
class Workload:
    build: Callable[..., dict]
    batches: int  # distinct ones in an epoch: enough that the cost of starting it fades
    target: float  # the fastest peer's time over graphnet's
    sizes: dict[str, int] = field(default_factory=dict)  # in place of the builder's defaults

    @property
    def name(self) -> str:
        return self.build.__name__

    @property
    def spec(self) -> dict:
        return self.build(**self.sizes)

    @property
    def convolutional(self) -> bool:
        return any(node["op"] == "conv2d" for node in self.spec["nodes"])

    def varied(self, seed: int) -> "Workload":
        """The same kind of network with each size from half to double, seldom a round number."""
        rng = random.Random(f"{self.name} {seed}")
        usual = inspect.signature(self.build).parameters.values()
        sizes = {size.name: round(size.default * 2 ** rng.uniform(-1, 1)) for size in usual}
        return replace(self, sizes=sizes)


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload(online, batches=4096, target=2),
        Workload(tabular, batches=256, target=4),
        Workload(lenet300, batches=64, target=3),
        Workload(deep, batches=64, target=4),
        Workload(lenet5, batches=32, target=3),
        Workload(resnet, batches=8, target=2),
        Workload(wide, batches=8, target=1.5),
    ]
}


def without_dropout(spec: dict) -> dict:
    nodes = [node | {"rate": 0.0} if node["op"] == "dropout" else node for node in spec["nodes"]]
    return spec | {"nodes": nodes}


def random_batches(spec: dict, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Inputs [count, rows, ...] and labels [count, rows], the same in every process."""
    rng = np.random.default_rng(0)
    leading = count, spec["train"]["batch_size"]
    x = rng.standard_normal((*leading, *spec["inputs"]["x"]["shape"]), dtype=np.float32)
    return x, rng.integers(CLASSES, size=leading, dtype=np.int32)
