"""The parts of complex numbers. These primitives are linear over the reals only.

A cotangent c pairs with a tangent t as Re(c t), as in JAX. So a product transposes without a
conjugate, and the cotangent of an imaginary part changes sign.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir import ArrayType, Operand, Primitive, Var, bind, type_of
from ..ir.dtypes import complex_dtype, is_complex, real_dtype
from ..ir.traits import linear_in_all
from .accumulator import Accumulator
from .linear import Tangent, elementwise, elementwise_primitive, negative
from .shape import or_zeros, zeros


def _real_linear(name: str, evaluate: Any, dtype_of: Any) -> Primitive:
    traits = elementwise(linear_in_all, takes_complex=True)
    primitive = elementwise_primitive(name, evaluate, traits)

    def jvp(primals: list[Operand], tangents: list[Tangent]) -> tuple[Operand, Tangent]:
        filled = [or_zeros(dx, type_of(x)) for x, dx in zip(primals, tangents, strict=True)]
        return bind(primitive, *primals), bind(primitive, *filled)

    primitive.infer = lambda *types: ArrayType(types[0].shape, dtype_of(types[0].dtype))
    primitive.jvp = jvp
    return primitive


def _joined(x: Any, y: Any) -> Any:
    """Unlike `x + 1j * y`, it keeps infinities and signed zeros."""
    z = np.empty(x.shape, complex_dtype(x.dtype))
    z.real, z.imag = x, y
    return z


real_p = _real_linear("real", np.real, real_dtype)
imag_p = _real_linear("imag", np.imag, real_dtype)
conjugate_p = _real_linear("conjugate", np.conjugate, complex_dtype)
complex_p = _real_linear("complex", _joined, complex_dtype)

real_p.transpose = lambda cotangent, z: z.add(from_parts(cotangent, zeros(type_of(cotangent))))
imag_p.transpose = lambda cotangent, z: z.add(
    from_parts(zeros(type_of(cotangent)), negative(cotangent))
)
conjugate_p.transpose = lambda cotangent, z: z.add(conjugate(cotangent))


@complex_p.rule
def _complex_transpose(cotangent: Operand, x: Any, y: Any) -> None:
    if isinstance(x, Accumulator):
        x.add(real(cotangent))
    if isinstance(y, Accumulator):
        y.add(negative(imag(cotangent)))


def real(z: Operand) -> Operand:
    if not is_complex(z.dtype):
        return z
    return bind(real_p, z) if isinstance(z, Var) else z.real


def imag(z: Operand) -> Operand:
    if not is_complex(z.dtype):
        return zeros(type_of(z))
    return bind(imag_p, z) if isinstance(z, Var) else z.imag


def conjugate(z: Operand) -> Operand:
    return bind(conjugate_p, z) if is_complex(z.dtype) else z


def from_parts(x: Operand, y: Operand) -> Operand:
    """The complex array with these real and imaginary parts, which have one type."""
    return bind(complex_p, x, y)
