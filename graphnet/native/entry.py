"""Generates a library's two functions, which check a call and choose the Plan that serves it."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from graphnet.codegen.llvm.code import BOOL, I32, I64, Function, Value
from graphnet.codegen.llvm.step_loop import flushing_subnormals
from graphnet.errors import ModelFileError
from graphnet.graph import Graph
from graphnet.native.arrays import fail_if
from graphnet.native.columns import encoder
from graphnet.native.main import Main, predict_function
from graphnet.native.objects import LibraryModule
from graphnet.native.platforms import Platform
from graphnet.native.processor import is_supported
from graphnet.native.signature import Signature, Status
from graphnet.native.variants import variants
from graphnet.state.model_state import ModelState


class _Choice(NamedTuple):
    """The function that runs one Plan, and the least call that is given to it."""

    function: str
    workspace_bytes: int
    least_rows: int
    least_size: int

    def is_reached(self, rows: Value, size: Value) -> Value:
        return (rows >= self.least_rows) & (size >= self.least_size)


def library_module(
    model: ModelState, signature: Signature, platform: Platform, is_shared: bool
) -> LibraryModule:
    """All the functions and constants of a library, not yet compiled."""
    module, choices = LibraryModule(platform, is_shared), []
    encode = None
    if signature.columns:
        encode = module.add("encode", encoder(module, signature.encoding))
    for variant in variants(model, signature, platform.target):
        main = Main(module, model, signature, variant, encode)
        name = module.add("main", main.code)
        choices.append(_Choice(name, main.workspace_bytes, variant.least_rows, variant.least_size))
    if platform.system == "wasm" and max(x.workspace_bytes for x in choices) >= 2**31:
        raise ModelFileError("the workspace is too large for WebAssembly. Lower it by --max-size.")
    module.export(f"{signature.name}_workspace_bytes", _workspace_bytes(module, signature, choices))
    module.export(f"{signature.name}_predict", _predict(module, model.graph, signature, choices))
    return module


def _workspace_bytes(
    module: LibraryModule, signature: Signature, choices: Sequence[_Choice]
) -> Function:
    """`NAME_workspace_bytes`. Its result is enough for every smaller call too."""
    size_t = I32 if module.platform.system == "wasm" else I64
    code = Function(size_t, *[I64] * (1 + len(signature.sizes)))
    rows, *given = code.parameters
    sizes = {each.name: size for each, size in zip(signature.sizes, given, strict=True)}
    most, greatest = code.integer(0), _greatest(signature, rows, sizes)
    for choice in choices:
        needed = choice.is_reached(rows, greatest).select(choice.workspace_bytes, 0)
        most = most.intrinsic("smax", needed)
    code.finish(_is_out_of_range(signature, rows, sizes).select(0, most).convert(size_t))
    return code


def _predict(
    module: LibraryModule, graph: Graph, signature: Signature, choices: Sequence[_Choice]
) -> Function:
    """`NAME_predict`. It uses no optional instruction, since it is what checks the processor."""
    code, given = predict_function(signature)
    fail_if(is_supported(module, code) ^ 1, Status.UNSUPPORTED_PROCESSOR)
    fail_if(_is_out_of_range(signature, given.rows, given.sizes), Status.BAD_SIZE)
    for each in graph.requirements:
        slack = each.size.evaluate(given.sizes)
        fail_if(slack < 0 if each.may_exceed else slack.differs(0), Status.BAD_SIZE)
    code.return_if(given.rows.equals(0), code.constant(I32, Status.OK))
    pointers = [*given.inputs, *given.outputs, given.workspace]
    are_null = (code.emit(BOOL, f"icmp eq {pointer}, null") for pointer in pointers)
    fail_if(reduce(or_, are_null), Status.NULL_POINTER)
    run = module.add("run", _run(module, signature, choices))
    code.finish(code.call(I32, run, *code.parameters))
    return code


def _run(module: LibraryModule, signature: Signature, choices: Sequence[_Choice]) -> Function:
    """Calls the Plan for the call's rows and sizes. Later choices are for larger calls."""
    code, given = predict_function(signature)
    greatest = _greatest(signature, given.rows, given.sizes)
    chosen, *others = (Value(code, given.workspace.type, f"@{x.function}") for x in choices)
    for choice, function in zip(choices[1:], others, strict=True):
        chosen = choice.is_reached(given.rows, greatest).select(function, chosen)
    with flushing_subnormals(code, module.platform.target):
        status = code.call(I32, chosen, *code.parameters)
    code.finish(status)
    return code


def _greatest(signature: Signature, rows: Value, sizes: Mapping[str, Value]) -> Value:
    """The largest of the named sizes that are not fixed."""
    open_sizes = (sizes[each.name] for each in signature.sizes if not each.is_fixed)
    return reduce(lambda a, b: a.intrinsic("smax", b), open_sizes, rows.code.integer(0))


def _is_out_of_range(signature: Signature, rows: Value, sizes: Mapping[str, Value]) -> Value:
    outside = ((sizes[x.name] < x.least) | (sizes[x.name] > x.greatest) for x in signature.sizes)
    return reduce(or_, outside, rows < 0)
