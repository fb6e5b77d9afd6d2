"""The two checks: of funcgrad's derivatives, and of hand-written ones."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..api.jit import disable_jit
from ..control.custom.pullback import ForwardModeError
from ..frontend.rewriter import rewritten
from ..ir import TracingError, current_source
from .blame import blame
from .comparison import Comparison
from .orders import Flat, check_orders
from .report import GradientError, Report, UndecidedWarning
from .tree_vector import TreeVector, Vector, ints_as_floats
from .vector_function import Candidate, LinearMap, VectorFunction


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 1,
    modes: Sequence[str] = ("fwd", "rev"),
) -> Report:
    """Check funcgrad's derivatives of `f` at `args` against finite differences of the plain call.

    Every float in `args` and in the result takes part, in each mode, interpreted and compiled, at
    every order up to `order`. A complex number counts as its two parts. Raises `GradientError` if
    a derivative is wrong, and warns if differences cannot tell.

    >>> import numpy as np
    >>> check_grads(lambda x, a: np.sum(a * np.log(x)), (np.array([1e-7, 3.0]), 2.0)).verdict
    'right'
    """
    __tracebackhide__ = True
    if not isinstance(args, tuple | list):
        raise TypeError(
            f"{current_source()}: check_grads takes the arguments as a tuple, but got a "
            f"{type(args).__name__}. Write check_grads(f, (x,))."
        )
    outcome = try_check_grads(f, args, order, require_options(order, modes), find_culprit=True)
    if isinstance(outcome, GradientError):
        raise outcome
    return with_warnings(outcome)


@np.errstate(all="ignore")
def try_check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str],
    *,
    find_culprit: bool = False,
) -> Report | GradientError:
    """Run the check, and return its error instead of raising it."""
    inputs = TreeVector(ints_as_floats(tuple(args)), "args")
    function, outputs = _flatten(lambda given: rewritten(f)(*given), inputs, "args")
    try:
        return check_orders(function, inputs, outputs, order, modes)
    except ForwardModeError as error:
        raise TracingError(f'{error} To check reverse mode alone, pass modes=("rev",).') from None
    except GradientError as error:
        message = str(error)
    culprit = blame(function, inputs, order, modes) if find_culprit else None
    return GradientError(message if culprit is None else f"{message}\n{culprit}")


def require_options(order: int, modes: Sequence[str]) -> tuple[str, ...]:
    if not isinstance(order, int | np.integer) or order < 1:
        raise ValueError(f"{current_source()}: order must be 1 or more, but is {order!r}.")
    modes = (modes,) if isinstance(modes, str) else tuple(dict.fromkeys(modes))
    if not modes or not set(modes) <= {"fwd", "rev"}:
        raise ValueError(f'{current_source()}: modes must be "fwd", "rev" or both, not {modes}.')
    return modes


def check_derivative(f: Callable[[Any], Any], df: Callable[[Any], Any], x: Any) -> Report:
    """Check a hand-written derivative of any function at `x`. Nothing is traced.

    `df(x)` is nested and shaped as `jacobian(f)(x)` would be: for a scalar `f` like `x`, and for
    arrays with shape `f(x).shape + x.shape`. A sparse matrix will do. Raises `GradientError` if it
    is wrong, and warns if differences cannot tell.

    >>> import math
    >>> check_derivative(lambda x: 1e12 + math.sin(x), math.cos, 1.0).verdict
    'right'
    """
    __tracebackhide__ = True
    inputs = TreeVector(ints_as_floats(x), "x")

    def linearize(point: Vector) -> LinearMap:
        return _multiplier(df(inputs.fill(inputs.split(point))), inputs, outputs)

    candidate = Candidate("order 1, hand-written", linearize)
    with np.errstate(all="ignore"):
        function, outputs = _flatten(lambda given: ints_as_floats(f(given)), inputs, "x")
        if any(inputs.is_complex + outputs.is_complex):
            raise TypeError(
                f"{current_source()}: check_derivative cannot tell which convention a derivative "
                "in complex numbers follows. Give it their real and imaginary parts."
            )
        target = VectorFunction(function, inputs, outputs)
        try:
            reason = Comparison(target, [candidate]).run()
        except GradientError as error:
            raise error.with_traceback(None) from None
    verdict = "right" if reason is None else "undecided"
    return with_warnings(Report(verdict, reason, (candidate.label,), target.evaluations))


def _flatten(f: Callable[[Any], Any], inputs: TreeVector, root: str) -> tuple[Flat, TreeVector]:
    """`f` as a function of float leaves, and its result's floats."""
    if not inputs.paths:
        raise TypeError(
            f"{current_source()}: there is no float in {root}, so no derivative to check. Convert "
            "integer arrays to float."
        )
    with disable_jit():
        result = f(inputs.fill(inputs.split(inputs.vector)))
    outputs = TreeVector(result, "result")
    if not outputs.paths:
        raise TypeError(
            f"{current_source()}: the function returned no float, but {result!r}, so it has no "
            "derivative to check."
        )
    # A path may leave a sum at the int 0 where others give a float.
    return lambda *leaves: outputs.floats_in(f(inputs.fill(leaves))), outputs


def _multiplier(jacobian: Any, inputs: TreeVector, outputs: TreeVector) -> LinearMap:
    """The product with a Jacobian that is nested as the result, and within that as the input."""
    rows = zip(outputs.floats_of(jacobian, "df(x)"), outputs.shapes, outputs.paths, strict=True)
    blocks = [
        [
            _matrix(block, rows_shape, columns_shape, f"{output} with respect to {path}")
            for block, columns_shape, path in zip(
                inputs.floats_of(row, "df(x)"), inputs.shapes, inputs.paths, strict=True
            )
        ]
        for row, rows_shape, output in rows
    ]

    def multiply(vector: Vector) -> Vector:
        pieces = inputs.pieces(vector)
        # Only the columns in use are read, so that a NaN stays in its own.
        used = [np.flatnonzero(piece) for piece in pieces]
        products = [
            sum(block[:, k] @ piece[k] for block, piece, k in zip(row, pieces, used, strict=True))
            for row in blocks
        ]
        return np.concatenate(products)

    return multiply


def _matrix(block: Any, rows: tuple[int, ...], columns: tuple[int, ...], name: str) -> Any:
    size = int(np.prod(rows)), int(np.prod(columns))
    if hasattr(block, "tocsc") and block.shape == size:
        return block.tocsc()
    if np.shape(block) != rows + columns:
        raise GradientError(
            f"The derivative of {name} has shape {np.shape(block)}, but needs {rows + columns}: "
            f"the result's shape {rows}, then the input's {columns}."
        )
    return np.array(block, dtype=np.float64).reshape(size)


def with_warnings(report: Report) -> Report:
    """Warn, at the user's line, of whatever was not checked."""
    if report.uncompiled is not None:
        message = (
            f"Only interpreted derivatives were checked, because jit cannot trace the function. "
            f"{report.uncompiled} To check without compiling, use `with funcgrad.disable_jit():`."
        )
        warnings.warn(message, stacklevel=3)
    if report.verdict == "undecided":
        message = f"The check is {report}. Try another point, or float64."
        warnings.warn(message, UndecidedWarning, stacklevel=3)
    return report
