"""The networks to train. Each is one spec, from which every contender builds its own model."""

import inspect
import random
from dataclasses import dataclass, replace

import numpy as np

CLASSES = 10
POOLING = ("flatten", "global_avg_pool", "lstm", "gru")  # each leaves a row with no positions
LARGE_VOCABULARY = 100_000  # from which on the peers update a table sparsely


class Network:
    """Writes a spec's nodes in order. Each reads the one before it, and names its inputs."""

    def __init__(self, *shape: int):
        self.shape = list(shape)
        self.nodes: list[dict] = []
        self.last = "x"

    def add(self, op: str, *other_inputs: str, after: str | None = None, **options) -> str:
        inputs, self.last = [after or self.last, *other_inputs], f"{op}_{len(self.nodes)}"
        self.nodes.append({"name": self.last, "op": op, "inputs": inputs, **options})
        return self.last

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

    def transformer_block(self, width: int, **attention) -> None:
        skip = self.last
        self.add("layer_norm")
        self.add("attention", **attention)
        skip = self.add("add", skip)
        self.add("layer_norm")
        self.add("dense", units=4 * width)
        self.add("gelu")
        self.add("dense", units=width)
        self.add("add", skip)

    def finish(
        self, batch, optimizer="adam", lr=0.001, clip=True, loss="cross_entropy", outputs=CLASSES
    ) -> dict:
        self.add("dense", units=outputs)
        return {
            "version": 1,
            "inputs": {"x": {"shape": self.shape}},
            "nodes": self.nodes,
            "loss": {"op": loss},
            "passes": [{"pass": "clip", "max_norm": 1}] if clip else [],
            "train": {"optimizer": {"name": optimizer, "lr": lr}, "batch_size": batch},
        }


def online(features=64, units=32):
    net = Network(features)
    net.add("dense", units=units)
    net.add("tanh")
    return net.finish(batch=1, optimizer="sgd", lr=0.01, clip=False)


def tabular(features=30, first=128, second=64, batch=64):
    net = Network(features)
    net.dense_block(first)
    net.dense_block(second)
    return net.finish(batch)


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
    return net.finish(batch)


def lenet5(first=20, second=50, units=500, batch=64):
    net = Network(28, 28, 1)
    for filters in first, second:
        net.conv_block(filters, kernel=5, padding="valid")
        net.add("max_pool", size=2)
    net.add("flatten")
    net.add("dense", units=units)
    net.add("relu")
    net.add("dropout", rate=0.2)
    return net.finish(batch)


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
    return net.finish(batch)


def gpt(blocks=4, heads=4, head_size=32, length=64, symbols=65, batch=12):
    net, width = Network(length), heads * head_size
    net.add("embedding", vocabulary=symbols, units=width)
    net.add("position_embedding", max_length=length)
    for _ in range(blocks):
        net.transformer_block(width, heads=heads, causal=True)
    net.add("layer_norm")
    return net.finish(batch, outputs=symbols)


def gpt_long(blocks=4, heads=4, head_size=32, length=512, symbols=65, batch=4):
    return gpt(blocks, heads, head_size, length, symbols, batch)


def lstm(length=200, features=16, units=128, batch=32):
    net = Network(length, features)
    net.add("lstm", units=units)
    return net.finish(batch)


def gru(length=200, features=16, units=128, batch=32):
    net = Network(length, features)
    net.add("gru", units=units)
    return net.finish(batch)


def recommender(ids=8, vocabulary=1_000_000, width=32, units=128, batch=256):
    net = Network(ids)
    net.add("embedding", vocabulary=vocabulary, units=width)
    net.add("flatten")
    net.add("dense", units=units)
    net.add("relu")
    return net.finish(batch, "adagrad", lr=0.01, clip=False)


@dataclass(frozen=True)
class Workload:
    name: str
    spec: dict
    batches: int  # distinct ones in an epoch: enough that the cost of starting it fades
    dtype: str = "float32"

    @property
    def rows(self) -> int:
        return self.spec["train"]["batch_size"]

    @property
    def convolutional(self) -> bool:
        return any(node["op"] == "conv2d" for node in self.spec["nodes"])

    def with_rows(self, rows: int, batches: int) -> "Workload":
        spec = self.spec | {"train": self.spec["train"] | {"batch_size": rows}}
        return replace(self, spec=spec, batches=batches)

    def without_dropout(self) -> "Workload":
        nodes = [n | {"rate": 0.0} if n["op"] == "dropout" else n for n in self.spec["nodes"]]
        return replace(self, spec=self.spec | {"nodes": nodes})

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Inputs and targets, each [batches, rows, ...], the same in every process."""
        rng = np.random.default_rng(0)
        first, *_, last = self.spec["nodes"]
        leading, is_text = (self.batches, self.rows), first["op"] == "embedding"
        inputs = (*leading, *self.spec["inputs"]["x"]["shape"])
        is_pooled = any(node["op"] in POOLING for node in self.spec["nodes"])
        outputs = (*(leading if is_pooled else inputs if is_text else inputs[:-1]), last["units"])
        if is_text:
            x = rng.integers(first["vocabulary"], size=inputs, dtype=np.int32)
        else:
            x = rng.standard_normal(inputs, self.dtype)
        match self.spec["loss"]["op"]:
            case "cross_entropy":
                return x, rng.integers(last["units"], size=outputs[:-1], dtype=np.int32)
            case "binary_cross_entropy":
                return x, rng.integers(2, size=outputs).astype(self.dtype)
            case _:
                return x, rng.standard_normal(outputs, self.dtype)


BATCHES = {online: 4096, tabular: 256, lenet300: 64, deep: 64, lenet5: 32, resnet: 8, wide: 8}
BATCHES |= {gpt: 32, gpt_long: 8, lstm: 16, gru: 16, recommender: 256}


def workloads(seed: int | None = None) -> dict[str, Workload]:
    """The usual ones. With a seed, each size is from half to double, and seldom a round number."""
    found = {}
    for build, batches in BATCHES.items():
        key = name = build.__name__.replace("_", "-")
        sizes = {}
        if seed is not None:
            rng = random.Random(f"{name} {seed}")
            usual = inspect.signature(build).parameters.values()
            sizes = {size.name: round(size.default * 2 ** rng.uniform(-1, 1)) for size in usual}
            name += f" ({', '.join(f'{what} {size}' for what, size in sizes.items())})"
        found[key] = Workload(name, build(**sizes), batches)
    return found
