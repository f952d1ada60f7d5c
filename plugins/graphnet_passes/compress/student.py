"""The model that is being cut and retrained, and the settings that it has meanwhile."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import graphnet as gn

_BATCH = 32
_LARGE_TABLE = 2**20  # numbers; to update more would take longer than the rest of a step
_LARGE_MODEL = 2**24  # flops for a row; below it, bfloat16 saves too little for its rounding


class Student(NamedTuple):
    model: gn.Model
    channels: dict[str, list[int]]  # by hint: which of the teacher's channels the model still has
    share: float = 1.0  # of the original's estimated time


def for_training(original: gn.Model, losses: Sequence[gn.LossSpec]) -> gn.Model:
    """A copy that learns by `losses` alone, without dropout, and in bfloat16 if that is faster."""
    spec = original.spec
    nodes = [node.replace(**_training_keys(node)) for node in spec.nodes]
    train = gn.Train(batch_size=_BATCH, seed=spec.train.seed)
    is_large = original.backend.dtype == "float32" and original.costs.flops > _LARGE_MODEL
    return original.rebuild(
        spec.replace(nodes=nodes, loss=losses, train=train),
        precision="bfloat16" if is_large else None,
    )


def restored(model: gn.Model, original: gn.Model) -> gn.Model:
    """Undoes `for_training`: the layers and arrays of `model`, under the original's settings."""
    own, graph = original.spec, original.layers

    def with_old_keys(node: gn.Node) -> gn.Node:
        if node.name not in graph or (old := graph[node.name]).op != node.op:
            return node
        settings = {"frozen": old.frozen, "lr_scale": old.lr_scale, **old.options}
        settings.pop("cross_validate", None)  # The student has seen the rows of every fold.
        return node.replace(**{key: settings.get(key) for key in _training_keys(old)})

    nodes = list(map(with_old_keys, model.spec.nodes))
    spec = model.spec.replace(nodes=nodes, loss=own.loss, train=own.train)
    return model.rebuild(spec, precision=original.backend.precision)


def _training_keys(node: gn.Node) -> dict[str, Any]:
    keys: dict[str, Any] = {"frozen": False, "lr_scale": None}
    match node.op:
        case "dropout":
            keys["rate"] = 0
        case "attention":
            keys["dropout"] = None
        case "ensemble_mean":  # The teacher's answers tell of every row, so no fold can judge.
            keys["cross_validate"] = None
        case "parameter":  # An import's constant vectors, such as rotary frequencies, stay.
            keys["frozen"] = node.frozen and sum(size > 1 for size in node.options["shape"]) < 2
        case "embedding":
            keys["frozen"] = node.options["vocabulary"] * node.options["units"] > _LARGE_TABLE
    return keys
