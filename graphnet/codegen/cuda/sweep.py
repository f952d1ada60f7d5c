"""Elementwise work, with any sums and maxima over one set of loops.

A block computes a tile of `width` results, with `lanes` threads for each. Neighbouring threads lie
along whichever of those two axes is contiguous in memory. If there are too few results to occupy
the GPU, each is split among several blocks, and a second task combines their parts. The order of
every sum is fixed.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphnet.codegen.cuda.body import Body
from graphnet.codegen.cuda.elementwise import THREADS, WARP, literal, operation, type_name
from graphnet.codegen.cuda.task import Argument, Scratch, Task, ceiling, size_of
from graphnet.codegen.long_sums import may_drift
from graphnet.codegen.lowering import identity
from graphnet.schedule.nest import Access, Instruction, Nest, Output

_PER_THREAD = 4  # elements, which are enough to pay for a thread's set-up
LONGEST_LOOP = 16  # iterations in one thread, above which a sum is split among blocks
_BUSY_BLOCKS = 512  # This many occupy a large GPU.
_MOST_BLOCKS = 4096
_SECTOR = 8  # the floats in the smallest read from memory


class _Shape(NamedTuple):
    """How a nest's work is mapped to blocks and threads."""

    kept: list[int]  # the loops along which the results lie
    reduced: list[int]
    lanes: int  # the threads that share one result
    lanes_adjoin: bool  # whether those threads are neighbours
    tile_blocks: int  # the blocks that share the tiles
    splits: int  # the parts that each sum is split into, each with blocks of its own

    @property
    def width(self) -> int:
        return THREADS // self.lanes


def sweep_tasks(
    nest: Nest, arguments: Sequence[Argument], capacity: int, scratch: Callable[[int], Scratch]
) -> list[Task]:
    shape = _shape_of(nest, capacity)
    if shape.splits == 1:
        return [_task(nest, shape, arguments, capacity, 0)]
    results = nest.accumulators
    size = results[0].row_size * (capacity if results[0].batched else 1)
    parts = {result: len(arguments) + at for at, result in enumerate(results)}
    arguments = [*arguments, *(scratch(reals_for(size * shape.splits, x)) for x in results)]
    outputs = tuple(
        x._replace(access=x.access._replace(argument=parts[x])) if x in parts else x
        for x in nest.outputs
    )
    first = _task(nest._replace(outputs=outputs), shape, arguments, capacity, size)
    merging = _merging(parts, shape.splits, size)._replace(lead=nest.lead)
    return [first, *sweep_tasks(merging, arguments, capacity, scratch)]


def reals_for(count: int, output: Output) -> int:
    """The scratch size for `count` such outputs. It is counted in floats of at least four bytes."""
    return count * (2 if output.dtype.endswith("64") else 1)


def blocks_for(elements: int) -> int:
    """Gives a thread for each element. Little work gets one block, so that tasks can be chained."""
    return 1 if elements <= THREADS * _PER_THREAD else min(ceiling(elements, THREADS), _MOST_BLOCKS)


