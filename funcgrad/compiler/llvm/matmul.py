"""A matrix product of middling size, on our own threads, and a second sum for NaN entries.

BLAS has threads of its own, which spin between calls. Among fused loops the two pools then fight
for the cores, and lose more than such a product takes.

A tile is some rows of one panel of columns. It copies a stretch of the panel to the stack, then
keeps a block of the result in registers while it runs down that stretch.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..loop_ir.expressions import DType
from ..target import Target
from .builder import I32, I64, PTR, VOID, Function, Module, Type, Value, constant, register_type
from .elementwise import emit_elementwise
from .threads import run_tiles

_MOST_PRODUCTS = 2**26  # beyond this, BLAS's blocking for the outer caches wins
_TILE_PRODUCTS = 2**19
_ENOUGH_TILES = 8
_FEWEST_ROWS_TO_TRANSPOSE = 64
_BLOCK_ROWS, _STRETCH = 6, 128


class Sizes(NamedTuple):
    """The sizes of C = A B, where C is m by n and in C order. Of each pair of strides, one is 1."""

    m: int
    n: int
    k: int
    a_down: int
    a_across: int
    b_down: int
    b_across: int


def _panel_width(dtype: DType, target: Target) -> int:
    """A block takes three quarters of the vector registers."""
    return (4 if target.has_avx512 else 2) * target.vector_bytes // dtype.itemsize


def suits(sizes: Sizes, dtype: DType, target: Target) -> bool:
    """Whether these tiles beat BLAS, which they do only if most lanes of a panel are used."""
    m, n, k = sizes[:3]
    if sizes.b_across != 1 and m < _FEWEST_ROWS_TO_TRANSPOSE:
        return False
    padded = n + -n % _panel_width(dtype, target)
    has_vectors = target.has_fma and target.vector_bytes >= 32
    return has_vectors and m * n * k <= _MOST_PRODUCTS and n >= 0.7 * padded


def emit_matmul(
    f: Function, matrices: Sequence[Value], sizes: Sizes, dtype: DType, target: Target
) -> None:
    m, n, k = sizes[:3]
    panels = math.ceil(n / _panel_width(dtype, target))
    wanted = max(1, min(_ENOUGH_TILES, m * n * k // _TILE_PRODUCTS))
    rows = _BLOCK_ROWS * math.ceil(m / math.ceil(wanted / panels) / _BLOCK_ROWS)
    addresses, numbers = f.allocate(PTR, 3), f.allocate(I64, len(sizes) + 2)
    for position, matrix in enumerate(matrices):
        f.store(matrix, f.offset(addresses, PTR, position))
    f.store(constant(Type("i64", len(sizes) + 2), [*sizes, rows, panels]), numbers)
    name = f"multiply_{dtype.name}"
    task = f.module.functions.get(name) or _define_tile(f.module, name, dtype, target)
    if wanted > 1:
        run_tiles(f, task, panels * math.ceil(m / rows), addresses, numbers)
    else:
        with f.count(0, panels) as tile:
            f.call(name, VOID, addresses, numbers, tile)


def _define_tile(module: Module, name: str, dtype: DType, target: Target) -> Function:
    f = module.function(name, VOID, [PTR, PTR, I64], "noinline")
    addresses, numbers, tile = f.parameters
    a, b, c = (f.load(PTR, f.offset(addresses, PTR, position)) for position in range(3))
    m, n, k, a_down, a_across, b_down, b_across, rows, panels = (
        f.load(I64, f.offset(numbers, I64, position)) for position in range(9)
    )
    width, scalar = _panel_width(dtype, target), register_type(dtype)
    wide, packed = register_type(dtype, width), f.allocate(scalar, _STRETCH * width)

    def moved(base: Value, index: Value, stride: Value | int) -> Value:
        return f.offset(base, scalar, f.binary("mul nsw", index, stride))

    left = f.binary("mul", f.binary("urem", tile, panels), width)
    top = f.binary("mul", f.binary("udiv", tile, panels), rows)
    bottom = f.intrinsic("smin", f.binary("add", top, rows), m)
    columns = f.intrinsic("smin", f.binary("sub", n, left), width)
    lanes = constant(Type("i32", width), list(range(width)))
    inside = f.compare("slt", lanes, f.splat(f.cast("trunc", columns, I32), width))
    with f.count(0, k, _STRETCH) as start:
        depth = f.intrinsic("smin", f.binary("sub", k, start), _STRETCH)
        corner = moved(moved(b, start, b_down), left, b_across)
        is_adjacent = f.compare("eq", b_across, 1)
        with f.count(0, depth) as step:
            row = f.masked_load(wide, moved(corner, step, b_down), _both(f, inside, is_adjacent))
            f.store(row, moved(packed, step, width))
        with f.count(0, f.select(is_adjacent, 0, columns)) as column:  # B is stored transposed
            source, copy = moved(corner, column, b_across), moved(packed, column, 1)
            with f.count(0, depth) as step:
                f.store(f.load(scalar, moved(source, step, 1)), moved(copy, step, width))
        is_begun = _both(f, inside, f.compare("ne", start, 0))
        with f.count(top, bottom, _BLOCK_ROWS) as first:
            # Past the last row, that row is done again, with the same result.
            last = f.binary("sub", m, 1)
            block = [
                f.intrinsic("smin", f.binary("add", first, r), last) for r in range(_BLOCK_ROWS)
            ]
            places = [moved(moved(c, row, n), left, 1) for row in block]
            factors = [moved(moved(a, row, a_down), start, a_across) for row in block]
            # Each stretch is summed from zero, as one long sum would lose digits that BLAS keeps.
            totals = [f.variable(constant(wide, 0)) for _ in block]
            with f.count(0, depth) as step:
                across = f.load(wide, moved(packed, step, width))
                for total, factor in zip(totals, factors, strict=True):
                    x = f.splat(f.load(scalar, moved(factor, step, a_across)), width)
                    total.set(f.intrinsic("fma", x, across, total.get()))
            sums = [
                f.binary("fadd", f.masked_load(wide, place, is_begun), total.get())
                for total, place in zip(totals, places, strict=True)
            ]
            for new, place in zip(sums, places, strict=True):  # last, since a row may repeat
                f.masked_store(new, place, inside)
    f.ret()
    return f


def _both(f: Function, mask: Value, condition: Value) -> Value:
    return f.select(condition, mask, constant(mask.type, False))


def redo_nans(
    f: Function, matrices: Sequence[Value], sizes: Sizes, dtype: DType, target: Target
) -> None:
    """Sum the NaN entries of a derivative's product again, with zero times anything as zero."""
    name = f"redo_nans_{dtype.name}"
    if name not in f.module.functions:
        _define_redo_nans(f.module, name, dtype, target)
    f.call(name, VOID, *matrices, *(constant(I64, size) for size in sizes))


