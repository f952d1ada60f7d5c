"""Models to and from ONNX files. The onnx package loads on first use."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from graphnet.data.images import PRETRAINED_CROP, channel_axis
from graphnet.files import PathName
from graphnet.graph import Graph, build_graph
from graphnet.runtime import Backend
from graphnet.spec import DataSpec
from graphnet.state.model_state import ModelState

PerChannel = float | Sequence[float] | None


def export_onnx(model: ModelState, path: PathName) -> None:
    from graphnet.onnx import write_onnx

    weights = model.parameters.read_weights()
    write_onnx(path, model.graph, weights, model.preprocessor.encoding)
    fixed, masks = model.graph.fixed_masks, model.parameters.read_masks()
    if pruned := sum(int((~mask & fixed.get(name, True)).sum()) for name, mask in masks.items()):
        warnings.warn(
            f"the {pruned:,} pruned weights are exported as zeros, which other runtimes multiply "
            'like any number. Only unit pruning (level "unit") makes them faster.',
            stacklevel=3,
        )


def import_onnx(
    path: PathName,
    scaling: dict[str, PerChannel],
    loss: object,
    sizes: Mapping[str, int],
    backend: Backend,
) -> ModelState:
    from graphnet.onnx import read_onnx

    given = {key: np.asarray(value).tolist() for key, value in scaling.items() if value is not None}
    graph, arrays = read_onnx(path, given, loss, sizes)
    if _takes_photographs(graph):
        graph = build_graph(graph.spec.replace(data=DataSpec(crop=PRETRAINED_CROP)))
    return ModelState(graph, backend, arrays)


def _takes_photographs(graph: Graph) -> bool:
    """Whether image files should be cropped for this model, as classifiers expect.

    A model that gives an image back, as a U-Net does, must see all of its input.
    """
    first, *others = (graph.shapes[name] for name in graph.inputs)
    gives_images = any(len(graph.shapes[name]) == 3 for name in graph.outputs)
    return channel_axis(first) is not None and not (others or gives_images)
