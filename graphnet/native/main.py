"""Generates what the runtime does for one Plan: it binds the memory, and runs chunks of rows."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from math import lcm, prod
from typing import Any, NamedTuple

import numpy as np

from graphnet.codegen.llvm.calls import Argument
from graphnet.codegen.llvm.code import BOOL, F32, I32, I64, POINTER, Function, Integer, Value
from graphnet.codegen.llvm.gemm import Sparse
from graphnet.codegen.llvm.library import Recipe
from graphnet.codegen.llvm.step_kernels import Guard, type_in_memory
from graphnet.data.encoding import spans_of
from graphnet.ir import Dims, Tensor, is_named
from graphnet.ir.ragged import LENGTHS, POSITIONS, ROW_NUMBERS, STARTS
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.ir.sizes import value_of
from graphnet.native import arrays
from graphnet.native.arrays import BYTE, Strided, fail_if, fail_on, product
from graphnet.native.objects import LibraryModule
from graphnet.native.signature import Parameter, Signature, Status
from graphnet.native.variants import Variant
from graphnet.runtime.memory import SLACK
from graphnet.schedule.memory import ALIGNMENT, Block, Buffer, Space, keeps_zeros
from graphnet.schedule.plan import STEP_RECORD, STEP_WORDS, Address, count_names
from graphnet.state.model_state import ModelState

_PAGE = 4096  # Every system's page size is a multiple of this.

# An argument of a kernel is one of these bases, an input or a kernel's address, plus an offset.
_NUMBER, _WORKSPACE, _CONSTANTS = "number", "workspace", "constants"
_Base = str | Block | Recipe


class Parameters(NamedTuple):
    """The parameters of `NAME_predict`."""

    inputs: list[Value]
    outputs: list[Value]
    rows: Value
    sizes: dict[str, Value]
    workspace: Value


def predict_function(signature: Signature) -> tuple[Function, Parameters]:
    """An empty function with the parameters of `NAME_predict`."""
    inputs, count = len(signature.inputs), len(signature.inputs) + len(signature.outputs)
    code = Function(I32, *[POINTER] * count, *[I64] * (1 + len(signature.sizes)), POINTER)
    pointers, (rows, *sizes, workspace) = code.parameters[:count], code.parameters[count:]
    named = {each.name: size for each, size in zip(signature.sizes, sizes, strict=True)}
    return code, Parameters(pointers[:inputs], pointers[inputs:], rows, named, workspace)


class Main:
    """Generates `code`, a function that runs one Plan and needs `workspace_bytes` of workspace.

    It has the parameters of `NAME_predict`. `encode` names the function that encodes a table.
    """

    def __init__(
        self,
        module: LibraryModule,
        model: ModelState,
        signature: Signature,
        variant: Variant,
        encode: str | None,
    ):
        self._module, self._model, self._signature = module, model, signature
        self._plan, self._memory, self._encode = variant.plan, variant.memory, encode
        self._schedule, self._buffers = variant.plan.schedule, variant.plan.memory.buffers
        segments = (rounds for rounds in self._plan.segments if isinstance(rounds, list))
        self._calls = [call for rounds in segments for calls in rounds for call in calls]
        self._starts: dict[Block, int] = {}  # in the workspace
        self._parts, self._constants = variant.constants(), dict[Buffer, int]()
        self._size = 0
        self.code, self._given = predict_function(signature)
        self._generate()
        self.workspace_bytes = self._size + ALIGNMENT

    def _generate(self) -> None:
        code, given, capacity = self.code, self._given, self._memory.capacity
        self._workspace = given.workspace.at(BYTE, (0 - _address(given.workspace)) % ALIGNMENT)
        self._places: dict[Block, Value] = {}  # of the inputs, in the present chunk
        arguments = [self._resolved(x) for call in self._calls for x in call.arguments]
        self._clear_padding(code.integer(code.least(given.rows, capacity)))
        self._scratch = self._reserved(self._plan.scratch_size)
        self._clear_idle_lanes()
        with code.loop(0, given.rows, capacity) as chunk:
            first = code.integer(chunk.index)
            rows = code.integer(code.least(given.rows - first, capacity))
            self._load_inputs(first, rows)
            self._run(self._argument_table(arguments), self._step_record(first, rows))
            for output, start in zip(self._signature.outputs, given.outputs, strict=True):
                self._store_output(output, self._callers(output, start, first), rows)
        code.finish(code.constant(I32, Status.OK))

    def _reserve(self, size: int) -> int:
        """Adds `size` bytes to the workspace, and returns their offset."""
        start, self._size = self._size, self._size + size + SLACK + -size % ALIGNMENT
        return start

    def _reserved(self, size: int) -> Value:
        return self._workspace.at(BYTE, self._reserve(size))

    def _start_of(self, block: Block) -> int:
        if block not in self._starts:
            self._starts[block] = self._reserve(block.size)
        return self._starts[block]

    def _resolved(self, argument: Argument) -> tuple[_Base, int]:
        """A kernel's argument, as a base and an offset. Weights are added to the constants."""
        if isinstance(argument, int | Recipe):
            return (_NUMBER, argument) if isinstance(argument, int) else (argument, 0)
        assert isinstance(argument, Address)
        block, offset, _ = argument
        if block.space is Space.INPUT:
            return block, offset
        if block.space is Space.WORK:
            return _WORKSPACE, self._start_of(block) + offset
        before = (part for part in self._parts[block] if part.start <= offset)
        part = max(before, key=lambda part: (part.start, part.size))
        if part not in self._constants:
            self._constants[part] = self._module.constants.add(self._memory.elements(part))
        return _CONSTANTS, self._constants[part] + offset - part.start

    def _base(self, base: _Base) -> Value:
        if isinstance(base, Recipe):
            return Value(self.code, POINTER, f"@{self._module.kernel(base)}")
        if isinstance(base, Block):
            return self._places[base]
        constants = self._module.constants.pointer(self.code)
        known = {_WORKSPACE: self._workspace, _CONSTANTS: constants}
        return known.get(base, Value(self.code, POINTER, "null"))

    def _pointer(self, buffer: Buffer) -> Value:
        base, offset = self._resolved(Address.of(buffer))
        return self._base(base).at(BYTE, offset)

    def _clear_padding(self, rows: Value) -> None:
        """The Plan counts on zeros wherever no kernel writes."""
        arena = {x.block for x in self._buffers.values()}
        for block in [block for block in self._starts if block not in arena]:
            arrays.clear(self._workspace.at(BYTE, self._starts[block]), block.size)
        padded = {
            buffer: x.batched
            for x, buffer in self._buffers.items()
            if buffer.block.space is Space.WORK and isinstance(x, Tensor) and keeps_zeros(x)
        }
        for buffer, is_batched in padded.items():
            size = rows * (buffer.size // self._memory.capacity) if is_batched else buffer.size
            arrays.clear(self._pointer(buffer), size)

    def _clear_idle_lanes(self) -> None:
        """Stray bytes in a tile's unused rows could be NaN, which slows a sparse kernel down."""
        kernels = (recipe.description for call in self._calls for recipe in call.recipes)
        if (height := lcm(*(x.mr for x in kernels if isinstance(x, Sparse)))) > 1:
            with self.code.when((self._given.rows % height).differs(0)):
                arrays.clear(self._scratch, self._plan.scratch_size)

    def _callers(self, parameter: Parameter, start: Value, first: Value) -> Strided:
        """The caller's array, from the row `first` on."""
        type, shape = type_in_memory(parameter.dtype), self._shape(parameter.dims)
        return Strided(start.at(type, first * product(shape)), type, shape)

    def _own(self, tensor: Tensor, start: Value, shape: Sequence[Integer]) -> Strided:
        """The Plan's buffer for a tensor. Its rows are padded, unless it holds packed tokens."""
        room = tensor.dims if tensor.lead == "rows" else [shape[0], *tensor.dims]
        return Strided(start, type_in_memory(self._buffers[tensor].dtype), room)

    def _shape(self, dims: Dims) -> list[Integer]:
        sizes = {**self._given.sizes, **dict(self._schedule.binding.exact)}
        return [value_of(size, sizes) for size in dims]

    def _sources(self, first: Value, rows: Value) -> Mapping[str, Strided]:
        """The graph's inputs: the caller's arrays, or its columns once they are encoded."""
        graph, pointers = self._model.graph, self._given.inputs
        if not self._encode:
            pairs = zip(self._signature.inputs, pointers, strict=True)
            return {
                x.name: self._scaled(self._callers(x, start, first), rows) for x, start in pairs
            }
        width, shapes = self._signature.encoding.width, {x: graph.shapes[x] for x in graph.inputs}
        encoded = self._reserved(self._memory.capacity * width * F32.itemsize)
        fail_on(self.code.call(I32, self._encode, first, rows, encoded, *pointers))
        return {
            name: Strided(encoded.at(F32, span.start), F32, shapes[name], width)
            for name, span in spans_of(shapes).items()
        }

    def _scaled(self, given: Strided, rows: Value) -> Strided:
        """A forecast takes its windows in their own units."""
        if not (series := self._signature.encoding.series):
            return given
        dims = self._signature.inputs[0].dims
        size = self._memory.capacity * prod(dims) * F32.itemsize
        scaled = Strided(self._reserved(size), F32, dims)
        statistics = np.tile(series.statistics, dims[-1] // len(series.variables))
        convert = arrays.standardising(statistics, self._module.constants)
        arrays.copy(given, scaled, [rows, *dims], convert)
        return scaled

    def _load_inputs(self, first: Value, rows: Value) -> None:
        sources = self._sources(first, rows)
        for name, source in sources.items():
            arrays.check_input(self._model.graph, name, source, rows, self._module.constants)
        tensors = {x: buffer for x, buffer in self._buffers.items() if isinstance(x, Tensor)}
        for tensor in (x for x, buffer in tensors.items() if buffer.block.space is Space.INPUT):
            block = tensors[tensor].block
            own = self._workspace.at(BYTE, self._start_of(block))
            kind, name = str(block.name).split("/", 1)
            if kind == "input":
                own = self._load(tensor, sources[name], own, rows, self._model.graph.shapes[name])
            else:
                self._write_layout(f"{kind}/", self._given.sizes[name], own, rows)
            self._places[block] = own

    def _load(self, tensor: Tensor, source: Strided, own: Value, rows: Value, dims: Dims) -> Value:
        """Returns where the kernels find the input."""
        target, shape = self._own(tensor, own, source.room), [rows, *source.room]
        if is_named(dims) and tensor.lead == "rows":
            arrays.clear(own, rows * (tensor.row_size * target.type.itemsize))
        if len(dims) > 1 or is_named(dims) or source.type != target.type or source.pitch:
            arrays.copy(source, target, shape)
            return own
        # Flat rows are read where they lie. A kernel may read past them, but not into a new page.
        end = _address(source.start.at(source.type, product(shape)))
        must_copy = (0 - end) % _PAGE < SLACK
        with self.code.when(must_copy):
            arrays.copy(source, target, shape)
        return must_copy.select(own, source.start)

    def _write_layout(self, kind: str, length: Value, out: Value, rows: Value) -> None:
        """The inputs that describe rows of one `length`, as `RaggedBatch` makes them."""
        code, for_tokens = self.code, kind in (ROW_NUMBERS, POSITIONS)
        count = length if for_tokens else 1
        with code.loop(0, rows) as row, code.loop(0, count) as position:
            start = row.index * length
            values = {LENGTHS: length, STARTS: start, ROW_NUMBERS: row.index}
            value = code.integer(values.get(kind, position.index))
            out.at(I32, row.index * count + position.index).store(value.convert(I32))

    def _step_record(self, first: Value, rows: Value) -> Value:
        """Writes the record from which kernels read a chunk's counts of rows and tokens."""
        code, loops = self.code, self._schedule.counts
        known: dict[str, Integer] = {name: rows * size for name, size in self._given.sizes.items()}
        known |= dict(zip(loops, self._shape(tuple(loops.values())), strict=True))
        counts = [known.get(name, 0) for name in count_names(self._schedule)]
        fields: dict[str, Any] = RuntimeParams(0, 0, seed=self._model.train.seed)._asdict()
        fields |= {"rows": rows, "global_rows": rows, "row_offset": first}
        words = [fields.get(name) or 0 for name in STEP_RECORD.names or ()]
        record = self._reserved(I64.itemsize * (STEP_WORDS + len(counts)))
        for at, word in enumerate([*words, *counts]):
            record.at(I64, at).store(code.integer(word))
        return record

    def _argument_table(self, arguments: Sequence[tuple[_Base, int]]) -> Value:
        """All the kernels' arguments. A loop writes them, since many stores compile slowly."""
        code = self.code
        numbers = {base: at for at, base in enumerate(dict.fromkeys(x for x, _ in arguments))}
        bases, table = (self._reserved(I64.itemsize * len(each)) for each in (numbers, arguments))
        for base, at in numbers.items():
            bases.at(I64, at).store(_address(self._base(base)))
        pairs = np.array([(numbers[base], offset) for base, offset in arguments], np.int64)
        with code.loop(0, len(arguments)) as each:
            pair = self._module.constants.pointer(code, pairs).at(I64, each.index * 2)
            base_address = bases.at(I64, pair.load(I64)).load(I64)
            table.at(I64, each.index).store(base_address + pair.at(I64, 1).load(I64))
        return table

    def _run(self, table: Value, step: Value) -> None:
        code, scratch = self.code, self._scratch
        starts = accumulate((len(call.arguments) for call in self._calls), initial=0)
        for call, start in zip(self._calls, starts, strict=False):
            kernel = self._module.kernel(call.recipe)
            goes_on = code.call(BOOL, kernel, table.at(I64, start), step, code.integer(0), scratch)
            if isinstance(call.recipe.description, Guard):
                fail_if(goes_on ^ 1, Status.BAD_INDEX)

    def _store_output(self, output: Parameter, target: Strided, rows: Value) -> None:
        tensor, encoding = self._schedule.results[f"value/{output.name}"], self._signature.encoding
        source = self._own(tensor, self._pointer(self._buffers[tensor]), target.room)
        convert: arrays.Conversion | None
        convert = arrays.from_bfloat16 if tensor.dtype == "bfloat16" else None
        if (name := self._signature.targets.get(output.name)) in encoding.scales:
            convert = arrays.rescaling(encoding.moments(name), self._module.constants)
        arrays.copy(source, target, [rows, *target.room], convert)


def _address(pointer: Value) -> Value:
    return pointer.cast("ptrtoint", I64)
