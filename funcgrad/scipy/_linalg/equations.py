"""Matrix equations, and the functions of a matrix that solve one.

SciPy gives the value. Its derivative is that of one Newton step, which is a linear equation.
"""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from ...api.derivatives import jvp
from ...frontend.numpy.support import frozen, require
from ...frontend.staging.implicit import solved
from ...frontend.tracer.conversion import as_traced, holds_tracer
from ...frontend.tracer.overrides import overrides
from ...frontend.tracer.values import value_if_known
from ...ir import TracingError, has_derivative
from ...ir.dtypes import complex_dtype, is_complex
from ...solvers.support import undefined_unless
from .._exponential import exponential
from .._linear_systems import on_matrices, solve_linear
from .._matrix_arguments import Array, floats, in_one_stack, require_square

_UNSOLVED = 1e-2  # a residual above this share of the right-hand side shows a singular equation
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


def _by_scipy(*matrices: Any, function: Callable[..., Any], **options: Any) -> list[Any]:
    """The result, whether it is real, and whether SciPy found one."""
    with contextlib.suppress(np.linalg.LinAlgError):
        found = function(*matrices, **options)
        return [found, np.isrealobj(found), True]
    return [np.nan, True, False]


def _solution(
    function: Callable[..., Any],
    step: Callable[..., Array],
    *data: Array,
    like: Array,
    **options: Any,
) -> Array:
    """SciPy's `function(*data)`, with the derivative of `step(solution, data, moved)`."""
    name, flags = function.__name__, np.zeros(like.shape[:-2], bool)
    if not like.size:
        return like.copy()
    model = np.broadcast_to(np.zeros((), complex_dtype(like.dtype)), like.shape)
    value, is_real, is_found = on_matrices(
        name, _by_scipy, *data, like=[model, flags, flags], function=function, **options
    )
    require(is_found, np.linalg.LinAlgError, f"{name} failed to find a finite solution.")
    if not is_complex(like.dtype):
        is_real = is_real.all()
        if (known := value_if_known(is_real.operand)) is None or known:
            message = (
                f"{name} of this real matrix is complex, but its dtype had to be chosen before its "
                "value was known. Convert the matrix with .astype(complex)."
            )
            require(is_real, TracingError, message)
            value = value.real
    return solved(
        name,
        lambda given: (given[0], None),
        lambda found, given, moved: step(found[0], given[1], moved[1]),
        (value, [x.astype(value.dtype) for x in data]),
    )[0]


def _checked(solve: Callable[[], Any], apply: Callable[[Any], Any], q: Any) -> list[Any]:
    """LAPACK perturbs a singular equation, and solves that. A derivative must be NaN instead."""
    with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
        x = solve()
        if np.abs(apply(x) - q).max() <= _UNSOLVED * np.abs(q).max():
            return [x if np.iscomplexobj(q) else x.real]
    return [np.nan]


def _solve_sylvester(a: Any, b: Any, q: Any) -> list[Any]:
    return _checked(lambda: scipy.linalg.solve_sylvester(a, b, q), lambda x: a @ x + x @ b, q)


def _solve_stein(a: Any, q: Any) -> list[Any]:
    solve = scipy.linalg.solve_discrete_lyapunov
    return _checked(lambda: solve(a, q), lambda x: x - a @ x @ a.T.conj(), q)


def _solve_exponential(x: Any, q: Any) -> list[Any]:
    """The change of `x` that changes its exponential by `q`.

    A Sylvester equation carries the change to each square root of that. Near the identity, the
    logarithm's derivative is a smooth integral. As `x` is given, no branch has to be chosen.
    """
    if not np.isfinite(x).all():
        return [np.nan]
    halvings, identity = max(1, math.frexp(4 * np.linalg.norm(x, 1))[1]), np.eye(len(x))
    for k in range(1, halvings + 1):
        root = scipy.linalg.expm(x / 2**k)
        (q,) = _solve_sylvester(root, root, np.broadcast_to(2 * q, x.shape))
    inverses = np.linalg.inv(identity + (_NODES[:, None, None] + 1) / 2 * (root - identity))
    return [np.tensordot(_WEIGHTS / 2, inverses @ np.broadcast_to(q, x.shape) @ inverses, 1)]


