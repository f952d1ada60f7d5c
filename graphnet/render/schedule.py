"""The forward and reverse schedules side by side, with a box for each fused group."""

from collections import Counter
from itertools import pairwise
from typing import Any

from graphnet.graph import Graph
from graphnet.ir import ROWS
from graphnet.render.diagram import STYLES, new_dot
from graphnet.render.labels import card, shape_text
from graphnet.schedule import Kernel, Phase, Schedule
from graphnet.text import counted, shortened

_WIDTH = "3.4"  # of a column, in inches
# Each edge that crosses a row takes up one spacing there, so the gap between the columns is made of
# many small spacings.
_SPACING, _GAP = "0.03", "64"
_LAYOUT = {"splines": "line", "nodesep": _SPACING, "ranksep": "0.16"}
_STYLES = {
    Phase.FORWARD: STYLES["layer"],
    Phase.REVERSE: {"fillcolor": "#fdeedd", "color": "#d9822b"},
}
_ALL_REDUCE = {"fillcolor": "#e2f3e6", "color": "#2f8f4e", "penwidth": "2"}
_KEPT = {"style": "dashed", "color": "#aab2be", "arrowsize": "0.5", "constraint": "false"}


def schedule_dot(graph: Graph, schedule: Schedule) -> str:
    """The forward kernels run down on the left, and the reverse kernels back up on the right."""
    forward, reverse = schedule.forward, schedule.reverse
    numbers = {kernel: number for number, kernel in enumerate(schedule.kernels)}
    ids = {kernel: f"s{number}" for kernel, number in numbers.items()}
    dot = new_dot(graph.spec.name or "", _summary(schedule), **_LAYOUT)
    dot.node_attr.update(width=_WIDTH)
    columns = {Phase.FORWARD: forward} | ({Phase.REVERSE: reverse[::-1]} if reverse else {})
    _add_grid(dot, columns, ids)
    places = {name: place for place, name in enumerate(graph.shapes)}
    for kernel in forward + reverse:
        is_fused = len(_primitives(kernel)) > 1
        look = _STYLES[kernel.phase] | ({} if is_fused else {"fillcolor": "white"})
        look |= _ALL_REDUCE if kernel.all_reduces else {}
        dot.node(ids[kernel], _kernel_card(kernel, numbers[kernel], places), **look)
    makers = {x: kernel for kernel in forward for x in kernel.stores if x.batched}
    for kernel in reverse:
        for maker in dict.fromkeys(makers[x] for x in kernel.reads if x in makers):
            dot.edge(f"{ids[maker]}:e", f"{ids[kernel]}:w", **_KEPT)
    return str(dot.source)


def _add_grid(dot: Any, columns: dict[Phase, list[Kernel]], ids: dict[Kernel, str]) -> None:
    """Lays out the two columns so that they end level, at the loss. The shorter is spread out."""
    height = max(map(len, columns.values()))
    rows: list[list[str]] = [[] for _ in range(height + 1)]
    for phase, kernels in columns.items():
        heading = card(str(phase), "", counted(len(kernels), "kernel"))
        dot.node(str(phase), heading, shape="plaintext", style="", group=str(phase))
        places = [(str(phase), 0)] + [
            (ids[kernel], 1 + round(number * (height - 1) / max(len(kernels) - 1, 1)))
            for number, kernel in enumerate(kernels)
        ]
        for name, row in places:
            dot.node(name, group=str(phase))
            rows[row].append(name)
        for (upper, start), (lower, end) in pairwise(places):
            way = {"dir": "forward" if phase is Phase.FORWARD else "back"}
            look = way if start else {"style": "invis"}
            dot.edge(upper, lower, minlen=str(end - start), weight="100", **look)
    for pair in (names for names in rows if len(names) == 2):
        with dot.subgraph(graph_attr={"rank": "same"}) as level:
            level.edge(*pair, style="invis", minlen=_GAP)


def _summary(schedule: Schedule) -> str:
    kernels = schedule.forward + schedule.reverse
    primitives = counted(sum(len(_primitives(kernel)) for kernel in kernels), "primitive")
    summary = f"{primitives} in {counted(len(kernels), 'kernel')}. Filled boxes are fused groups"
    if not schedule.reverse:
        return f"{summary}."
    return f"{summary}; dashes carry rows that are kept for the reverse pass."


def _kernel_card(kernel: Kernel, number: int, places: dict[str, int]) -> str:
    nodes = sorted(kernel.nodes, key=lambda name: places.get(name, len(places)))
    counts = Counter(_primitives(kernel))
    work = ", ".join(op + f"\xa0×{count}" * (count > 1) for op, count in counts.items())
    shape = shape_text("rows" if size is ROWS else size for size in kernel.shape)
    return card(f"{number}.  {shortened(nodes, 3)}", "", f"{shape}:  {work or 'copy'}")


def _primitives(kernel: Kernel) -> list[str]:
    return [tensor.op for tensor in kernel.tensors if tensor.op != "copy"]
