"""Networks drawn from a seed, so that tuning cannot fit itself to the usual workloads.

`draw(seed)` is a spec. `drawn(seed)` has it as `.spec`, with its `.dtype` and `.data()`.
`python -m tests.benchmarks.draws SEED` prints the spec as JSON.
"""

import json
import random
import sys

from . import plugin  # noqa: F401
from .floor import work
from .measure import CHECKED_STEPS
from .workloads import Network, Workload

ACTIVATIONS = ["relu", "relu", "leaky_relu", "elu", "softplus", "gelu", "silu", "sigmoid", "tanh"]
PLUGIN_OP = "softsign_gate"
LOSSES = ["cross_entropy", "cross_entropy", "binary_cross_entropy", "mse", "mae", "huber"]
LEARNING_RATES = {
    "sgd": 1e-3,
    "momentum": 1e-4,
    "nesterov": 1e-4,
    "adagrad": 1e-4,
    "rmsprop": 1e-5,
    "adadelta": 0.01,
    "adam": 1e-4,
}
MOST_SECONDS = 0.04  # for a step, as `rough_seconds` reckons
EPOCH_SECONDS = 0.02


class Draw(random.Random):
    """The choices that hold throughout one network, and a method for each kind of network."""

    def spec(self) -> dict:
        self.batch = self.size(1, 4096)
        self.activation = self.choice([*ACTIVATIONS, PLUGIN_OP, PLUGIN_OP])
        self.dropout = self.choice([0, 0, 0.1, 0.3])
        sequences = [self.bag, self.attention, self.recurrent]
        kind = self.choice([self.dense, self.dense, self.image, self.image, *sequences])
        loss, optimizer = self.choice(LOSSES), self.choice(list(LEARNING_RATES))
        outputs = self.size(2 if loss == "cross_entropy" else 1, 100)
        rate, clip = LEARNING_RATES[optimizer], self.random() < 0.5
        name = f"{kind.__name__}, {self.activation}, {loss}, {optimizer}"
        return {"name": name} | kind().finish(self.batch, optimizer, rate, clip, loss, outputs)

    def size(self, least: int, most: int) -> int:
        """As likely in any doubling as in any other."""
        return round(least * (most / least) ** self.random())

    def dense(self) -> Network:
        return self.hidden(Network(self.size(3, 1500)), self.randint(1, 5))

    def image(self) -> Network:
        height, width, channels = self.randint(12, 48), self.randint(12, 48), self.randint(1, 3)
        net, side = Network(height, width, channels), min(height, width)
        norm = self.choice([None, None, "batch_norm", "batch_norm", "group_norm"])
        for _ in range(self.randint(1, 4)):
            kernel = self.choice([k for k in (1, 3, 3, 3, 5, 7) if k < side])
            stride, padding = self.choice([1, 1, 2]), self.choice([0, kernel // 2])
            groups = self.choice([g for g in (1, 1, 1, 2, 4, channels) if channels % g == 0])
            channels = groups * max(1, self.size(6, 96) // groups)
            window = {"kernel": kernel, "stride": stride, "padding": padding}
            net.add("conv2d", filters=channels, groups=groups, bias=norm != "batch_norm", **window)
            if norm:
                net.add(norm, **{"groups": groups} if norm == "group_norm" else {})
            net.add(self.activation)
            side = (side + 2 * padding - kernel) // stride + 1
            if side >= 6 and self.random() < 0.5:
                net.add(self.choice(["max_pool", "avg_pool"]), size=2)
                side //= 2
            if side < 4:
                break
        if (chance := self.random()) < 0.15:
            net.add("resize", scale=2, mode=self.choice(["nearest", "linear"]))
        elif chance < 0.3:
            kernel = self.choice([2, 3, 4])
            net.add("conv_transpose2d", filters=self.size(4, 48), kernel=kernel, stride=2)
        net.add(self.choice(["flatten", "global_avg_pool"]))
        return self.hidden(net, self.randint(0, 1))

    def bag(self) -> Network:
        net = Network(self.size(2, 64))
        net.add("embedding", vocabulary=self.size(20, 5000), units=self.size(4, 128))
        net.add(self.choice(["flatten", "global_avg_pool"]))
        return self.hidden(net, self.randint(1, 2))

    def attention(self) -> Network:
        length, heads, size = self.size(4, 384), self.randint(1, 6), self.size(4, 64)
        net, units = Network(length), heads * size
        net.add("embedding", vocabulary=self.size(20, 5000), units=units)
        net.add("position_embedding", max_length=length)
        norm, causal = self.choice(["layer_norm", "rms_norm"]), self.random() < 0.5
        for _ in range(self.randint(1, 3)):
            skip = net.last
            net.add(norm)
            net.add("attention", heads=heads, causal=causal)
            skip = net.add("add", skip)
            net.add(norm)
            net.add("dense", units=self.size(units, 4 * units))
            self.activate(net)
            net.add("dense", units=units)
            net.add("add", skip)
        if not causal:
            net.add("global_avg_pool")
        return net

    def recurrent(self) -> Network:
        net = Network(self.size(4, 300), self.size(1, 128))
        net.add(self.choice(["lstm", "gru"]), units=self.size(8, 384))
        return self.hidden(net, self.randint(0, 1))

    def hidden(self, net: Network, layers: int) -> Network:
        norm = self.choice([None, "layer_norm", "batch_norm" if self.batch >= 8 else None])
        for _ in range(layers):
            net.add("dense", units=self.size(8, 1200), bias=norm is None)
            if norm:
                net.add(norm)
            self.activate(net)
        return net

    def activate(self, net: Network) -> None:
        net.add(self.activation)
        if self.dropout:
            net.add("dropout", rate=self.dropout)


def rough_seconds(spec: dict, dtype: str) -> float:
    """A step's time for a peer on two cores. Not measured, so a seed means the same everywhere."""
    counts, rows = work(spec), spec["train"]["batch_size"]
    seconds = rows * (counts.training / 50e9 + counts.values / 0.5e9) + counts.weights / 0.5e9
    return 5e-5 + seconds * (2 if dtype == "float64" else 1)


def drawn(seed: int) -> Workload:
    choices = Draw(seed)
    dtype = "float64" if choices.random() < 0.15 else "float32"
    while (seconds := rough_seconds(spec := choices.spec(), dtype)) > MOST_SECONDS:
        pass
    name = f"{seed}: {spec['name']}, batch {choices.batch}, {dtype}"
    return Workload(name, spec, max(CHECKED_STEPS, round(EPOCH_SECONDS / seconds)), dtype)


def draw(seed: int) -> dict:
    return drawn(seed).spec


if __name__ == "__main__":
    print(json.dumps(draw(int(sys.argv[1])), indent=2))
