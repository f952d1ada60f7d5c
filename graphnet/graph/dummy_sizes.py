"""Builds a graph before there is data to fill in its "auto" values, so that it can be shown."""

from graphnet.errors import SpecError
from graphnet.graph.graph import Graph
from graphnet.graph.passes import build_graph
from graphnet.ir import Dims
from graphnet.spec import InvalidSpec, Spec, SpecLike, load_spec
from graphnet.spec.auto import auto_keys, filled_in, reconstructed_input, with_option

# Two dummy shapes each for a row of a table, an image and a sequence.
_SHAPES: list[tuple[Dims, Dims]] = [
    ((12,), (24,)),
    ((64, 64, 3), (128, 128, 6)),
    ((64, 3), (128, 6)),
]


def build_with_dummy_sizes(source: SpecLike) -> tuple[Graph, Graph]:
    """Builds the graph twice, with different dummy sizes in place of "auto".

    Whatever differs between the two depends on the data.
    """
    spec = load_spec(source)
    if not auto_keys(spec):
        graph = build_graph(spec)
        return graph, graph
    errors = []
    for first, second in _SHAPES:
        try:
            return _with_sizes(spec, first, 3), _with_sizes(spec, second, 5)
        except SpecError as error:
            errors.append(error)
    raise min(errors, key=_is_about_shapes)  # A mistake that no data would mend comes first.


def _with_sizes(spec: Spec, shape: Dims, units: int) -> Graph:
    spec = with_option(spec, "vocabulary", 1000 * units)
    shapes: dict[str, Dims] = {}
    for name, each in spec.inputs.items():
        channels = [len(v) for v in (each.divide, each.mean, each.std) if isinstance(v, tuple)]
        open_shape = (*shape[:-1], channels[0]) if channels else shape
        shapes[name] = open_shape if each.shape == "auto" else each.dims
    if target := reconstructed_input(spec):
        units = shapes[target][-1]
    return build_graph(filled_in(spec, shapes, units, "numbers", rows=1000))


def _is_about_shapes(error: SpecError) -> bool:
    return isinstance(error, InvalidSpec) and any(each.kind == "shape" for each in error.problems)