def _define_redo_nans(module: Module, name: str, dtype: DType, target: Target) -> None:
    f = module.function(name, VOID, [PTR] * 3 + [I64] * 7, "noinline")
    a, b, c, m, n, k, a_down, a_across, b_down, b_across = f.parameters
    scalar, wide, size = register_type(dtype), register_type(dtype, 32), f.binary("mul", m, n)

    def element(base: Value, i: Value, down: Value, j: Value, across: Value) -> Value:
        offset = f.binary("add", f.binary("mul", i, down), f.binary("mul", j, across))
        return f.load(scalar, f.offset(base, scalar, offset))

    # A sum is NaN if any term is, and most often none is. C is never shorter than one vector.
    total = f.variable(constant(wide, 0))
    with f.count(0, size, wide.lanes) as start:
        first = f.intrinsic("smin", start, f.binary("sub", size, wide.lanes))
        total.set(f.binary("fadd", total.get(), f.load(wide, f.offset(c, scalar, first))))
    spoiled = f.cast("bitcast", f.compare("uno", total.get(), 0), I32)
    f.return_if(f.compare("eq", spoiled, 0))
    with f.count(0, size) as entry:
        place = f.offset(c, scalar, entry)
        with f.when(f.compare("uno", f.load(scalar, place), 0)):
            i, j = f.binary("udiv", entry, n), f.binary("urem", entry, n)
            again = f.variable(constant(scalar, 0))
            with f.count(0, k) as term:
                factors = (
                    element(a, i, a_down, term, a_across),
                    element(b, term, b_down, j, b_across),
                )
                product = emit_elementwise(f, "scale", factors, dtype, target)
                again.set(f.binary("fadd", again.get(), product))
            f.store(again.get(), place)
    f.ret()