def _inverse(name: str, matvec: Any, solve: Any, matrices: list[Array], q: Array) -> Array:
    """For these equations, the transposed one is that of the transposed matrices."""

    def with_matrices(given: list[Array]) -> Callable[[Array], Array]:
        return lambda y: on_matrices(name, solve, *given, y, like=[y])[0]

    transposes = [x.mT for x in matrices]
    return solve_linear(name, matvec, with_matrices(matrices), with_matrices(transposes), q)


def _sylvester(a: Array, b: Array, q: Array) -> Array:
    return _inverse("solve_sylvester", lambda x: a @ x + x @ b, _solve_sylvester, [a, b], q)


def _stein(a: Array, q: Array) -> Array:
    return _inverse("solve_discrete_lyapunov", lambda x: x - a @ x @ _h(a), _solve_stein, [a], q)


def _h(a: Array) -> Array:
    return a.mT.conj()


def _coefficients(*given: Any) -> list[Array]:
    return in_one_stack(*map(np.atleast_2d, floats(*given)))


def _doubled(a: Array) -> Array:
    """In double precision, as some of SciPy's results are whatever it is given."""
    return a.astype(np.result_type(a.dtype, float))


def _require_shape(q: Array, rows: Array, columns: Array) -> None:
    require_square(rows, columns)
    if q.shape[-2:] != (shape := (rows.shape[-1], columns.shape[-1])):
        raise ValueError(f"expected a matrix of shape {shape}, but the shape is {q.shape}")


@overrides(scipy.linalg.solve_sylvester)
def _solve_sylvester_equation(a: Any, b: Any, q: Any) -> Array:
    def step(x: Array, data: Any, moved: Any) -> Array:
        a, b, q = moved
        return _sylvester(data[0], data[1], q - a @ x - x @ b)

    a, b, q = _coefficients(a, b, q)
    _require_shape(q, a, b)
    return _solution(scipy.linalg.solve_sylvester, step, a, b, q, like=q)


@overrides(scipy.linalg.solve_continuous_lyapunov)
def _solve_continuous_lyapunov(a: Any, q: Any) -> Array:
    def step(x: Array, data: Any, moved: Any) -> Array:
        a, q = moved
        return _sylvester(data[0], _h(data[0]), q - a @ x - x @ _h(a))

    a, q = _coefficients(a, q)
    _require_shape(q, a, a)
    return _solution(scipy.linalg.solve_continuous_lyapunov, step, a, q, like=q)


@overrides(scipy.linalg.solve_discrete_lyapunov)
def _solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Array:
    def step(x: Array, data: Any, moved: Any) -> Array:
        a, q = moved
        return _stein(data[0], q + a @ x @ _h(a))

    a, q = _coefficients(a, q)
    _require_shape(q, a, a)
    return _solution(
        scipy.linalg.solve_discrete_lyapunov, step, a, q, like=_doubled(q), method=method
    )


def _riccati(function: Any, step: Any, given: tuple[Any, ...], balanced: bool) -> Array:
    a, b, q, r = _coefficients(*given)
    _require_shape(q, a, a)
    _require_shape(b, a, r)
    q = _doubled(q)
    return _solution(function, step, a, b, q, r, like=q, balanced=bool(balanced))


@overrides(scipy.linalg.solve_continuous_are)
def _solve_continuous_are(a: Any, b: Any, q: Any, r: Any, *, balanced: bool = True) -> Array:
    def step(x: Array, data: Any, moved: Any) -> Array:
        def feedback(a: Array, b: Array, _: Array, r: Array) -> Array:
            return b @ np.linalg.solve(r, _h(b) @ x)

        loop, (a, _, q, _) = data[0] - feedback(*data), moved
        return _sylvester(_h(loop), loop, x @ feedback(*moved) - _h(a) @ x - x @ a - q)

    return _riccati(scipy.linalg.solve_continuous_are, step, (a, b, q, r), balanced)


