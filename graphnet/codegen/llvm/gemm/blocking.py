"""The fixed rules that choose a dense product's tile, its blocks and what it packs."""

from math import ceil, isqrt, prod

from graphnet.codegen.llvm.gemm.dense import APacking, BPacking, Dense
from graphnet.codegen.llvm.gemm.division import Division, adjacent_rows, divide, m_axes, m_size
from graphnet.codegen.llvm.gemm.fixed import FixedSide
from graphnet.codegen.llvm.gemm.tile import Tile, choose_tile
from graphnet.codegen.llvm.kernel import Setting
from graphnet.ir import Layout
from graphnet.ir.primitives.reductions import LONGEST_CHAIN
from graphnet.schedule.nest import Access, Nest, Product

_BLOCK_SHARE = 200 / 1024  # of the second-level cache, for a block of B to stay in it
_WHOLE_SHARE = 1 / 4  # Up to here one block is better, since the epilogue sweeps whole rows.
_ALIASING_BYTES = 512  # addresses a multiple of this apart crowd into a few cache sets
_MOST_PREFETCHED = 3  # buffers of an epilogue; each takes a register and a load in the microkernel
_VOCABULARY = 8192  # A layer with more outputs than this gives a language model's logits.
_TAIL_WORK = 2**18  # multiply-adds, to be worth the time that a second microkernel takes to compile