def _shape_of(nest: Nest, capacity: int) -> _Shape:
    extents = nest.full_extents(capacity)
    axes = list(range(len(extents)))
    kept = nest.accumulators[0].access.axes if nest.accumulators else axes
    reduced = [axis for axis in axes if axis not in kept]
    results, terms = size_of(extents, kept), size_of(extents, reduced)

    lanes_adjoin = _contiguous_axis(nest) in reduced
    narrowest = _SECTOR if terms <= THREADS // _SECTOR * LONGEST_LOOP else WARP
    least_width = 1 if lanes_adjoin else min(narrowest, _power_of_two(results))
    lanes = min(_power_of_two(ceiling(terms, _PER_THREAD)), THREADS // least_width)
    tiles = ceiling(results, THREADS // lanes)
    tile_blocks = 1 if blocks_for(results * terms) == 1 else min(tiles, _MOST_BLOCKS)
    splits = 1
    if terms > lanes * LONGEST_LOOP:
        splits = max(1, min(terms // (lanes * _PER_THREAD), _BUSY_BLOCKS // tiles))
    return _Shape(kept, reduced, lanes, lanes_adjoin, tile_blocks, splits)


def _contiguous_axis(nest: Nest) -> int:
    """The loop along which most accesses are contiguous. Broadcast operands do not count."""
    accesses = [access for access in nest.accesses if access.argument is not None]
    fullest = max(len(access.axes) for access in accesses)
    strides = [access.strides for access in accesses if len(access.axes) == fullest]
    axes = reversed(range(len(nest.extents)))
    return max(axes, key=lambda axis: sum(abs(each[axis]) == 1 for each in strides))


def _task(
    nest: Nest, shape: _Shape, arguments: Sequence[Argument], capacity: int, part_size: int
) -> Task:
    body = Body(nest, capacity)
    body.compute()
    if nest.accumulators:
        _reduce(body, shape, part_size)
    else:
        with body.for_each(body.count(shape.kept), shape.tile_blocks):
            body.unravel("k", shape.kept)
            body.compute_and_store()
    return body.task(shape.tile_blocks * shape.splits, arguments)


def _reduce(body: Body, shape: _Shape, part_size: int) -> None:
    kept, reduced, lanes, lanes_adjoin, tile_blocks, splits = shape
    totals = {f"total{at}": output for at, output in enumerate(body.nest.accumulators)}
    chain = size_of(body.extents, reduced) // (lanes * splits)
    types = {x: "double" if may_drift(x, chain) else type_name(x.dtype) for x in totals.values()}
    width, results, terms = shape.width, body.count(kept), body.count(reduced)
    apart = 1 if lanes_adjoin else width
    slot = f"thread / {lanes}" if lanes_adjoin else f"thread % {width}"
    body.line(f"const index lane = thread / {apart} % {lanes}, part = block / {tile_blocks};")
    # All threads of a block loop together, since they synchronise in `across`.
    tiles = f"tile = block % {tile_blocks}; tile * {width} < {results}; tile += {tile_blocks}"
    with body.block(f"for (index {tiles})"):
        body.line(f"const index k = tile * {width} + {slot};")
        body.unravel("k", kept)
        for total, output in totals.items():
            start = literal(identity(output), output.dtype)
            body.line(f"{types[output]} {total} = {start};")
        with body.block(f"if (k < {results})"):
            body.compute()
            each = f"r = part * {lanes} + lane; r < {terms}; r += {splits * lanes}"
            with body.block(f"for (index {each})"):
                body.unravel("r", reduced)
                body.compute_and_store()
                for total, output in totals.items():
                    term = f"({types[output]})v{output.value}"
                    body.line(f"{total} = {operation(output.combine, total, term)};")
        for total, output in totals.items() if lanes > 1 else ():
            how = f"{types[output]}, {output.combine}, {lanes}, {apart}"
            body.line(f"{total} = across<{how}>({total});")
        with body.block(f"if (k < {results} && lane == 0)"):
            part = [f"part * {part_size}"] if splits > 1 else []
            for total, output in totals.items():
                body.line(f"{body.element(output.access, *part)} = {total};")


def _merging(parts: dict[Output, int], splits: int, size: int) -> Nest:
    """The nest that combines each result's parts, which lie `size` apart in its scratch."""
    sources = (Access(at, (1, size), dtype=result.dtype) for result, at in parts.items())
    loads = tuple(Instruction("load", access=source, dtype=source.dtype) for source in sources)
    outputs = tuple(
        result._replace(value=at, access=Access(result.access.argument, (1, 0), dtype=result.dtype))
        for at, result in enumerate(parts)
    )
    count = max(parts.values()) + 1
    return Nest((outputs[0].row_size, splits), outputs[0].batched, loads, outputs, count)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
