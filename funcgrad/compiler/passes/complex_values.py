"""The two real forms of a complex array: its two parts, and one array that packs them.

The packed array has a last axis of length 2, so in C order its memory is the complex array's. It is
the form in which values enter and leave programs, which therefore keep their number of operands.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ... import primitives as p
from ...ir import ArrayType, Equation, Operand, Primitive, bind, type_of
from ...ir.dtypes import complex_dtype, is_complex, real_dtype
from ...ir.hashing import bits_of, compact
from ...ir.traits import Traits


def packed_type(type: ArrayType) -> ArrayType:
    return ArrayType((*type.shape, 2), real_dtype(type.dtype)) if is_complex(type.dtype) else type


class Complex:
    """A complex array, which converts from one form to the other when that is first asked for."""

    def __init__(self, *, parts: Sequence[Operand] = (), packed: Operand | None = None) -> None:
        self._parts, self._packed = tuple(parts), packed
        self.was_packed = packed is not None

    @staticmethod
    def constant(array: np.ndarray[Any, Any]) -> Complex:
        core = compact(array)
        x, y = (np.array(part) for part in (core.real, core.imag))
        parts = [part if bits_of(part).any() else np.zeros((), part.dtype) for part in (x, y)]
        both = np.stack([x, y], -1) if bits_of(core).any() else parts[0]
        value = Complex(parts=[np.broadcast_to(part, array.shape) for part in parts])
        value._packed = np.broadcast_to(both, (*array.shape, 2))
        return value

    @property
    def type(self) -> ArrayType:
        if self._packed is None:
            return ArrayType(self._parts[0].shape, complex_dtype(self._parts[0].dtype))
        return ArrayType(self._packed.shape[:-1], complex_dtype(self._packed.dtype))

    @property
    def parts(self) -> tuple[Operand, ...]:
        if not self._parts:
            both = self.packed
            halves = (p.slice_along(both, both.ndim - 1, range(k, k + 1)) for k in range(2))
            self._parts = tuple(p.reshape(half, both.shape[:-1]) for half in halves)
        return self._parts

    @property
    def packed(self) -> Operand:
        if self._packed is None:
            halves = [p.reshape(part, (*part.shape, 1)) for part in self._parts]
            self._packed = p.concatenate(halves, self._parts[0].ndim)
        return self._packed


Value = Operand | Complex


def packed(value: Value) -> Operand:
    return value.packed if isinstance(value, Complex) else value


def from_packed(operands: Sequence[Operand], types: Sequence[ArrayType]) -> list[Value]:
    """The values of these types that the operands hold."""
    pairs = zip(operands, types, strict=True)
    return [Complex(packed=x) if is_complex(type.dtype) else x for x, type in pairs]


# Its cost no longer matters: every choice that rests on costs has been made.
_TRAITS = Traits(cost=lambda _: 0, linear=None, speculatable=False, opaque=True)

packed_call_p = Primitive("packed_call", _TRAITS, multiple_results=True)
"""Applies the primitive `applied`, whose work a library does, to packed complex arrays."""

packed_call_p.infer = lambda *_, result_types, **params: list(map(packed_type, result_types))


def call_packed(equation: Equation, values: Sequence[Value]) -> list[Value]:
    result_types = tuple(y.type for y in equation.outputs)
    params: tuple[tuple[str, Hashable], ...] = tuple(equation.params.items())
    results = bind(
        packed_call_p,
        *map(packed, values),
        applied=equation.primitive,
        params=params,
        operand_types=tuple(map(type_of, equation.operands)),
        result_types=result_types,
    )
    return from_packed(results, result_types)
