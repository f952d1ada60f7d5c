"""Takes a program through the transforms, fusion and storage, to make its `Schedule`."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphnet.collector import collector_paused
from graphnet.ir import Kind
from graphnet.ir.primitives.attention import without_attention
from graphnet.ir.verifier import verify
from graphnet.schedule.fusion import fuse, must_be_stored
from graphnet.schedule.legalize import legalize
from graphnet.schedule.schedule import Schedule
from graphnet.schedule.storage import assign_storage
from graphnet.transforms.approximations import with_multiply_adds
from graphnet.transforms.bfloat16 import with_bfloat16_products
from graphnet.transforms.binding import Binding, with_exact_sizes
from graphnet.transforms.convolution import with_slopes_from_padding
from graphnet.transforms.data_parallel import with_all_reduces
from graphnet.transforms.integer_products import with_integer_products
from graphnet.transforms.one_row import with_outer_products
from graphnet.transforms.packing import with_capacities
from graphnet.transforms.pooling_fusion import with_pooling_fused
from graphnet.transforms.program import Program
from graphnet.transforms.simplify import simplify
from graphnet.transforms.sparse_updates import with_sparse_updates


@collector_paused()
def build_schedule(
    program: Program,
    dtype: DTypeLike,
    shares_rows: bool = False,
    binding: Binding | None = None,
    native: bool = False,
    bfloat16_rows: int = 0,
) -> Schedule:
    """Simplifies a program, binds its sizes and fuses it into kernels.

    - `shares_rows` says that other ranks hold the rest of each batch.
    - `binding` gives numbers to the program's named sizes, if it has any.
    - `native` is for the CPU's generated code, which has kernels that other backends lack.
    - `bfloat16_rows` has products round their factors, if they gain by it at that batch size.
    """
    dtype, binding = np.dtype(dtype), binding or Binding()
    program = _optimized(program, dtype, shares_rows, binding, native, bfloat16_rows)
    program = legalize(with_all_reduces(program) if shares_rows else program, native)
    verify(program.tensors, program.roots)
    stored = must_be_stored(program)
    # Kernels run in the order in which they were made, so operands are still in cache.
    kernels = assign_storage(program, fuse(program, stored), stored)
    return Schedule(
        kernels=kernels,
        results=program.results,
        guard=program.guard,
        dtype=dtype,
        fixed=program.fixed,
        shares_rows=shares_rows,
        binding=binding,
        counts=program.counts,
        named_results=program.named_results,
    )


def _optimized(
    program: Program,
    dtype: np.dtype[Any],
    shares_rows: bool,
    binding: Binding,
    native: bool,
    bfloat16_rows: int,
) -> Program:
    """Applies the transforms, in order. The result has no named sizes."""
    is_quantized = any(tensor.op == "dequantize" for tensor in program.tensors)
    if is_quantized:
        program = with_integer_products(program, dtype)
    verify(program.tensors, program.roots)
    if not native and any(x.kind is Kind.ATTENTION for x in program.tensors):
        program = program.substituted(without_attention(program.roots))
    program = simplify(program, dtype)

    if binding.exact:
        program = simplify(with_exact_sizes(program, binding), dtype)
    if binding.capacities:
        program = simplify(with_capacities(program, binding), dtype)

    if native and not shares_rows and (sparse := with_sparse_updates(program)) is not program:
        program = simplify(sparse, dtype)
    if binding.one_row:
        program = with_outer_products(program, dtype)
    if bfloat16_rows:
        program = with_bfloat16_products(program, bfloat16_rows, on_cpu=native)
    if native:
        program = with_slopes_from_padding(with_pooling_fused(program))
    return with_multiply_adds(program) if is_quantized else program
