"""What the solvers have in common."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from .. import primitives as p
from .. import tree
from ..api.callback import pure_callback
from ..api.conditionals import cond, switch
from ..api.custom import custom_jvp
from ..api.derivatives import jvp, stop_gradient, vjp
from ..control.custom.pullback import ForwardModeError
from ..control.solver.primitive import solver_p
from ..frontend.staging.boundary import separate
from ..frontend.staging.closure import Closure
from ..frontend.staging.implicit import moving_leaves
from ..frontend.tracer import from_operand, to_operand
from ..frontend.tracer.conversion import as_traced
from ..frontend.tracer.state import state
from ..ir import (
    Equation,
    Operand,
    Program,
    bind,
    current_source,
    evaluate,
    has_derivative,
    memoized,
    rebind,
    record,
    type_of,
)
from ..ir.flags import spread
from ..primitives import Term, linalg
from ..primitives.check import check_p
from ..primitives.ties import rarity_p
from ..runtime.call import call
from ..singular.approach import replacing

Array = Any  # traced, as a rule
T = TypeVar("T")

MOST_DENSE_UNKNOWNS = 2000  # for which a Jacobian is formed
EPSILON = float(np.finfo(float).eps)
ORDERS = 3  # of derivatives that follow a jump. Each of Newton's steps makes one more right
ZERO, NONE = np.float64(0), np.int64(0)  # a Python scalar would make a loop trace its body twice
# Parts of an interval at which a function is watched for singular points. None is a round number.
SAMPLES = (np.arange(24) + 0.5**0.5) / 24


def real(x: Any) -> Array:
    """Anything array-like as a traced array of float64, in which the solvers work."""
    return as_traced(x).astype(np.float64)


def pick(condition: Array, if_true: T, if_false: T) -> T:
    """`np.where` for trees."""

    return tree.map(lambda x, y: x if x is y else np.where(condition, x, y), if_true, if_false)


def rarely(holds: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """A branch that is compiled only once a call has needed it."""
    # A tape then keeps the flag, which is smaller, and a backward pass marks it again.
    index = from_operand(bind(rarity_p, to_operand(holds.astype(np.int64))))
    found: T = switch(index, [if_false, if_true])
    return found


def finite_or_zero(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0.0)


def flat(values: Any) -> Array:
    return np.concatenate([np.ravel(x) for x in tree.leaves(values)])


def misfits(offsets: Array, degree: int) -> Array:
    """Orthonormal rows of weights that give zero for any polynomial of that degree."""
    return np.linalg.svd(np.vander(offsets, degree + 1))[0][:, degree + 1 :].T


def warn_unless(holds: Array, value: T, category: type[Warning], message: str) -> T:
    """The value, with a warning from the user's line on each run in which `holds` is false."""
    source = current_source()

    def warn() -> float:
        warnings.warn_explicit(message, category, *source)
        return 0.0

    # A callback runs only if its result is used.
    nothing = cond(holds, lambda: ZERO, lambda: pure_callback(warn, ZERO))
    return tree.map(lambda x: x - nothing, value)


def undefined_unless(is_defined: Array, solution: T, data: Any, moved: Any) -> T:
    """A surrogate's result, all of whose derivatives are NaN unless they are defined."""
    # A parameter that is NaN is the likeliest cause of a failure, so it must get its NaN too.
    reals = map(np.real, moving_leaves(data, moved))
    parts = [np.where(np.any(is_defined), finite_or_zero(x), x) for x in reals]
    # Without weights, a tangent whose elements add up to zero would get no NaN.
    rng = np.random.default_rng(0)
    total = sum(np.sum(x * rng.uniform(0.5, 1, x.shape).astype(x.dtype)) for x in parts)
    spoiler = np.where(is_defined, 0.0, np.nan) * np.exp(total - stop_gradient(total))
    return tree.map(lambda x: x + spoiler, solution)


@custom_jvp
def _order_beyond_first(arrays: list[Array]) -> Array:
    return ZERO


_order_beyond_first.defjvp(lambda *_: (np.float64(1), ZERO))