@overrides(scipy.linalg.solve_discrete_are)
def _solve_discrete_are(a: Any, b: Any, q: Any, r: Any, *, balanced: bool = True) -> Array:
    def step(x: Array, data: Any, moved: Any) -> Array:
        def loop(a: Array, b: Array, _: Array, r: Array) -> Array:
            return a - b @ np.linalg.solve(r + _h(b) @ x @ b, _h(b) @ x @ a)

        return _stein(_h(loop(*data)), _h(moved[0]) @ x @ loop(*moved) + moved[2])

    return _riccati(scipy.linalg.solve_discrete_are, step, (a, b, q, r), balanced)


def _square(a: Any, *, check_finite: bool) -> Array:
    a = as_traced(a)
    a = a.reshape(1, 1) if a.size == 1 and a.ndim < 2 else a
    require_square(a)
    return floats(a if has_derivative(a.dtype) else a.astype(float), check_finite=check_finite)[0]


@overrides(scipy.linalg.sqrtm)
def _sqrtm(A: Any) -> Array:  # noqa: N803 (SciPy's name)
    a = _square(A, check_finite=False)
    return _solution(scipy.linalg.sqrtm, lambda x, _, moved: _sylvester(x, x, moved[0]), a, like=a)


@overrides(scipy.linalg.logm)
def _logm(A: Any) -> Array:  # noqa: N803 (SciPy's name)
    def step(x: Array, data: Any, moved: Any) -> Array:
        def matvec(change: Array) -> Array:
            return jvp(exponential, (x,), (change,))[1]

        found = _inverse("logm", matvec, _solve_exponential, [x], moved[0])
        is_regular = np.isfinite(np.linalg.slogdet(frozen(data[0])).logabsdet)
        return undefined_unless(is_regular[..., None, None], found, data, moved)

    a = _square(A, check_finite=True)
    return _solution(scipy.linalg.logm, step, a, like=_doubled(a))


def _trigonometric(a: Any, combine: Any, part: Any) -> Array:
    a = _square(a, check_finite=False)
    turned = exponential(1j * a)
    return combine(turned, exponential(-1j * a)) if is_complex(a.dtype) else part(turned).copy()


@overrides(scipy.linalg.cosm)
def _cosm(A: Any) -> Array:  # noqa: N803 (SciPy's name)
    return _trigonometric(A, lambda x, y: 0.5 * (x + y), np.real)


@overrides(scipy.linalg.sinm)
def _sinm(A: Any) -> Array:  # noqa: N803 (SciPy's name)
    return _trigonometric(A, lambda x, y: -0.5j * (x - y), np.imag)


@overrides(scipy.linalg.coshm)
def _coshm(A: Any) -> Array:  # noqa: N803 (SciPy's name)
    a = _square(A, check_finite=False)
    return (exponential(a) + exponential(-a)) / 2


@overrides(scipy.linalg.sinhm)
def _sinhm(A: Any) -> Array:  # noqa: N803 (SciPy's name)
    a = _square(A, check_finite=False)
    return (exponential(a) - exponential(-a)) / 2


@overrides(scipy.linalg.fractional_matrix_power)
def _fractional_matrix_power(A: Any, t: Any) -> Array:  # noqa: N803 (SciPy's name)
    a = _square(A, check_finite=True)
    if not holds_tracer(t) and t == int(t):
        given = as_traced(A)  # whose dtype stays, and which is itself its first power
        return np.linalg.matrix_power(given if given.ndim == 2 else given.copy(), int(t))
    message = "fractional_matrix_power does not support a singular matrix when traced. Use sqrtm."
    require(np.isfinite(np.linalg.slogdet(frozen(a)).logabsdet), TracingError, message)
    return exponential(t * _logm(_doubled(a)))
