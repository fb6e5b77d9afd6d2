"""The table of elementwise functions: one row each, with its partial derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..ir import Operand, Primitive, Var, bind, has_derivative, type_of
from ..ir.dtypes import is_complex
from ..ir.hashing import compact
from ..ir.traits import ELEMENTARY_FUNCTION, Traits, bilinear, linear_in
from . import linear, ties
from .linear import Tangent, add_tangents, elementwise, elementwise_primitive
from .shape import full

ELEMENTWISE: dict[Callable[..., Any], Primitive] = {
    np.add: linear.add_p,
    np.subtract: linear.subtract_p,
    np.negative: linear.negative_p,
    linear.multiply_absorbing: linear.scale_p,
}
"""The primitive for each function. Its operands all have one shape and one dtype."""

ON_COMPLEX: dict[Callable[..., Any], Callable[..., Term]] = {}
"""What takes a function's place on complex terms. `complex_functions` fills it."""


class Term(NDArrayOperatorsMixin):
    """An operand that takes operators and ufuncs, so that a rule reads as its formula.

    A Python number takes the type of the term that it meets.
    """

    __slots__ = ("operand",)

    def __init__(self, operand: Operand) -> None:
        self.operand = operand

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **_: Any) -> Any:
        return apply(ufunc, *inputs)

    def operand_for(self, value: Any) -> Operand:
        return value.operand if isinstance(value, Term) else full(type_of(self.operand), value)


def apply(function: Callable[..., Any], *inputs: Any) -> Any:
    """Apply a function of the table to terms and numbers."""
    model = next(x for x in inputs if isinstance(x, Term))
    if is_complex(model.operand.dtype) and function in ON_COMPLEX:
        return ON_COMPLEX[function](*(Term(model.operand_for(x)) for x in inputs))
    return bind_terms(ELEMENTWISE[function], *inputs)


def bind_terms(primitive: Primitive, *inputs: Any) -> Any:
    model = next(x for x in inputs if isinstance(x, Term))
    return Term(bind(primitive, *map(model.operand_for, inputs)))


def where(condition: Any, if_true: Any, if_false: Any, like: Any = None) -> Any:
    """Select between terms and numbers; between two numbers, `like` gives the type."""
    model = next(x for x in (if_true, if_false, like) if isinstance(x, Term))
    branches = model.operand_for(if_true), model.operand_for(if_false)
    return Term(linear.select(condition.operand, *branches))


def times(x: Any, y: Any) -> Any:
    """A product in which zero wins over infinity and NaN."""
    return apply(linear.multiply_absorbing, x, y)


def tied(x: Any, y: Any) -> Any:
    """`x == y` between real floats, where that only picks the convention at a kink."""
    return bind_terms(ties.tied_p, x, y)


def attains(x: Any, extreme: Any) -> Any:
    """Where `x` is the extreme of the values that it is among. That alone is no tie."""
    return tied(*(Term(linear.stop_gradient(y.operand)) for y in (x, extreme)))


def standard(x: Any) -> Any:
    """`x`, but in a limit the value that it approaches. A tie of such values is never broken."""
    return bind_terms(ties.standard_p, x)


def held(x: Any) -> Any:
    """`x`, for a test that only guards a rule's arithmetic: nothing singular is seen in it."""
    return standard(Term(linear.stop_gradient(x.operand)))


def from_above(x: Any) -> Any:
    """Turns -0.0 into 0.0, so that a pole where the domain starts has the sign of its one side."""
    return x + 0


Partial = Callable[..., Any]

_FUNCTION = elementwise(instructions=ELEMENTARY_FUNCTION)
_CHEAP, _SELECTS = elementwise(), elementwise(selects=True)
# NumPy refuses negative integer powers.
_POWER = replace(_FUNCTION, speculatable=lambda power: has_derivative(power.outputs[0].dtype))


def row(
    function: Callable[..., Any],
    *partials: Partial | None,
    result: Any = None,
    traits: Traits = _FUNCTION,
) -> None:
    """Define a primitive by its NumPy function and, for each operand, a partial derivative.

    A partial takes the operands and then the result. Without any, the derivative is zero. It gives
    a tuple of factors if their product may leave the range of floats while the chain rule's does
    not: the first is joined to the previous partial, and the others are applied in turn.
    """
    dtype = None if result is None else np.dtype(result)
    primitive = elementwise_primitive(function.__name__, function, traits, dtype)
    ELEMENTWISE[function] = with_partials(primitive, partials)


def with_partials(primitive: Primitive, partials: Sequence[Partial | None]) -> Primitive:
    def jvp(primals: list[Operand], tangents: list[Tangent]) -> tuple[Operand, Tangent]:
        out = Term(bind(primitive, *primals))
        shares = []
        for partial, share in zip(partials, tangents, strict=False):
            if partial is not None and share is not None:
                factors = partial(*map(Term, primals), out)
                if isinstance(factors, tuple):
                    share = _scaled_early(share, out.operand_for(factors[0]))
                for factor in factors[1:] if isinstance(factors, tuple) else [factors]:
                    share = linear.scale(share, out.operand_for(factor))
                shares.append(share)
        return out.operand, add_tangents(*shares)

    primitive.jvp = jvp
    return primitive


def _scaled_early(tangent: Operand, factor: Operand) -> Operand:
    """`scale`, with the factor joined to the tangent's last one.

    Dividing by a value gives a relative slope, which stays in range when the value's own does not.
    """
    last = tangent.trace.producer(tangent) if isinstance(tangent, Var) and tangent.trace else None
    if last is None or last.primitive is not linear.scale_p:
        return linear.scale(tangent, factor)
    return linear.scale(last.operands[0], linear.scale(last.operands[1], factor))


def logistic(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x > 0, 1, small) / (1 + small)


