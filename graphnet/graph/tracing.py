"""Runs each op's `forward` on symbolic tensors. Shapes, arrays and programs all come from this."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import reduce
from operator import add

from graphnet.errors import GraphnetError, PluginError, SpecError
from graphnet.graph.sharing import ArrayTable, check_size
from graphnet.graph.topology import Topology, input_counts
from graphnet.ir import ROWS, Dims, Kind, Tensor, ancestors, apply, attributed_to, describe
from graphnet.ir.dtypes import INTEGERS
from graphnet.math import broadcast_to
from graphnet.plugin import Context, Op, blamed_on
from graphnet.spec import Input, Node, Problem
from graphnet.spec.messages import sentence
from graphnet.spec.problems import refuse

_ALWAYS_LINEAR = frozenset({"add", "subtract", "negate", "copy", "with_derivative", "cast"})


@dataclass
class Trace:
    """The tensors of every node, in training or in inference mode."""

    table: ArrayTable
    # Each input, after divide, mean and std, and each node, after its activation.
    values: dict[str, Tensor] = field(default_factory=dict)
    before_activation: dict[str, Tensor] = field(default_factory=dict)
    updates: dict[str, Tensor] = field(default_factory=dict)  # the next value of state arrays
    contexts: dict[str, Context] = field(default_factory=dict)

    @property
    def arrays(self) -> dict[str, Tensor]:
        """The tensor of each array, by full name. A shared array appears under its owner only."""
        return self.table.tensors


def trace(graph: Topology, training: bool, distinct: bool = False) -> Trace:
    """Traces every node. With `distinct`, even one that changes nothing gets its own tensor."""
    traced = Trace(ArrayTable(graph))
    problems: list[Problem] = []
    for name in [*graph.inputs, *(node.name for node in graph.nodes)]:
        try:
            with attributed_to(name):
                if name in graph.inputs:
                    traced.values[name] = scaled_input(name, graph.inputs[name])
                elif all(source in traced.values for source in graph[name].inputs):
                    trace_node(graph, graph[name], traced, training)
                    if distinct:
                        traced.values[name] = apply("copy", traced.values[name])
        except SpecError as error:
            problem = graph.problem(name, _with_operands(str(error), graph, name, traced))
            problems.append(problem._replace(kind="shape"))
    refuse(problems, graph.file)
    if training:
        traced.updates = _updates(graph, traced)
    return traced


def forward(op: Op, ctx: Context, *inputs: Tensor) -> Tensor:
    """Calls an op's `forward` and checks the result. Errors in its code name the op."""
    culprit = f"op {op.registered_as!r} of node {ctx.name!r}"
    with blamed_on(culprit):
        value: object = op.forward(ctx, *inputs)
    if not isinstance(value, Tensor):
        raise PluginError(f"{culprit} must return a Tensor, not {type(value).__name__}")
    check_size("a row of its value", value.dims)
    return value if value.dtype in INTEGERS else value.astype(float)


def scaled_input(name: str, spec: Input) -> Tensor:
    """An input's tensor, after its `divide`, `mean` and `std`."""
    check_size("a row", spec.dims)
    x = apply("input", name=f"input/{name}", dims=spec.dims, batched=True, dtype=spec.storage)
    x = x if spec.divide is None else x / spec.divide
    x = x if spec.mean is None else x - spec.mean
    x = x if spec.std is None else x / spec.std
    return x if x.dtype in INTEGERS else x.astype(float)


def trace_node(graph: Topology, node: Node, traced: Trace, training: bool) -> None:
    is_frozen = graph.is_frozen(node.name) or (
        isinstance(node.share, str) and graph.is_frozen(node.share)
    )
    ctx = Context(node.name, training and not is_frozen, traced.table.declare)
    value = forward(node.plugin, ctx, *(traced.values[name] for name in node.inputs))
    if not value.batched and graph.is_output(node.name):
        value = broadcast_to(value, (ROWS, *value.dims))
    traced.before_activation[node.name] = value
    activation = node.activation_plugin
    traced.values[node.name] = forward(activation, ctx, value) if activation else value
    traced.contexts[node.name] = ctx


def _updates(graph: Topology, traced: Trace) -> dict[str, Tensor]:
    """The next value of each state array. For a shared one, the mean of what its nodes store."""
    stored: defaultdict[str, list[Tensor]] = defaultdict(list)
    for ctx in traced.contexts.values():
        for state, value in dict(ctx.updates).items():
            if not graph.is_frozen(state.attrs["name"].rpartition(".")[0]):
                stored[state.attrs["name"]].append(value)
    return {name: _mean(values) for name, values in stored.items()}


def _mean(values: list[Tensor]) -> Tensor:
    with attributed_to(values[0].origin):
        return reduce(add, values) / len(values) if len(values) > 1 else values[0]


def _with_operands(message: str, graph: Topology, name: str, traced: Trace) -> str:
    sources = () if name in graph.inputs else dict.fromkeys(graph[name].inputs)
    read = " and ".join(f"{each!r} {describe(traced.values[each].shape)}" for each in sources)
    return f"{sentence(message)} It reads {read}." if read else sentence(message)


def acts_as_activation(op: Op, name: str, dims: Dims) -> bool:
    """Whether, on one input of `dims`, the op is elementwise, non-linear and not random."""
    if not input_counts(op).allows(1):
        return False
    x = apply("input", name=name, dims=dims, batched=True)
    ctx = Context(name, True, lambda array: apply("array", name=array.name, dims=array.dims))
    try:
        tensors = ancestors([forward(op, ctx, x)])
    except GraphnetError:
        return False  # `dims` is the shape of the op's result, which an activation would accept.
    varying = {x}
    for tensor in tensors:
        if not varying.isdisjoint(tensor.operands):
            varying.add(tensor)
    steps = varying - {x}
    return (
        all(tensor.op != "uniform" for tensor in tensors)
        and all(step.kind is Kind.ELEMENTWISE for step in steps)
        and not all(_is_linear(step, varying) for step in steps)
    )


def _is_linear(step: Tensor, varying: set[Tensor]) -> bool:
    varies = [operand in varying for operand in step.operands]
    match step.op:
        case "multiply":
            return not all(varies)
        case "divide":
            return not varies[1]
        case "where":
            return not varies[0]
    return step.op in _ALWAYS_LINEAR
