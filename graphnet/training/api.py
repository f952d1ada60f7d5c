"""The functions that make models, and those that take either a model or a spec."""

from collections.abc import Sequence
from typing import Literal

from numpy.typing import DTypeLike

from graphnet.backends import Backend, available_backends
from graphnet.errors import GraphnetError
from graphnet.graph import build_graph
from graphnet.render import draw, draw_saliency
from graphnet.spec import SpecLike
from graphnet.training import files, saved
from graphnet.training.comparison import Comparison, compare_backends, random_batch
from graphnet.training.core import Core
from graphnet.training.model import Model
from graphnet.training.pictures import pruning_report


def compile(
    spec: SpecLike,
    *,
    backend: str = "numpy",
    jit: bool = True,
    dtype: DTypeLike = "float32",
    threads: int | None = None,
    tf32: bool = False,
) -> Model:
    """Checks a spec and runs its graph passes. Machine code is made when it is first needed."""
    graph = build_graph(spec)
    chosen = Backend(backend, jit, dtype, threads, tf32)
    return Model(Core(graph, chosen, graph.initial_values(graph.spec.train.seed)))


def load(
    path: files.PathName,
    *,
    backend: str = "numpy",
    jit: bool = True,
    dtype: DTypeLike | None = None,
    threads: int | None = None,
    tf32: bool = False,
) -> Model:
    """A saved model, in the float type that it had unless `dtype` is given."""
    return Model(saved.unpack(files.read(path), str(path), backend, jit, dtype, threads, tf32))


def render(
    subject: Model | SpecLike,
    path: files.PathName | None = None,
    view: Literal["graph", "saliency"] = "graph",
) -> str:
    """Draws the layer graph as SVG, PNG, PDF or DOT, by the suffix. Returns the DOT text."""
    graph = subject.layers if isinstance(subject, Model) else build_graph(subject)
    match view:
        case "graph":
            return draw(graph, path)
        case "saliency":
            return draw_saliency(graph, pruning_report(subject), path)
    raise GraphnetError(f'there is no view {view!r}, only "graph" and "saliency".')


def compare(
    subject: Model | SpecLike,
    x: object = None,
    y: object = None,
    *,
    backends: Sequence[Backend] | None = None,
    show: bool = True,
) -> Comparison:
    """Runs a step on each backend, on the first batch of the data or on a random one."""
    core = (subject.copy() if isinstance(subject, Model) else compile(subject)).core
    rows = max(core.train.batch_size, core.min_rows)
    data = random_batch(core, rows) if x is None else core.intake.examples(x, y)
    backends = backends or available_backends(core.backend.dtype, core.backend.threads)[1:]
    comparison = compare_backends(core, data.take(slice(rows)), backends)
    if show:
        print(comparison)
    return comparison