def sech_squared(x: Any) -> Any:
    """The slope of tanh, which `1 - tanh(x)**2` rounds to zero in the tails."""
    small = np.exp(-2 * np.abs(x))
    return 4 * small / np.square(1 + small)


def _share(x: Any, other: Any, wins: Any) -> Any:
    """How much of a maximum or minimum is due to `x`: ties share, and a NaN takes the blame."""
    return where(tied(x, other), 0.5, where(wins | np.isnan(x), 1, 0, like=x))


def _gap(x: Any, y: Any) -> Any:
    """y - x, or 0 between equal infinities. One spelling lets logaddexp share its exponential."""
    return where(np.isinf(y) & (standard(y) == standard(x)), 0, y - x)


def _over_hypot(x: Any, length: Any) -> Any:
    """A quotient: the reciprocal's slope would overflow or vanish at half the exponent's range."""
    return where(np.isinf(x) | tied(length, 0), np.sign(x), x / length)


def _over_squares(x: Any, y: Any) -> Any:
    """The factors of x / (x² + y²), where the squares may overflow."""
    length = np.hypot(x, y)
    return _over_hypot(x, length), 1 / length


def _power_slope(x: Any, y: Any, out: Any) -> Any:
    """y xʸ⁻¹. With y < 0 that leaves the range of floats long before xʸ does."""
    if isinstance(y.operand, np.ndarray) and np.all(compact(y.operand) >= 0):
        return times(y, x ** (y - 1))
    return where(y < 0, 1 / x, 1), times(y, x ** where(y < 0, y, y - 1))


def _whole_multiples(x: Any, y: Any, rest: Any) -> Any:
    return np.rint((x - rest) / y)


row(np.multiply, lambda x, y, _: y, lambda x, y, _: x, traits=elementwise(bilinear))
row(
    np.divide,
    lambda x, y, _: 1 / y,
    lambda x, y, out: (1 / y, -out),
    traits=elementwise(linear_in(0), instructions=5),
)
row(
    np.power,
    _power_slope,
    lambda x, y, out: times(out, np.log(x)),
    traits=_POWER,
)
row(np.square, lambda x, _: 2 * x, traits=_CHEAP)
row(np.sqrt, lambda x, out: 0.5 / from_above(out), traits=elementwise(instructions=6))
row(np.cbrt, lambda x, out: 1 / (3 * np.square(out)))
row(np.absolute, lambda x, _: np.sign(x), traits=_CHEAP)
row(np.copysign, lambda x, y, _: np.sign(x) * np.copysign(1, y), None, traits=_CHEAP)
row(
    np.maximum,
    lambda x, y, _: _share(x, y, x > y),
    lambda x, y, _: _share(y, x, y > x),
    traits=_SELECTS,
)
row(
    np.minimum,
    lambda x, y, _: _share(x, y, x < y),
    lambda x, y, _: _share(y, x, y < x),
    traits=_SELECTS,
)
row(np.hypot, lambda x, y, out: _over_hypot(x, out), lambda x, y, out: _over_hypot(y, out))
row(np.remainder, lambda x, y, _: 1, lambda x, y, out: -_whole_multiples(x, y, out))
row(np.fmod, lambda x, y, _: 1, lambda x, y, out: -_whole_multiples(x, y, out))
row(np.nextafter, lambda x, y, _: 1, None)

row(np.exp, lambda x, out: out)
row(np.exp2, lambda x, out: math.log(2) * out)
row(np.expm1, lambda x, _: np.exp(x))
row(np.log, lambda x, _: (1 / from_above(x),))
row(np.log2, lambda x, _: (1 / math.log(2) / from_above(x),))
row(np.log10, lambda x, _: (1 / math.log(10) / from_above(x),))
row(np.log1p, lambda x, _: (1 / (1 + x),))
row(
    np.logaddexp,
    lambda x, y, _: apply(logistic, -_gap(x, y)),
    lambda x, y, _: apply(logistic, _gap(x, y)),
)
row(logistic, lambda x, out: out * apply(logistic, -x))

row(np.sin, lambda x, _: np.cos(x))
row(np.cos, lambda x, _: -np.sin(x))
row(np.tan, lambda x, out: 1 + np.square(out))
row(np.arcsin, lambda x, _: 1 / np.sqrt((1 - x) * (1 + x)))
row(np.arccos, lambda x, _: -1 / np.sqrt((1 - x) * (1 + x)))
row(np.arctan, lambda x, _: 1 / (1 + np.square(x)))
row(np.arctan2, lambda y, x, _: _over_squares(x, y), lambda y, x, _: _over_squares(-y, x))
row(np.sinh, lambda x, _: np.cosh(x))
row(np.cosh, lambda x, _: np.sinh(x))
row(np.tanh, lambda x, _: apply(sech_squared, x))
row(sech_squared, lambda x, out: -2 * out * np.tanh(x))
row(np.arcsinh, lambda x, _: 1 / np.hypot(1, x))
row(np.arccosh, lambda x, _: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)))
row(np.arctanh, lambda x, _: 1 / ((1 - x) * (1 + x)))

for _step in (np.sign, np.floor, np.ceil, np.trunc, np.rint):
    row(_step, traits=_CHEAP)
for _bits in (
    np.bitwise_and,
    np.bitwise_or,
    np.bitwise_xor,
    np.invert,
    np.left_shift,
    np.right_shift,
):
    row(_bits, traits=_CHEAP)
for _integer in (np.floor_divide, np.gcd):
    row(_integer)
for _comparison in (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal):
    row(_comparison, result=bool, traits=_CHEAP)
for _predicate in (np.isnan, np.isinf, np.isfinite, np.signbit):
    row(_predicate, result=bool, traits=_CHEAP)
