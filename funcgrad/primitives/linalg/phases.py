"""The phases of complex eigenvectors and singular vectors, which LAPACK chooses.

It makes one element of each vector real, the anchor, and that gives the phase a derivative. Where
the anchor is nearly zero, rounding decides the phase. A result that does not depend on the phase
still has its derivative then, and any other is refused.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir import Operand, TracingError, bind, type_of
from ...ir.traits import Traits, bilinear, per_element
from ..accumulator import Accumulator
from ..check import check
from ..complex_functions import joined, parts
from ..elementwise import Term, held, times, where
from ..linear import bilinear_tangent, elementwise_primitive
from ..reductions import reduce
from ..shape import iota, zeros
from . import matrices as m

_WEAKEST_ANCHOR = 1e-3  # a derivative's rounding error grows as the anchor's reciprocal
_NEGLIGIBLE_SHARE = 1e-5  # of a cotangent, which may have been computed in single precision

PHASE_MESSAGE = (
    "this result depends on the phase of a complex eigenvector or singular vector, which rounding "
    "decides here, so it has no derivative. Fix the phase first: divide the vector by the sign of "
    "its largest element."
)

_TRAITS = Traits(
    cost=per_element(1), linear=bilinear, speculatable=True, matrixwise=True, takes_complex=True
)

unknown_turn_p = elementwise_primitive("unknown_turn", lambda x, _: zeros(type_of(x)), _TRAITS)
"""A product that stands for the unknown change of each column's phase. Its value is zero.

Its transpose checks that the cotangent would make nothing of the product, and so does
`autodiff.phases` for forward mode.
"""

unknown_turn_p.jvp = lambda primals, tangents: (
    _unknown_turn(*primals),
    bilinear_tangent(_unknown_turn, primals, tangents),
)


def _unknown_turn(angle: Operand, direction: Operand) -> Operand:
    return bind(unknown_turn_p, angle, direction)


@unknown_turn_p.rule
def _unknown_turn_transpose(cotangent: Operand, angle: Any, direction: Any) -> None:
    if isinstance(angle, Accumulator):
        weights = held(Term(cotangent))
        response, _ = parts(_column_sums(times(weights, held(Term(direction)))))
        size = _column_sums(abs(weights))
        matters = abs(response) > _NEGLIGIBLE_SHARE * size + 1e-12
        check((~matters).operand, TracingError, PHASE_MESSAGE)


def _column_sums(x: Any) -> Any:
    """Each column's sum, in each of its elements."""
    shape = x.operand.shape
    return Term(m.as_rows(reduce(x.operand, "add", (len(shape) - 2,)), shape))


def _turned(vectors: Operand, tangent: Operand, anchors: Any) -> tuple[Any, Any, Any]:
    """The tangent with the anchors kept real, where they hold; where that is; and i v."""
    (x, y), (_, dy) = parts(Term(vectors)), parts(Term(tangent))
    anchors = anchors & (held(y) == 0) & (abs(held(x)) > _WEAKEST_ANCHOR)
    anchor = _column_sums(where(anchors, x, 0))
    is_anchored = held(anchor) != 0
    angle = times(_column_sums(where(anchors, dy, 0)), -1 / where(is_anchored, anchor, 1))
    turn = joined(times(angle, -y), times(angle, x))
    return Term(tangent) + turn, is_anchored, joined(-y, x)


def anchored_at_largest(vectors: Operand, tangent: Operand) -> Operand:
    """The tangent of unit vectors whose largest element is real, from one of any phase."""
    (x, y), shape = parts(held(Term(vectors))), vectors.shape
    row, down = m.positions(shape)[0], (len(shape) - 2,)
    size = where(y == 0, abs(x), 0)
    is_largest = size == Term(m.as_rows(reduce(size.operand, "maximum", down), shape))
    first = reduce(where(is_largest, row, shape[-2]).operand, "minimum", down)
    return _turned(vectors, tangent, row == Term(m.as_rows(first, shape)))[0].operand


def anchored_at(vectors: Operand, tangent: Operand, row: int | None) -> Operand:
    """The tangent of vectors that are real in this row, if in any, from one of any phase."""
    rows = Term(iota(vectors.shape, vectors.ndim - 2))
    turned, is_anchored, direction = _turned(vectors, tangent, rows == (-1 if row is None else row))
    # Any angle will do that vanishes only with the tangent, hence weights without a pattern.
    count = vectors.shape[-2]
    weights = np.broadcast_to(np.exp(1j * np.arange(1, count + 1) ** 1.5)[:, None], vectors.shape)
    angle, _ = parts(_column_sums(times(Term(tangent), Term(weights.astype(vectors.dtype)))))
    angle = joined(angle, Term(zeros(type_of(angle.operand))))
    unknown = _unknown_turn(angle.operand, where(is_anchored, 0, direction).operand)
    return (turned + Term(unknown)).operand
