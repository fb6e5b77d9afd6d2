"""The discrete Fourier, cosine and sine transforms, without normalisation, as SciPy computes them.

Each is a symmetric kernel, such as cos(πjk/n), applied after some of the elements at the ends have
been halved. So its transpose is a partner transform between two such weightings.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import ArrayType, Equation, Operand, bind
from ..ir.dims import Axes, Shape
from ..ir.dtypes import complex_dtype, is_complex, real_dtype
from ..ir.traits import Traits, linear_in_all
from ..lazy import importing
from .accumulator import Accumulator
from .complex_parts import conjugate, from_parts, imag, real
from .elementwise import Term
from .shape import linear_primitive, past_batch_axis


class _Kind(NamedTuple):
    partner: str
    halved: tuple[int, ...] = ()


_KINDS = {
    "fft": _Kind("fft"),
    "ifft": _Kind("ifft"),
    "rfft": _Kind("irfft"),
    "irfft": _Kind("rfft"),
    "dct1": _Kind("dct1", (0, -1)),
    "dct2": _Kind("dct3"),
    "dct3": _Kind("dct2", (0,)),
    "dct4": _Kind("dct4"),
    "dst1": _Kind("dst1"),
    "dst2": _Kind("dst3"),
    "dst3": _Kind("dst2", (-1,)),
    "dst4": _Kind("dst4"),
}


def _butterflies(equation: Equation) -> float:
    (x,), axes = equation.operands, equation.params["axes"]
    return 5 * x.size * math.log2(1 + math.prod(x.shape[axis] for axis in axes))


_TRAITS = Traits(
    cost=_butterflies, linear=linear_in_all, speculatable=True, library=True, takes_complex=True
)

fft_p = linear_primitive("fft", _TRAITS)


def fft(x: Operand, kind: str, axes: Sequence[int], length: int | None = None) -> Operand:
    """The plain sums of a transform along distinct axes, none of them empty.

    - "fft" and "ifft" map complex arrays, and differ in the exponent's sign alone.
    - "rfft" maps a real array along one axis, and "irfft" maps back to one of this `length`.
    - "dct1" to "dst4" map real arrays.
    """
    return bind(fft_p, x, kind=kind, axes=tuple(axes), length=length) if axes else x


@fft_p.rule
def _fft_infer(x: ArrayType, *, kind: str, axes: Axes, length: Any) -> ArrayType:
    assert is_complex(x.dtype) == (kind in ("fft", "ifft", "irfft")), (x, kind)
    assert kind != "irfft" or x.shape[axes[0]] == length // 2 + 1, (x, length)
    dtype = {"rfft": complex_dtype(x.dtype), "irfft": real_dtype(x.dtype)}.get(kind, x.dtype)
    return ArrayType(transformed_shape(x.shape, kind, axes, length), dtype)


def transformed_shape(shape: Shape, kind: str, axes: Axes, length: Any) -> Shape:
    axis, extent = axes[0], shape[axes[0]]
    extent = {"rfft": extent // 2 + 1, "irfft": length}.get(kind, extent)
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _transformed(x: Any, kind: str, axes: Axes, length: Any, **options: Any) -> Any:
    with importing:
        import scipy.fft

    if kind == "rfft":
        return scipy.fft.rfft(x, axis=axes[0], **options)
    if kind == "irfft":
        return scipy.fft.irfft(x, length, axes[0], "forward", **options)
    if kind in ("fft", "ifft"):
        norm = "backward" if kind == "fft" else "forward"
        return getattr(scipy.fft, f"{kind}n")(x, axes=axes, norm=norm, **options)
    return getattr(scipy.fft, f"{kind[:3]}n")(x, int(kind[3]), axes=axes, **options)


fft_p.evaluate = _transformed
fft_p.evaluate_in_place = lambda x, **params: _transformed(x, **params, overwrite_x=True)
fft_p.batch = lambda size, operands, _, *, kind, axes, length: fft(
    operands[0], kind, past_batch_axis(axes), length
)


def times_real(x: Operand, factor: Any) -> Operand:
    """The product with a real constant. Each part is multiplied alone, so no infinity spreads."""
    if is_complex(x.dtype):
        return from_parts(times_real(real(x), factor), times_real(imag(x), factor))
    factor = np.broadcast_to(np.asarray(factor, x.dtype), x.shape)
    product: Term = Term(x) * Term(factor)
    return product.operand


def weighted(x: Operand, axes: Axes, ends: Sequence[int], end: float, rest: float = 1) -> Operand:
    """Along each axis, the elements at `ends` times `end`, and the others times `rest`."""
    for axis in axes if ends else ():
        weights = np.full((x.shape[axis],) + (1,) * (x.ndim - axis - 1), float(rest))
        weights[list(ends)] = end
        x = times_real(x, weights)
    return x


def _unpaired(length: int) -> tuple[int, ...]:
    """The frequencies of a real signal that do not also stand for their negatives."""
    return (0,) if length % 2 else (0, -1)


@fft_p.rule
def _fft_transpose(
    cotangent: Operand, x: Accumulator, *, kind: str, axes: Axes, length: Any
) -> None:
    partner, halved = _KINDS[kind]
    if kind == "rfft":
        length = x.shape[axes[0]]
        halves = weighted(conjugate(cotangent), axes, _unpaired(length), 1, 0.5)
        x.add(fft(halves, partner, axes, length))
    elif kind == "irfft":
        x.add(weighted(conjugate(fft(cotangent, partner, axes)), axes, _unpaired(length), 1, 2))
    else:
        whole = weighted(cotangent, axes, _KINDS[partner].halved, 2)
        x.add(weighted(fft(whole, partner, axes), axes, halved, 0.5))
