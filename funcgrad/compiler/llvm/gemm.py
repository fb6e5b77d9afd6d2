"""What a call of BLAS's matrix product needs: its sizes, and a second sum for NaN entries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..loop_ir.expressions import DType
from ..target import Target
from .builder import I32, I64, PTR, VOID, Function, Module, Value, constant, register_type
from .elementwise import emit_elementwise


class Sizes(NamedTuple):
    """The sizes of C = A B, where C is m by n and in C order. Of each pair of strides, one is 1."""

    m: int
    n: int
    k: int
    a_down: int
    a_across: int
    b_down: int
    b_across: int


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
