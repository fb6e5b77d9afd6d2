"""Sorting: a call of the kernel's merge sort."""

from __future__ import annotations

import numpy as np

from ..loop_ir.algebra import INT64
from .arrays import Formula
from .lowering import Lowering, lowers


@lowers("argsort")
def _argsort(lowering: Lowering, x: Formula) -> Formula:
    wide = np.dtype({"f": np.float64, "u": np.uint64}.get(x.dtype.kind, np.int64))
    if x.dtype != wide:
        x = lowering.elementwise("convert", x, dtype=wide)
    length = x.shape[-1]
    values = lowering.row_major_memref(x)
    order = lowering.allocate(x.shape, INT64, range(len(x.shape)))
    scratch = lowering.allocate((3 * length,), INT64)
    work = 8 * x.size * length.bit_length()
    lowering.call("argsort", [values, order, scratch, x.size, length], [order, scratch], work)
    return lowering.read(order)
