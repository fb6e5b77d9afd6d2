"""Calls through Python, for compiled libraries that have no entry in C and for users' callbacks.

The kernel calls the primitive's own `evaluate`, on arrays that are views of the kernel's memory.
"""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...ir import ArrayType, Primitive
from ...ir.trace import outside_traces
from ..loop_ir.expressions import Buffer
from ..passes.complex_values import packed_type
from .arrays import Formula, MemRef
from .writer import Writer


def call_library(
    writer: Writer,
    primitive: Primitive,
    params: Mapping[str, Any],
    operands: Sequence[Formula],
    operand_types: Sequence[ArrayType],
    result_types: Sequence[ArrayType],
) -> list[Formula]:
    """The results of `primitive.evaluate`. The formulas of complex arrays are packed."""
    overwrites = hasattr(primitive, "evaluate_in_place") and [*result_types] == [operand_types[0]]
    evaluate = primitive.evaluate_in_place if overwrites else primitive.evaluate
    if overwrites:
        results = [writer.copy(operands[0], range(len(operands[0].shape)))]
        refs = [*results, *map(writer.row_major_memref, operands[1:])]
    else:
        results = [writer.allocate(*t, range(t.ndim)) for t in map(packed_type, result_types)]
        refs = list(map(writer.row_major_memref, operands))
    types, count = [*operand_types, *result_types], len(operands)

    def run(addresses: int) -> None:
        pointers = (ctypes.c_size_t * len(types)).from_address(addresses)
        arrays = list(map(_array_at, pointers, types))
        # A user's function may keep its arguments, or write to them.
        given = [x.copy() for x in arrays[:count]] if primitive.traits.opaque else arrays[:count]
        with outside_traces(), np.errstate(all=None if primitive.traits.opaque else "ignore"):
            found = evaluate(*given, **params)
        found = found if primitive.multiple_results else [found]
        for place, result in zip(arrays[count:], found, strict=True):
            place[...] = result

    holder = Buffer(np.dtype(object), 1)
    writer.constants[holder] = np.array([run], object)
    writer.call("callback", [MemRef(holder, (), ()), *refs, *results], results)
    return [writer.read(ref) for ref in results]


def _array_at(address: int, type: ArrayType) -> np.ndarray[Any, Any]:
    memory = (ctypes.c_char * (type.size * type.dtype.itemsize)).from_address(address)
    return np.ndarray(type.shape, type.dtype, memoryview(memory))
