"""The default settings for fine-tuning a pretrained backbone with a new head."""

from math import ceil, prod

import numpy as np

from graphnet.graph import Graph
from graphnet.spec import Spec, Train

# Their weights are looked up, and not summed.
_TABLES = ("embedding", "position_embedding", "parameter")
_RATE_TIMES_FAN_IN, _LOWEST_RATE, _HIGHEST_RATE = 0.04, 3e-5, 2e-3
# An ONNX export has folded away the batch norms that would allow a higher rate.
_HIGHEST_CONVOLUTIONAL_RATE = 5e-5
_SCORE_STEP = 0.5  # the most that one update of the head may move a score
_MOST_HEAD_SCALE = 10  # The head's rate is at most this many times one that the user gives.
_SMALL = 10**6  # A model with no more parameters trains as long as a new one would.
_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 400, 3, 20
_BATCH, _MANY_ROWS = 16, 4000  # With so many rows, the batch is twice as large.
_WARMUP = 0.1  # of the run


def fine_tuning_rate(graph: Graph) -> float:
    """A rate in inverse proportion to the median fan-in of the weights.

    Adam moves every weight by about the rate, so it moves a unit by the rate times its fan-in.
    """
    shapes = [
        array.dims
        for array in graph.arrays.values()
        if array.is_weight and len(array.dims) > 1 and graph[array.node].op not in _TABLES
    ]
    if not shapes:
        return _HIGHEST_RATE
    inputs, counts = [prod(dims[:-1]) for dims in shapes], list(map(prod, shapes))
    median = np.quantile(inputs, 0.5, weights=counts, method="inverted_cdf")
    is_large_convnet = sum(counts) > _SMALL and any(node.op == "conv2d" for node in graph.nodes)
    highest = _HIGHEST_CONVOLUTIONAL_RATE if is_large_convnet else _HIGHEST_RATE
    return _rounded(min(max(_RATE_TIMES_FAN_IN / median, _LOWEST_RATE), highest))


def training_for(graph: Graph, rows: int) -> Train:
    """The `train` section for `rows` rows. A model that states an optimizer keeps it."""
    train = graph.spec.train.replace(steps=None, freeze=None, batch_size="auto", epochs="auto")
    if train.early_stopping and train.early_stopping.needs_validation:
        train = train.replace(early_stopping=None)  # Its metric was one of the old task.
    epochs = None
    if sum(prod(array.dims) for array in graph.arrays.values()) > _SMALL:
        batch_size = _BATCH * (1 + (rows >= _MANY_ROWS))
        epochs = min(max(round(_STEPS / ceil(rows / batch_size)), _FEWEST_EPOCHS), _MOST_EPOCHS)
        train = train.replace(batch_size=batch_size, epochs=epochs)
    if "optimizer" in train.given():
        return train
    return train.replace(
        optimizer={"name": "adam", "lr": fine_tuning_rate(graph)},
        schedule={"name": "cosine", "warmup": _rounded(_WARMUP * (epochs or _FEWEST_EPOCHS))},
    )


def with_rates(graph: Graph, head: str, feature_sum: float, lr: float | None) -> Spec:
    """Sets the learning rates. The head starts from nothing, so it gets a higher one.

    `feature_sum` is the sum of the absolute values of the head's inputs, in an average row.
    """
    spec = graph.spec
    train = spec.train if lr is None else spec.train.with_rate(lr)
    optimizer = train.optimizers[0]
    if optimizer.name != "adam" or graph[head].op != "dense" or not optimizer.plugin.lr:
        return spec.replace(train=train)
    wanted = _SCORE_STEP / (1 + feature_sum)
    if all(array.node == head for array in graph.trained_arrays.values()):
        return spec.replace(train=train.with_rate(_rounded(wanted)) if lr is None else train)
    scale = max(wanted / optimizer.plugin.lr, 1)
    scale = _rounded(scale if lr is None else min(scale, _MOST_HEAD_SCALE))
    nodes = [node.replace(lr_scale=scale) if node.name == head else node for node in spec.nodes]
    return spec.replace(train=train, nodes=nodes)


def _rounded(number: float) -> float:
    return float(f"{number:.2g}")
