"""The keys of a spec that may be "auto", which the data fills in."""

from collections.abc import Mapping
from math import ceil, sqrt

from graphnet.ir import Dims, is_named
from graphnet.spec.nodes import AUTO_OPTIONS
from graphnet.spec.problems import InvalidSpec, JsonPath, Problem
from graphnet.spec.spec import Spec

_LARGEST_BATCH, _FEWEST_EPOCHS, _MOST_EPOCHS = 2048, 5, 400
# The batch over the root of the rows, and the steps. A step of Muon costs more and gains more.
_USUAL_RUN, _MUON_RUN = (2.5, 1600), (5.0, 640)


def auto_keys(spec: Spec) -> list[JsonPath]:
    """Returns the JSON path of each "auto" in the spec that the data must fill in."""
    paths: list[JsonPath] = [
        ("inputs", name, "shape") for name, each in spec.inputs.items() if each.shape == "auto"
    ]
    paths += [("nodes", at, key) for key in AUTO_OPTIONS for at in auto_nodes(spec, key)]
    paths += [("loss",)] if spec.loss == "auto" else []
    return paths + [("train", key) for key in _auto_train_keys(spec)]


def auto_nodes(spec: Spec, option: str) -> list[int]:
    """The numbers of the nodes whose `option` is "auto"."""
    return [at for at, node in enumerate(spec.nodes) if node.options.get(option) == "auto"]


def with_option(spec: Spec, option: str, value: int) -> Spec:
    """With `value` wherever a node's `option` is "auto"."""
    auto = auto_nodes(spec, option)
    nodes = [n.replace(**{option: value}) if at in auto else n for at, n in enumerate(spec.nodes)]
    return spec.replace(nodes=nodes) if auto else spec


def with_default_run(spec: Spec) -> Spec:
    """With the default `batch_size` and `epochs` for "auto", since there are no rows to count."""
    defaults = {key: type(spec.train).model_fields[key].default for key in _auto_train_keys(spec)}
    return spec.replace(train=spec.train.replace(**defaults)) if defaults else spec


def require_filled_in(spec: Spec) -> None:
    if paths := auto_keys(spec):
        advice = "Give the data, as in gn.compile(spec, data=..., target=...), or state the value."
        raise InvalidSpec(
            [Problem(paths[0], f'"auto" is taken from the data. {advice}')], spec.file
        )


def reconstructed_input(spec: Spec) -> str | None:
    """The input that is also the target, as in an autoencoder."""
    return next((loss.target for loss in spec.losses if loss.target in spec.inputs), None)


def filled_in(
    spec: Spec, shapes: Mapping[str, Dims], units: int | None, task: str | None, rows: int
) -> Spec:
    """`units` counts the classes, or the numbers to predict; None if there is no target."""
    if keys := _auto_train_keys(spec):
        run = _run_for(rows, *_MUON_RUN if spec.train.optimizers[0].name == "muon" else _USUAL_RUN)
        spec = spec.replace(train=spec.train.replace(**{key: run[key] for key in keys}))
    if spec.data and spec.data.horizon:
        spec = with_option(spec, "horizon", spec.data.horizon)
    for at in auto_nodes(spec, "horizon"):
        message = '"auto" is taken from data.horizon, which is not given.'
        raise InvalidSpec([Problem(("nodes", at, "horizon"), message)], spec.file)
    if units is None and (paths := [path for path in auto_keys(spec) if path[0] != "inputs"]):
        message = '"auto" is taken from the target, so the data must have exactly one.'
        raise InvalidSpec([Problem(paths[0], message)], spec.file)
    loss: object = spec.loss
    if loss == "auto":
        last = spec.nodes[-1]
        layer = spec.nodes[-2:][0] if last.op == "ensemble_mean" else last
        is_binary = layer.options.get("units") == 1 or "sigmoid" in (last.op, last.activation)
        loss = {"op": "binary_cross_entropy" if is_binary else "cross_entropy"}
        loss = loss if task == "classes" else {"op": "mse"}
    inputs = {
        name: each.replace(shape=[str(n) if is_named([n]) else n for n in shapes[name]])
        if each.shape == "auto"
        else each
        for name, each in spec.inputs.items()
    }
    spec = spec.replace(inputs=inputs, loss=loss)
    if units == 2 and task == "classes" and spec.target_losses[0].plugin.task != "classes":
        units = 1  # A binary or margin loss tells two classes apart by one value.
    return with_option(spec, "units", units or 0)


def _auto_train_keys(spec: Spec) -> list[str]:
    return [key for key in ("batch_size", "epochs") if getattr(spec.train, key) == "auto"]


def _run_for(rows: int, batch_over_root: float, steps: int) -> dict[str, int]:
    """A run makes about as many steps on any data, with batches that grow as the root of its rows.

    So a small table gets enough updates, and the time grows more slowly than the table does.
    The batches are even, since a short last one would jolt the weights just before they are judged.
    """
    batches = max(round(sqrt(rows) / batch_over_root), ceil(rows / _LARGEST_BATCH), 1)
    batch_size, epochs = ceil(rows / batches), round(steps / batches)
    return {"batch_size": batch_size, "epochs": min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS)}