def plan_dense(
    nest: Nest, setting: Setting, capacity: int, fixed: FixedSide | None, split_k: bool
) -> Dense:
    product = nest.product
    assert product is not None
    division, m = divide(nest, setting, capacity)
    if split_k:
        division, m = Division(m_axes(nest), product.over_rows), m_size(nest, capacity)
    n = ceil(nest.extents[-1] / division.grid[1])
    tile = _tile(nest, m, n, setting, fixed)
    nr, strips = tile.vectors * setting.lanes, ceil(m / tile.mr)

    gives_logits = fixed is not None and fixed.matrix.n > _VOCABULARY
    kc = _kc(product, capacity, split_k and product.over_rows, strips > 1, gives_logits)
    first = kc or product.depths[0].extent * (capacity if product.over_rows else 1)
    if split_k and not (kc or product.over_rows):
        first = ceil(first / setting.team) + setting.padded(1)
    k = first * prod(axis.extent for axis in product.depths[1:])
    panels = ceil(n / nr)
    cache = setting.target.cache_bytes
    block_bytes, whole_bytes = int(cache * _BLOCK_SHARE), int(cache * _WHOLE_SHARE)
    is_whole = k * n * setting.itemsize <= whole_bytes
    blocks = 1 if is_whole else ceil(panels / max(block_bytes // (k * nr * setting.itemsize), 1))
    nc = ceil(panels / blocks) * nr

    packs_b = "ahead" if fixed else _b_packing(product, n, nr, strips, is_whole, setting)
    packs_a: APacking = None
    if panels > 4 and not kc and _a_is_scattered(nest, setting, blocks):
        packs_a = "all" if division.grid[1] > 1 or blocks > 1 else "a strip"
    is_streamed = strips > 1 and (blocks > 1 or kc is not None) and packs_b != "never"
    # With many strips to use each block, the wait for it hardly counts.
    prefetching = min(strips, nr) if is_streamed and strips <= (128 if fixed else 16) else 0
    # Rows past the end of M are wasted work. If they are over 6%, a shorter tile takes the end.
    tail = m % tile.mr if 16 * (-m % tile.mr) > m and m * n * k > _TAIL_WORK else 0
    padded_m = m + 2 * tile.mr
    sizes = (
        k * nc if packs_b == "each run" else 0,
        k * {"all": padded_m, "a strip": tile.mr, None: 0}[packs_a] + setting.lanes,
        nc * (padded_m if kc else tile.mr),
    )
    prefetches_a = _a_is_transposed(nest) and m * k * setting.itemsize > block_bytes
    has_whole_rows = blocks == division.grid[1] == 1 and not kc and not product.over_rows
    is_large = m * n * setting.itemsize > 2 * whole_bytes
    prefetched = _dense_accesses(nest)[:_MOST_PREFETCHED] if has_whole_rows and is_large else ()
    packing = packs_b, packs_a, prefetching, prefetches_a, prefetched
    return Dense(nest, division, split_k, tile, tail, nc, kc, *packing, sizes)


def _tile(nest: Nest, m: int, n: int, setting: Setting, fixed: FixedSide | None) -> Tile:
    if fixed and fixed.matrix.size * setting.itemsize > fixed.shared_bytes:
        # The best width for a few rows is about as good as any for many.
        return choose_tile(m, n, setting, choose_tile(32, fixed.matrix.n, setting).vectors)
    assert nest.product is not None
    *outer, last = m_axes(nest) or (0,)
    adjacent, folds_k = adjacent_rows(nest), nest.product.depths[-1].left_stride == 1
    return choose_tile(m, n, setting, None, adjacent, folds_k, nest.extents[last] if outer else 0)


def _b_packing(
    product: Product, n: int, nr: int, strips: int, stays_in_cache: bool, setting: Setting
) -> BPacking:
    """Packs B, unless its layout is as good as a panel's or too few strips would reuse one."""
    pitch = product.depths[-1].right_stride
    straddles_lines = pitch % setting.lanes and n > setting.lanes
    fewest_strips = 2
    if stays_in_cache and len(product.depths) == 1 and pitch <= n * setting.team:
        fewest_strips = 16 if straddles_lines else 32
    is_compact = pitch <= nr and not (straddles_lines and strips > 16)
    is_readable = product.right.strides[-1] == 1
    return "never" if is_readable and (is_compact or strips <= fewest_strips) else "each run"


def _kc(
    product: Product, capacity: int, runs_down_rows: bool, reuses_b: bool, gives_logits: bool
) -> int | None:
    """The length of a block of K's first axis, or None if K stays whole.

    A long sum is cut so that a strip of A stays in the first-level cache. A sum over rows needs
    shorter blocks, since each of its terms lies on a cache line of its own. A very long sum is cut
    to limit rounding error, in blocks of at least √k terms. A language model's logits are near 100,
    where each added term rounds by 4e-6, so their blocks are short too.
    """
    longest, terms = (384, 192) if runs_down_rows else (2048, 512)
    first, *others = (depth.extent for depth in product.depths)
    k = first * prod(others) * (capacity if product.over_rows else 1)
    if gives_logits:
        longest = terms = 256
    elif not reuses_b:
        longest = terms = LONGEST_CHAIN
    return max(max(terms, isqrt(k)) // prod(others), 1) if k > longest else None


def _dense_accesses(nest: Nest) -> tuple[Access, ...]:
    """The epilogue's loads and stores of floats that are laid out as C is."""
    loads = (each.access for each in nest.instructions if each.op == "load" and each.access)
    accesses = dict.fromkeys([*loads, *(output.access for output in nest.outputs)])
    strides = Layout.dense(nest.extents).strides
    return tuple(x for x in accesses if (x.strides, x.dtype, x.lookup) == (strides, "float", None))


def _a_is_transposed(nest: Nest) -> bool:
    """Whether A is contiguous along M, as in a weight's gradient, where K runs down the rows."""
    assert nest.product is not None
    strides = [nest.product.left.strides[axis] for axis in m_axes(nest)]
    return len(nest.product.depths) == 1 and strides == [1]


def _a_is_scattered(nest: Nest, setting: Setting, blocks: int) -> bool:
    assert nest.product is not None
    is_aliased = nest.product.depths[0].left_stride * setting.itemsize % _ALIASING_BYTES == 0
    return _a_is_transposed(nest) and (blocks > 1 or is_aliased)