def is_higher_order(data: Any) -> Array:
    """In a surrogate, whether its derivative is differentiated again. It compiles to a constant."""
    return _order_beyond_first(separate(data)[0]) > 0


def generic_direction(arrays: list[Array], moves: list[bool]) -> list[Array]:
    """A change of the flagged arrays, in proportion to them, that is special in no way."""
    rng = np.random.default_rng(0)

    def change(x: Array) -> Array:
        weights = rng.uniform(0.5, 1, x.shape) * rng.choice([-1, 1], x.shape)
        return weights * np.maximum(finite_or_zero(abs(stop_gradient(x))), 1)

    return [change(x) if flag else np.zeros(x.shape) for x, flag in zip(arrays, moves, strict=True)]


def along(f: Callable[..., Any], primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    """`jvp`, also with integers among the primals, and where `f` has only a reverse rule."""
    arrays, template = separate(primals)
    moves = tuple(has_derivative(as_traced(x).dtype) for x in arrays)
    point, changes = (tuple(compress(x, moves)) for x in (arrays, separate(tangents)[0]))

    def of_floats(*floats: Array) -> Any:
        pairs = zip(arrays, spread(floats, moves), strict=True)
        return f(*template.fill(x if y is None else y for x, y in pairs))

    try:
        return jvp(of_floats, point, changes)
    except ForwardModeError:
        value, pullback = vjp(of_floats, *point)
        return value, vjp(pullback, value)[1](changes)[0]


def compiled(f: Closure) -> Closure:
    """`f` for a callback to call: under `jit`, as a kernel that is compiled on first use."""
    return as_call(f) if state.is_for_jit else f


def as_call(f: Closure) -> Closure:
    """`f` as one equation, where it would otherwise be inlined."""
    program = record(lambda *inputs: call(f.program, inputs), f.program.input_types)
    return dataclasses.replace(f, program=program)


def unchecked(f: Closure) -> Closure:
    """`f` without its exceptions, for points at which only a derivative evaluates it."""
    return dataclasses.replace(f, program=_without_checks(f.program))


@memoized
def _without_checks(program: Program) -> Program:
    return replacing(program, {check_p: lambda *_: []})


def polished(f: Closure) -> Closure:
    """`f` without the errors of its inner solvers, which jump where their steps change."""
    return dataclasses.replace(f, program=_polishing(f.program))


@memoized
def _polishing(program: Program) -> Program:
    def solve(equation: Equation, operands: list[Operand]) -> list[Operand]:
        def polish(*inputs: Operand) -> list[Operand]:
            rough = [*inputs[len(operands) :]]
            pairs = zip(rule.polish([*inputs[: len(operands)]], rough), rough, strict=True)
            return [x if x is y else p.select(np.isfinite(Term(x)).operand, x, y) for x, y in pairs]

        rule, results = equation.params["rule"], rebind(equation, operands)
        given = [*operands, *results]
        return evaluate(_polishing(record(polish, map(type_of, given))), given)

    return replacing(program, {solver_p: solve})


def factorise(matrix: Array) -> tuple[Array, Array]:
    """LU factors and pivots, with no derivative. A singular matrix raises nothing."""
    factors, pivots = linalg.lu(p.stop_gradient(to_operand(matrix)))
    return from_operand(factors), from_operand(pivots)


def solve_factored(lu: tuple[Array, Array], b: Array, *, flipped: bool = False) -> Array:
    """Solve for each vector along the last axis of `b`; if `flipped`, with the transpose."""
    columns = to_operand(b.reshape(-1, b.shape[-1]).T)
    factors, pivots = map(to_operand, lu)
    return from_operand(linalg.lu_solve(factors, pivots, columns, flipped=flipped)).T.reshape(
        b.shape
    )


def solve(matrix: Array, b: Array) -> Array:
    """`np.linalg.solve` for a vector, with infinities in place of an exception."""
    factored = linalg.factored(to_operand(matrix))
    return from_operand(linalg.solve(factored, to_operand(b[:, None])))[:, 0]
