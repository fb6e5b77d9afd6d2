"""Sorting: NumPy's vector code for large arrays, and the kernel's merge sort for small ones."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...ir import ArrayType, Primitive
from ...primitives import sorting
from ..loop_ir.algebra import INT64
from .arrays import Formula
from .library import call_library
from .linalg.calls import inlined
from .lowering import Lowering, lowers

Rule = Callable[..., Formula]

_FEWEST_FOR_NUMPY = 1000  # elements; fewer are sorted before a call of Python would return
_SHORTEST_ROW = 8


def _if_small(primitive: Primitive) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        @lowers(primitive.name)
        def either(lowering: Lowering, x: Formula, *others: Formula) -> Formula:
            if x.size < _FEWEST_FOR_NUMPY or x.shape[-1] < _SHORTEST_ROW:
                return rule(lowering, x, *others)
            types = [ArrayType(each.shape, each.dtype) for each in (x, *others)]
            result = primitive.infer(*types)
            return call_library(lowering, primitive, {}, [x, *others], types, [result])[0]

        return either

    return register


@_if_small(sorting.argsort_p)
def _argsort(lowering: Lowering, x: Formula) -> Formula:
    wide = np.dtype({"f": np.float64, "u": np.uint64}.get(x.dtype.kind, np.int64))
    length = x.shape[-1]
    values = lowering.row_major_memref(lowering.elementwise("convert", x, dtype=wide))
    order = lowering.allocate(x.shape, INT64, range(len(x.shape)))
    scratch = lowering.allocate((3 * length,), INT64)
    work = 8 * x.size * length.bit_length()
    lowering.call("argsort", [values, order, scratch, x.size, length], [order, scratch], work)
    return lowering.read(order)


@_if_small(sorting.sort_p)
def _sort(lowering: Lowering, x: Formula) -> Formula:
    return inlined(lowering, lambda x: sorting.pick(x, sorting.argsort(x)), x)


@_if_small(sorting.order_statistics_p)
def _order_statistics(lowering: Lowering, x: Formula, ranks: Formula) -> Formula:
    return inlined(lowering, lambda x, ranks: sorting.pick(sorting.sort(x), ranks), x, ranks)
